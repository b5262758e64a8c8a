/* What the MAC16 kernels share. Every other core runs them as C, over the same records. */
#ifndef ONNX2MCU_MAC16_H
#define ONNX2MCU_MAC16_H

#include "onnx2mcu_records.h"

/* The assembly needs the windowed ABI. Older compilers have no macro for MAC16. */
#ifndef O2M_MAC16
#if defined(__XTENSA__) && !defined(__XTENSA_CALL0_ABI__) && !defined(O2M_NO_ASSEMBLY) \
    && (!defined(__XCHAL_HAVE_MAC16) || __XCHAL_HAVE_MAC16)
#define O2M_MAC16 1
#else
#define O2M_MAC16 0
#endif
#endif

/* Bytes 0, 2, 1 and 3 of a word as int16, each plus 128. */
O2M_INLINE void o2m_widen_word(int16_t *to, const int8_t *from)
{
    const uint32_t bytes = *(const o2m_word *)from ^ 0x80808080u;
    ((o2m_word *)to)[0] = bytes & 0x00ff00ffu;
    ((o2m_word *)to)[1] = bytes >> 8 & 0x00ff00ffu;
}

O2M_INLINE void o2m_copy_word(int16_t *to, const int16_t *from)
{
    *(o2m_word *)to = *(const o2m_word *)from;
}

/* The accumulator's low `bits` bits, with their sign. */
O2M_INLINE int64_t o2m_accumulator(int64_t sum, int bits)
{
    return (int64_t)((uint64_t)sum << (64 - bits)) >> (64 - bits);
}

#endif
