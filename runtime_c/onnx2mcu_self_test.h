/* The self-test: pseudo-random inputs, and a signature of what each layer makes of them. */
#ifndef ONNX2MCU_SELF_TEST_H
#define ONNX2MCU_SELF_TEST_H

#include <stdbool.h>

#include "onnx2mcu_base.h"

/* A tensor in the arena, as it is once `layer` is done. */
typedef struct o2m_signature {
    int layer, offset, count;
    bool (*holds)(const struct o2m_signature *signature, const uint8_t *bytes);
    uint32_t hash;
    float sum, tolerance;
} o2m_signature;

typedef struct o2m_trial {
    void (*check)(struct o2m_trial *trial, int layer); /* A pointer, so that only a test links it. */
    const uint8_t *arena;
    const o2m_signature *next;
    int wrong_layer;
} o2m_trial;

static inline uint32_t o2m_noise(uint32_t position)
{
    uint32_t bits = (position + 1) * 0x9E3779B1u;
    bits = (bits ^ bits >> 15) * 0x85EBCA6Bu;
    return bits ^ bits >> 13;
}

/* Odd factors, so that no change of one byte goes unseen. */
static inline bool o2m_hashes_alike(const o2m_signature *signature, const uint8_t *bytes)
{
    uint32_t hash = 0;
    for (int i = 0; i < signature->count; i++) {
        hash += bytes[i] * (o2m_noise((uint32_t)i) | 1);
    }
    return hash == signature->hash;
}

/* For values behind float arithmetic, whose last bits are the compiler's to choose. */
#define O2M_SUMS_ALIKE(name, type)                                                  \
    static inline bool name(const o2m_signature *signature, const uint8_t *bytes)   \
    {                                                                               \
        float sum = 0.0f;                                                           \
        for (int i = 0; i < signature->count; i++) {                                \
            type value;                                                             \
            memcpy(&value, bytes + i * sizeof value, sizeof value);                 \
            sum += ((float)(o2m_noise((uint32_t)i) >> 24) - 127.5f) * (float)value; \
        }                                                                           \
        return fabsf(sum - signature->sum) <= signature->tolerance;                 \
    }

static inline void o2m_check_layer(o2m_trial *trial, int layer)
{
    for (; trial->next->layer == layer; trial->next++) {
        if (trial->wrong_layer < 0 && !trial->next->holds(trial->next, trial->arena + trial->next->offset)) {
            trial->wrong_layer = layer;
        }
    }
}

#endif
