/* What the register-tiled kernels share. */
#ifndef ONNX2MCU_SCALAR_H
#define ONNX2MCU_SCALAR_H

#include "onnx2mcu_base.h"

/* Some weights of a narrow layer meet only padding. */
#define O2M_UNUSED __attribute__((unused))

/* What differs between the layers that share a tile routine. */
typedef struct {
    int32_t taps;       /* Stretches of input in a window. */
    int32_t depth;      /* Values in each stretch. */
    int32_t channels;   /* Outputs of one group, for each pixel. */
    int32_t pitch;      /* From one output pixel to the next. */
    int32_t zero_point; /* The output's. */
} o2m_tile_shape;

/* A long sum is kept as its low word, and as `rough`: the sum of its terms, each >> bits.
 * That falls short of sum >> bits by less than the number of terms; the low word tells how far. */
O2M_INLINE uint32_t o2m_shortfall(uint32_t low, int32_t rough, int bits)
{
    return low - ((uint32_t)rough << bits);
}

#endif
