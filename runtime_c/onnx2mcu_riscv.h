/* int8 convolution with two pixels in each word. */
#ifndef ONNX2MCU_RISCV_H
#define ONNX2MCU_RISCV_H

#include "onnx2mcu_math.h"

#if defined(__riscv) && __riscv_xlen == 32 && defined(__riscv_mul) && !defined(__riscv_32e)
#define O2M_RV32 1
#else
#define O2M_RV32 0
#endif

/* What differs between the layers that share a tile routine. Its assembly knows these offsets. */
typedef struct {
    int32_t weight_bytes; /* Of a tile: 2 for each channel and step. */
    int32_t channels;     /* Outputs of one group, for each pixel. */
    int32_t start;        /* Cancels the 2^15 that each step adds. */
    int32_t low, high;
    int32_t odd_zero;     /* 2 * zero point + 1. */
} o2m_pair_shape;

O2M_INLINE uint32_t o2m_pair(int32_t first, int32_t second)
{
    return (uint32_t)first + ((uint32_t)second << 16);
}

#endif
