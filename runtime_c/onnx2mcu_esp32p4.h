/* Kernels for the ESP32-P4's vector unit. Call them from a task, never from an interrupt handler. */
#ifndef ONNX2MCU_ESP32P4_H
#define ONNX2MCU_ESP32P4_H

#include "onnx2mcu_math.h"

/* ESP-IDF's -march names the unit in one of two ways, by its release and the chip's revision. */
#if (defined(__riscv_xesppie) || defined(__riscv_xespv)) && !defined(O2M_NO_ASSEMBLY)
#define O2M_ESP32P4 1
#else
#define O2M_ESP32P4 0
#endif

/* For the C twins: a lane of one of a record's fields. */
#define O2M_LANE_READER(type)                                              \
    O2M_INLINE type##_t o2m_lane_##type(const uint8_t *field, int lane)    \
    {                                                                      \
        type##_t value;                                                    \
        memcpy(&value, field + lane * (int)sizeof value, sizeof value);    \
        return value;                                                      \
    }
O2M_LANE_READER(int8)
O2M_LANE_READER(int16)
O2M_LANE_READER(int32)
O2M_LANE_READER(int64)

#endif
