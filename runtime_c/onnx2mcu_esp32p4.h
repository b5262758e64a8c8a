/* Kernels for the ESP32-P4's vector unit. Call them from a task, never from an interrupt handler. */
#ifndef ONNX2MCU_ESP32P4_H
#define ONNX2MCU_ESP32P4_H

#include "onnx2mcu_records.h"

/* ESP-IDF's -march names the unit in one of two ways, by its release and the chip's revision. */
#ifndef O2M_ESP32P4
#if (defined(__riscv_xesppie) || defined(__riscv_xespv)) && !defined(O2M_NO_ASSEMBLY)
#define O2M_ESP32P4 1
#else
#define O2M_ESP32P4 0
#endif
#endif

#endif
