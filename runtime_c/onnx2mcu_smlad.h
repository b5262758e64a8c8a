/* For the Cortex-M4 kernels: the DSP instructions, and the staging of their inputs. */
#ifndef ONNX2MCU_SMLAD_H
#define ONNX2MCU_SMLAD_H

#include "onnx2mcu_math.h"

#if defined(__ARM_FEATURE_DSP) && defined(__thumb2__) && defined(__ELF__) && !defined(O2M_NO_ASSEMBLY)
#define O2M_SMLAD 1
#else
#define O2M_SMLAD 0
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

/* Adds each signed byte of `word` to a sum of its own. */
O2M_INLINE void o2m_add_bytes(uint32_t word, int32_t *a, int32_t *b, int32_t *c, int32_t *d)
{
#if O2M_SMLAD
    __asm__("sxtab %0, %0, %1" : "+r"(*a) : "r"(word));
    __asm__("sxtab %0, %0, %1, ror #8" : "+r"(*b) : "r"(word));
    __asm__("sxtab %0, %0, %1, ror #16" : "+r"(*c) : "r"(word));
    __asm__("sxtab %0, %0, %1, ror #24" : "+r"(*d) : "r"(word));
#else
    *a = o2m_add_i32(*a, (int8_t)word);
    *b = o2m_add_i32(*b, (int8_t)(word >> 8));
    *c = o2m_add_i32(*c, (int8_t)(word >> 16));
    *d = o2m_add_i32(*d, (int8_t)(word >> 24));
#endif
}

/* The larger of each pair of signed bytes. */
O2M_INLINE uint32_t o2m_larger_bytes(uint32_t a, uint32_t b)
{
    uint32_t larger = 0;
#if O2M_SMLAD
    __asm__("ssub8 %0, %1, %2\n\tsel %0, %1, %2" : "=&r"(larger) : "r"(a), "r"(b) : "cc");
#else
    for (int bit = 0; bit < 32; bit += 8) {
        larger |= ((int8_t)(a >> bit) > (int8_t)(b >> bit) ? a : b) & 0xffu << bit;
    }
#endif
    return larger;
}

/* The larger of each pair of signed halves. */
O2M_INLINE uint32_t o2m_larger_halves(uint32_t a, uint32_t b)
{
    uint32_t larger = 0;
#if O2M_SMLAD
    __asm__("ssub16 %0, %1, %2\n\tsel %0, %1, %2" : "=&r"(larger) : "r"(a), "r"(b) : "cc");
#else
    for (int bit = 0; bit < 32; bit += 16) {
        larger |= ((int16_t)(a >> bit) > (int16_t)(b >> bit) ? a : b) & 0xffffu << bit;
    }
#endif
    return larger;
}

/* Off a word, these go byte by byte. A compiler joins the bytes only where its target allows. */
O2M_INLINE uint32_t o2m_load_word(const uint8_t *from, int aligned)
{
    if (aligned) {
        return *(const o2m_word *)(const void *)from;
    }
    return from[0] | from[1] << 8 | from[2] << 16 | (uint32_t)from[3] << 24;
}

O2M_INLINE void o2m_store_word(uint8_t *to, uint32_t word, int aligned)
{
    if (aligned) {
        *(o2m_word *)(void *)to = word;
        return;
    }
    to[0] = (uint8_t)word;
    to[1] = (uint8_t)(word >> 8);
    to[2] = (uint8_t)(word >> 16);
    to[3] = (uint8_t)(word >> 24);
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

O2M_INLINE o2m_word *o2m_stage_two_words(o2m_word *to, const uint8_t *from, int aligned,
                                         o2m_staging mode, int pixels)
{
    /* Loads in a row overlap in the pipeline. */
    const uint32_t a = o2m_load_word(from, aligned), b = o2m_load_word(from + 4, aligned);
    return o2m_stage_word(o2m_stage_word(to, a, mode, pixels), b, mode, pixels);
}

/* Stages a run of `bytes`, a constant. A last word that is not whole is filled up with zeros. */
O2M_INLINE void o2m_stage(o2m_word *to, const void *run, int bytes, int aligned, o2m_staging mode,
                          int pixels)
{
    const uint8_t *from = (const uint8_t *)run;
    const int rest = bytes % 4;
    for (int turns = bytes / 32; turns > 0; turns--, from += 32) {
        to = o2m_stage_two_words(to, from, aligned, mode, pixels);
        to = o2m_stage_two_words(to, from + 8, aligned, mode, pixels);
        to = o2m_stage_two_words(to, from + 16, aligned, mode, pixels);
        to = o2m_stage_two_words(to, from + 24, aligned, mode, pixels);
    }
    if (bytes & 16) {
        to = o2m_stage_two_words(to, from, aligned, mode, pixels);
        to = o2m_stage_two_words(to, from + 8, aligned, mode, pixels);
        from += 16;
    }
    if (bytes & 8) {
        to = o2m_stage_two_words(to, from, aligned, mode, pixels);
        from += 8;
    }
    if (bytes & 4) {
        to = o2m_stage_word(to, o2m_load_word(from, aligned), mode, pixels);
        from += 4;
    }
    if (rest) {
        const int last = from[0] | (rest > 1 ? from[1] << 8 : 0) | (rest > 2 ? from[2] << 16 : 0);
        o2m_stage_word(to, (uint32_t)last, mode, pixels);
    }
}

#endif
