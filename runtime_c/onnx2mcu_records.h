/* For reading the fields of packed records, which are stored as bytes. */
#ifndef ONNX2MCU_RECORDS_H
#define ONNX2MCU_RECORDS_H

#include "onnx2mcu_math.h"

typedef int16_t __attribute__((may_alias)) o2m_int16;
typedef int32_t __attribute__((may_alias)) o2m_int32;
typedef int64_t __attribute__((may_alias)) o2m_int64;

#endif
