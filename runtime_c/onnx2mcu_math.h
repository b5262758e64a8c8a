/* Rounding, saturation and the scalar functions of elementwise layers. */
#ifndef ONNX2MCU_MATH_H
#define ONNX2MCU_MATH_H

#include "onnx2mcu_base.h"

/* Bounds that are seldom passed. A core with no minimum or maximum would jump over the move for
 * every value that is within them, so there the move is kept out of line. The fences stop GCC from
 * copying or narrowing the value on each of the ways. */
#if defined(__riscv) && !defined(__riscv_zbb)
#define O2M_BOUND(x, is_beyond, bound)     \
    __asm__("" : "+r"(x));                 \
    if (__builtin_expect(is_beyond, 0)) {  \
        x = bound;                         \
        __asm__ volatile("");              \
    }                                      \
    __asm__("" : "+r"(x))
#else
#define O2M_BOUND(x, is_beyond, bound) x = is_beyond ? bound : x
#endif

O2M_INLINE int32_t o2m_at_least(int32_t x, int32_t low)
{
    O2M_BOUND(x, x < low, low);
    return x;
}

O2M_INLINE int32_t o2m_at_most(int32_t x, int32_t high)
{
    O2M_BOUND(x, x > high, high);
    return x;
}

/* The lower bound is often that of a ReLU. */
O2M_INLINE int32_t o2m_clamp(int32_t x, int32_t low, int32_t high)
{
    return o2m_at_most(x < low ? low : x, high);
}

O2M_INLINE int64_t o2m_clamp64(int64_t x, int64_t low, int64_t high)
{
    return x < low ? low : x > high ? high : x;
}

/* NaN stays NaN. An infinite bound costs nothing. */
O2M_INLINE float o2m_clamp_float(float x, float low, float high)
{
    x = low > -INFINITY && x < low ? low : x;
    return high < INFINITY && x > high ? high : x;
}

/* sum * multiplier / 2^shift, rounded half up. */
O2M_INLINE int64_t o2m_rescale(int64_t sum, int32_t multiplier, int shift)
{
    return (sum * multiplier + ((int64_t)1 << shift >> 1)) >> shift;
}

O2M_INLINE int32_t o2m_high_word(int32_t a, int32_t b)
{
    return (int32_t)((int64_t)a * b >> 32);
}

/* o2m_rescale() by 32 + shift, plus the zero point, in 32 bits. `shift` is at least 1. */
O2M_INLINE int32_t o2m_rescale_high(int32_t sum, int32_t multiplier, int shift, int32_t zero_point)
{
    const int32_t addend = (int32_t)((uint32_t)(2 * zero_point + 1) << (shift - 1));
    return (o2m_high_word(sum, multiplier) + addend) >> shift;
}

O2M_INLINE uint8_t o2m_equal_f32(float a, float b) { return a == b; }
O2M_INLINE uint8_t o2m_less_f32(float a, float b) { return a < b; }
O2M_INLINE uint8_t o2m_less_equal_f32(float a, float b) { return a <= b; }
O2M_INLINE float o2m_min_f32(float a, float b) { return a > b || isnan(b) ? b : a; }
O2M_INLINE float o2m_max_f32(float a, float b) { return a < b || isnan(b) ? b : a; }
O2M_INLINE float o2m_neg_f32(float a) { return -a; }
O2M_INLINE float o2m_sign_f32(float a) { return a > 0.0f ? 1.0f : a < 0.0f ? -1.0f : a; }
O2M_INLINE float o2m_sigmoid_f32(float a) { return 1.0f / (1.0f + expf(-a)); }

/* The remainder with the divisor's sign. */
O2M_INLINE float o2m_mod_f32(float a, float b)
{
    const float rest = fmodf(a, b);
    return rest == 0.0f ? copysignf(0.0f, b) : (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

#if defined(__clang__) && defined(__XTENSA__)
/* clang 22 crashes on x * 2 + 4096 and what it turns into that, unless the constant is hidden. */
O2M_INLINE uint32_t o2m_hide_round_constant(uint32_t x)
{
    if (__builtin_constant_p(x) && x % 32 == 0 && x + 255 > 510) {
        __asm__("" : "+r"(x));
    }
    return x;
}
#define O2M_TERM(U, x) ((U)(x) - (uint32_t)(x) + o2m_hide_round_constant((uint32_t)(x)))
#else
#define O2M_TERM(U, x) ((U)(x))
#endif

/* The square root, rounded down, by divisions of one word. */
static __attribute__((unused)) uint32_t o2m_root(uint64_t x)
{
    if (x == 0) {
        return 0;
    }
    const int halves = __builtin_clzll(x) / 2;
    const uint64_t full = x << 2 * halves;
    const uint32_t top = (uint32_t)(full >> 32);
    /* Newton's steps from a tangent come down on the top word's root, or on one more. */
    uint32_t root = top / 92682u + 23171u;
    root = (root + top / root) / 2;
    root = (root + top / root) / 2;
    root -= root > top / root;
    /* One more step gives the lower half, which is at most one too large. */
    const uint32_t rest = (top - root * root) << 15 | (uint32_t)full >> 17;
    root = (root << 16) + (rest / root > 0xffffu ? 0xffffu : rest / root);
    root -= (uint64_t)root * root > full;
    return root >> halves;
}

/* Integers wrap, by way of the unsigned type U. A division by zero gives zero. */
#define O2M_INTEGER_FUNCTIONS(S, T, U, LEAST, MOST)                                       \
    O2M_INLINE T o2m_add_##S(T a, T b) { return (T)(O2M_TERM(U, a) + O2M_TERM(U, b)); }   \
    O2M_INLINE T o2m_sub_##S(T a, T b) { return (T)(O2M_TERM(U, a) - O2M_TERM(U, b)); }   \
    O2M_INLINE T o2m_mul_##S(T a, T b) { return (T)((U)a * (U)b); }                       \
    O2M_INLINE T o2m_neg_##S(T a) { return (T)(0u - (U)a); }                              \
    O2M_INLINE T o2m_and_##S(T a, T b) { return a & b; }                                  \
    O2M_INLINE T o2m_or_##S(T a, T b) { return a | b; }                                   \
    O2M_INLINE T o2m_xor_##S(T a, T b) { return a ^ b; }                                  \
    O2M_INLINE T o2m_shl_##S(T a, T b) { return (T)((U)a << b); }                         \
    O2M_INLINE T o2m_shr_##S(T a, T b) { return (T)(a >> b); }                            \
    O2M_INLINE T o2m_min_##S(T a, T b) { return a > b ? b : a; }                          \
    O2M_INLINE T o2m_max_##S(T a, T b) { return a < b ? b : a; }                          \
    O2M_INLINE uint8_t o2m_equal_##S(T a, T b) { return a == b; }                         \
    O2M_INLINE uint8_t o2m_less_##S(T a, T b) { return a < b; }                           \
    O2M_INLINE uint8_t o2m_less_equal_##S(T a, T b) { return a <= b; }                    \
    O2M_INLINE int o2m_negative_##S(T a) { return o2m_less_##S(a, 0); }                   \
    O2M_INLINE int o2m_minus_one_##S(T a) { return o2m_negative_##S(a) && a == (T)-1; }   \
    O2M_INLINE T o2m_abs_##S(T a) { return o2m_negative_##S(a) ? o2m_neg_##S(a) : a; }    \
    O2M_INLINE T o2m_sign_##S(T a) { return (T)((a > 0) - o2m_negative_##S(a)); }         \
    O2M_INLINE T o2m_div_##S(T a, T b)                                                    \
    {                                                                                     \
        return b == 0 ? 0 : o2m_minus_one_##S(b) ? o2m_neg_##S(a) : (T)(a / b);           \
    }                                                                                     \
    O2M_INLINE T o2m_fmod_##S(T a, T b)                                                   \
    {                                                                                     \
        return b == 0 || o2m_minus_one_##S(b) ? 0 : (T)(a % b);                           \
    }                                                                                     \
    O2M_INLINE T o2m_mod_##S(T a, T b)                                                    \
    {                                                                                     \
        const T rest = o2m_fmod_##S(a, b);                                                \
        return rest && o2m_negative_##S(rest) != o2m_negative_##S(b) ? (T)(rest + b) : rest; \
    }                                                                                     \
    O2M_INLINE T o2m_pow_##S(T a, T b)                                                    \
    {                                                                                     \
        T result = 1;                                                                     \
        if (o2m_negative_##S(b)) {                                                        \
            return o2m_abs_##S(a) != 1 ? 0 : b & 1 ? a : 1;                               \
        }                                                                                 \
        for (; b; b >>= 1, a = o2m_mul_##S(a, a)) {                                       \
            result = b & 1 ? o2m_mul_##S(result, a) : result;                             \
        }                                                                                 \
        return result;                                                                    \
    }                                                                                     \
    O2M_INLINE T o2m_bit_length_##S(T a)                                                  \
    {                                                                                     \
        const int zeros = sizeof(U) > 4 ? __builtin_clzll((U)a | 1u) - 32                 \
                                        : __builtin_clz((uint32_t)a | 1u);                \
        return a > 0 ? (T)(32 - zeros) : 0;                                               \
    }                                                                                     \
    O2M_INLINE T o2m_isqrt_##S(T a) { return a > 0 ? (T)o2m_root((uint64_t)a) : 0; }      \
    O2M_INLINE T o2m_truncate_##S(float a)                                                \
    {                                                                                     \
        return isnan(a) ? 0 : a <= (float)LEAST ? LEAST : a >= (float)MOST ? MOST : (T)a; \
    }

O2M_INTEGER_FUNCTIONS(i8, int8_t, uint32_t, INT8_MIN, INT8_MAX)
O2M_INTEGER_FUNCTIONS(i16, int16_t, uint32_t, INT16_MIN, INT16_MAX)
O2M_INTEGER_FUNCTIONS(i32, int32_t, uint32_t, INT32_MIN, INT32_MAX)
O2M_INTEGER_FUNCTIONS(i64, int64_t, uint64_t, INT64_MIN, INT64_MAX)
O2M_INTEGER_FUNCTIONS(u8, uint8_t, uint32_t, 0, UINT8_MAX)
O2M_INTEGER_FUNCTIONS(u16, uint16_t, uint32_t, 0, UINT16_MAX)
O2M_INTEGER_FUNCTIONS(u32, uint32_t, uint32_t, 0, UINT32_MAX)
O2M_INTEGER_FUNCTIONS(u64, uint64_t, uint64_t, 0, UINT64_MAX)

/* Neither conversion has a float product next to a float sum, so no compiler can fuse them.
 * A feature that varies little around a large value has a zero point far outside its type. */
O2M_INLINE int32_t o2m_quantize(float x, float scale, int32_t zero_point, int32_t low, int32_t high)
{
    const int64_t steps = o2m_truncate_i32(rintf(x / scale));
    return (int32_t)o2m_clamp64(steps + zero_point, low, high);
}

O2M_INLINE float o2m_dequantize(int32_t stored, float scale, int32_t zero_point)
{
    return (float)(zero_point ? (int64_t)stored - zero_point : stored) * scale;
}

#endif
