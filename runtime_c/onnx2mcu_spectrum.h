/* The energies of an integer spectrum, in 64 bits. A bin holds its real and imaginary parts, and
 * then the low and high words of its energy. */
#ifndef ONNX2MCU_SPECTRUM_H
#define ONNX2MCU_SPECTRUM_H

#include "onnx2mcu_math.h"

O2M_INLINE uint32_t o2m_high_word_unsigned(uint32_t a, uint32_t b)
{
    return (uint32_t)((uint64_t)a * b >> 32);
}

O2M_INLINE uint64_t o2m_bin_power(const int32_t *bin)
{
    return (uint64_t)((int64_t)bin[0] * bin[0] + (int64_t)bin[1] * bin[1]);
}

O2M_INLINE void o2m_set_energy(int32_t *bin, uint64_t energy)
{
    bin[0] = (int32_t)(uint32_t)energy;
    bin[1] = (int32_t)(energy >> 32);
}

O2M_INLINE uint64_t o2m_energy(const int32_t *bin)
{
    return (uint64_t)(uint32_t)bin[1] << 32 | (uint32_t)bin[0];
}

/* The bin's energy times weight / 2^32. */
O2M_INLINE uint64_t o2m_weighted_energy(const int32_t *bin, uint32_t weight)
{
    return (uint64_t)(uint32_t)bin[1] * weight + o2m_high_word_unsigned((uint32_t)bin[0], weight);
}

/* The table starts at a leading byte of `least`. The other 24 bits lead from entry to entry. */
O2M_INLINE uint32_t o2m_between_entries(const uint32_t *table, uint32_t least, uint32_t leading)
{
    const uint32_t *entry = table + ((leading >> 24) - least);
    return entry[0] + o2m_high_word_unsigned(entry[1] - entry[0], leading << 8);
}

/* With 30 fraction bits. */
O2M_INLINE uint64_t o2m_energy_root(uint64_t energy, const uint32_t *table)
{
    if (!energy) {
        return 0;
    }
    const int zeros = __builtin_clzll(energy) & ~1;
    const uint32_t root = o2m_between_entries(table, 64, (uint32_t)(energy << zeros >> 32));
    return (uint64_t)root * (0x80000000u >> (zeros >> 1));
}

/* log2(energy) - exponent, with 20 fraction bits, and at least `least`. */
O2M_INLINE int32_t o2m_energy_log(uint64_t energy, int exponent, int32_t least,
                                  const uint32_t *table)
{
    if (!energy) {
        return least;
    }
    const int zeros = __builtin_clzll(energy);
    const uint32_t fraction = o2m_between_entries(table, 128, (uint32_t)(energy << zeros >> 32));
    return o2m_max_i32((63 - zeros - exponent) * ((int32_t)1 << 20) + (int32_t)fraction, least);
}

#endif
