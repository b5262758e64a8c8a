/* What the MAC16 kernels share. Every other core runs them as C, over the same records. */
#ifndef ONNX2MCU_MAC16_H
#define ONNX2MCU_MAC16_H

#include "onnx2mcu_math.h"

/* The assembly needs the windowed ABI. Older compilers have no macro for MAC16. */
#ifndef O2M_MAC16
#if defined(__XTENSA__) && !defined(__XTENSA_CALL0_ABI__) \
    && (!defined(__XCHAL_HAVE_MAC16) || __XCHAL_HAVE_MAC16)
#define O2M_MAC16 1
#else
#define O2M_MAC16 0
#endif
#endif

typedef int16_t __attribute__((may_alias)) o2m_int16;
typedef int32_t __attribute__((may_alias)) o2m_int32;

/* Bytes 0, 2, 1 and 3 of a word as int16, each plus 128. */
O2M_INLINE void o2m_widen_word(int16_t *to, const int8_t *from)
{
    const uint32_t bytes = *(const o2m_word *)from ^ 0x80808080u;
    ((o2m_word *)to)[0] = bytes & 0x00ff00ffu;
    ((o2m_word *)to)[1] = bytes >> 8 & 0x00ff00ffu;
}

/* Prepares four inputs for weights that are multiplied as they lie in flash.
 *
 * Two weights make the int16 256 * high + low, where low is stored plus 128. That times x_high,
 * plus low alone times (256 * x_low - x_high + centre), is 256 times their dot product, plus
 * centre * low, which the bias cancels, plus 32768 * x_low. `centre` keeps the factor in 16 bits.
 * Returns the sum of both x_low. */
O2M_INLINE int32_t o2m_cancel_low_bytes(int16_t *quad, int32_t centre)
{
    const int32_t first = quad[2], second = quad[3];
    quad[2] = (int16_t)(first * 256 - quad[0] + centre);
    quad[3] = (int16_t)(second * 256 - quad[1] + centre);
    return first + second;
}

/* The accumulator's low `bits` bits, with their sign. */
O2M_INLINE int64_t o2m_accumulator(int64_t sum, int bits)
{
    return (int64_t)((uint64_t)sum << (64 - bits)) >> (64 - bits);
}

#endif
