/* What the ESP32-S3's vector kernels share. Every other core runs them as C, over the same records. */
#ifndef ONNX2MCU_ESP32S3_H
#define ONNX2MCU_ESP32S3_H

#include "onnx2mcu_records.h"

/* No compiler has a macro for the vector unit. ESP-IDF names the chip; without it, an Xtensa core
 * is taken to be the one that the model was compiled for. */
#ifndef O2M_ESP32S3
#if defined(__XTENSA__) && !defined(__XTENSA_CALL0_ABI__) && !defined(O2M_NO_ASSEMBLY) \
    && (!defined(ESP_PLATFORM) || defined(CONFIG_IDF_TARGET_ESP32S3))
#define O2M_ESP32S3 1
#else
#define O2M_ESP32S3 0
#endif
#endif

/* A signed lane of 20 or 40 bits. QACC is loaded from the first 16 bytes of each of its halves,
 * and then the last 4 of each. ACCX lies as its first wide lane does. */
O2M_INLINE int64_t o2m_qacc_lane(const uint8_t *image, int lane, int bits)
{
    const int half = lane * bits / 160, start = lane * bits % 160;
    uint64_t value = 0;
    for (int i = (start + bits - 1) / 8; i >= start / 8; i--) {
        value = value << 8 | image[i < 16 ? half * 16 + i : 16 + half * 4 + i];
    }
    return (int64_t)(value << (64 - bits - start % 8)) >> (64 - bits);
}

/* A lane of two vectors of int16: the signed low halves, and the high ones. */
O2M_INLINE int64_t o2m_from_halves(const uint8_t *vectors, int lane)
{
    const o2m_int16 *const halves = (const o2m_int16 *)vectors;
    return halves[lane] + halves[8 + lane] * (int64_t)65536;
}

#endif
