/* For the Cortex-M4 kernels: the DSP instructions, and the staging of their inputs. */
#ifndef ONNX2MCU_SMLAD_H
#define ONNX2MCU_SMLAD_H

#include "onnx2mcu_math.h"

#if defined(__ARM_FEATURE_DSP) && defined(__thumb2__) && defined(__ELF__)
#define O2M_SMLAD 1
#define O2M_SMLAD_UNROLL _Pragma("GCC unroll 8")
#else
#define O2M_SMLAD 0
#define O2M_SMLAD_UNROLL
#endif

/* Bytes 0 and 2, each sign-extended to 16 bits. */
O2M_INLINE uint32_t o2m_even_bytes(uint32_t word)
{
#if O2M_SMLAD
    uint32_t halves;
    __asm__("sxtb16 %0, %1" : "=r"(halves) : "r"(word));
    return halves;
#else
    return (word & 0x00ff00ffu) | (word & 0x00800080u) * 0x1feu;
#endif
}

/* Bytes 1 and 3, each sign-extended to 16 bits. */
O2M_INLINE uint32_t o2m_odd_bytes(uint32_t word)
{
#if O2M_SMLAD
    uint32_t halves;
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(halves) : "r"(word));
    return halves;
#else
    return o2m_even_bytes(word >> 8);
#endif
}

/* In each half, 256 * the odd byte + 127 - the even byte. */
O2M_INLINE uint32_t o2m_folded_bytes(uint32_t word) { return word ^ 0x007f007fu; }

/* What SMLALD adds. SMLAD adds its low word. */
O2M_INLINE int64_t o2m_dual_product(uint32_t a, uint32_t b)
{
    return (int64_t)(int16_t)a * (int16_t)b + (int64_t)(int16_t)(a >> 16) * (int16_t)(b >> 16);
}

/* SMMLAR without its addend: the high word of a product, rounded half up. */
O2M_INLINE int32_t o2m_rounded_high_word(int32_t a, int32_t b)
{
    return (int32_t)(((int64_t)a * b + 0x80000000) >> 32);
}

/* What an input word becomes in a strip: itself, or two words of 16-bit values. */
typedef enum { O2M_COPY, O2M_WIDEN, O2M_FOLD } o2m_staging;

/* Stores an input word in a strip of so many `pixels`, and gives the place of the next. */
O2M_INLINE o2m_word *o2m_stage_word(o2m_word *to, uint32_t word, o2m_staging mode, int pixels)
{
    if (mode == O2M_COPY) {
        to[0] = word;
        return to + pixels;
    }
    to[0] = o2m_even_bytes(word);
    to[pixels] = mode == O2M_FOLD ? o2m_folded_bytes(word) : o2m_odd_bytes(word);
    return to + 2 * pixels;
}

O2M_INLINE void o2m_stage_padding(o2m_word *to, uint32_t word, int bytes, o2m_staging mode,
                                  int pixels)
{
    for (int i = 0; i < bytes / 4; i++) {
        to = o2m_stage_word(to, word, mode, pixels);
    }
}

/* `from` lies on a word, and `bytes` are whole words. */
O2M_INLINE void o2m_stage_words(o2m_word *to, const void *from, int bytes, o2m_staging mode,
                                int pixels)
{
    const o2m_word *words = (const o2m_word *)from;
    O2M_SMLAD_UNROLL
    for (int count = bytes / 4; count > 0; count--) {
        to = o2m_stage_word(to, *words++, mode, pixels);
    }
}

/* The same from any address and for any length. The last word is filled up with zeros. */
O2M_INLINE void o2m_stage_bytes(o2m_word *to, const void *from, int bytes, o2m_staging mode,
                                int pixels)
{
    const uint8_t *b = (const uint8_t *)from;
    const int rest = bytes % 4;
    O2M_SMLAD_UNROLL
    for (int count = bytes / 4; count > 0; count--) {
        const uint32_t word = b[0] | b[1] << 8 | b[2] << 16 | (uint32_t)b[3] << 24;
        to = o2m_stage_word(to, word, mode, pixels);
        b += 4;
    }
    if (rest) {
        const int last = b[0] | (rest > 1 ? b[1] << 8 : 0) | (rest > 2 ? b[2] << 16 : 0);
        o2m_stage_word(to, (uint32_t)last, mode, pixels);
    }
}

#endif
