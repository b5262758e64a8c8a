/* IEEE half precision, which C99 lacks, held in a uint16_t. */
#ifndef ONNX2MCU_HALF_H
#define ONNX2MCU_HALF_H

#include "onnx2mcu_base.h"

O2M_INLINE float o2m_from_half(uint16_t bits)
{
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                       : exponent     ? ldexpf((float)(fraction + 1024), exponent - 25)
                                      : ldexpf((float)fraction, -24);
    return bits & 0x8000 ? -size : size;
}

/* Rounds half to even. */
O2M_INLINE uint16_t o2m_to_half(float x)
{
    const int sign = signbit(x) ? 0x8000 : 0;
    const float size = fabsf(x);
    int exponent = -13;
    if (!(size < 65520.0f)) {
        return (uint16_t)(sign | (isnan(x) ? 0x7e00 : 0x7c00));
    }
    if (size >= 0x1p-14f) {
        (void)frexpf(size, &exponent);
    }
    /* The leading 1, or a carry out of the fraction, adds itself to the exponent field. */
    return (uint16_t)(sign | (((exponent + 13) << 10) + (int)rintf(ldexpf(size, 11 - exponent))));
}

#endif
