/* The accumulators. They saturate after every instruction. */

/* `total` is a signed accumulator's bits. Unsigned instructions read them as unsigned. */
INLINE int64_t accumulate(int64_t total, int64_t addend, int bits, bool is_signed)
{
    const int64_t ones = ((int64_t)1 << bits) - 1;
    const int64_t sum = (is_signed ? total : total & ones) + addend;
    const int64_t result = is_signed ? clamp(sum, bits) : sum > ones ? ones : sum;
    if (result != sum)
        hazard("a sum that its accumulator cannot hold");
    return result;
}

INLINE int64_t product(int32_t x, int32_t y, bool is_signed)
{
    return is_signed ? (int64_t)(x * y) : (int64_t)((uint32_t)x * y);
}

/* 8-bit operands use the lanes of 20 bits, and 16-bit operands those of 40. */
INLINE int64_t qacc_lane(int lane, int bits) { return bits == 8 ? qacc[lane] : wide_lane(lane); }

INLINE void set_qacc_lane(int lane, int bits, int64_t value)
{
    if (bits == 8)
        qacc[lane] = extend(value, 20);
    else
        set_wide_lane(lane, value);
}

INLINE void add_product(int lane, int bits, int32_t x, int32_t y, bool is_signed)
{
    const int64_t addend = product(x, y, is_signed);
    set_qacc_lane(lane, bits, accumulate(qacc_lane(lane, bits), addend, bits * 5 / 2, is_signed));
}

#define MULTIPLY(kind)                                                    \
    STEP(vmulas_accx_##kind)                                              \
    {                                                                     \
        const Vector *x = &q[i->qx], *y = &q[i->qy];                      \
        int64_t sum = 0;                                                  \
        EACH_LANE(kind) sum += product(x->kind[n], y->kind[n], IS_SIGNED(kind)); \
        accx = extend40(accumulate(accx, sum, 40, IS_SIGNED(kind)));      \
    }                                                                     \
    STEP(vmulas_qacc_##kind)                                              \
    {                                                                     \
        const Vector *x = &q[i->qx], *y = &q[i->qy];                      \
        EACH_LANE(kind) add_product(n, BITS(kind), x->kind[n], y->kind[n], IS_SIGNED(kind)); \
    }                                                                     \
    STEP(widen_##kind) { EACH_LANE(kind) set_qacc_lane(n, BITS(kind), q[i->qx].kind[n]); } \
    STEP(load_widened_##kind)                                             \
    {                                                                     \
        const Vector *x = address(i, 16);                                 \
        EACH_LANE(kind) set_qacc_lane(n, BITS(kind), x->kind[n]);         \
    }
MULTIPLY(s8) MULTIPLY(s16) MULTIPLY(u8) MULTIPLY(u16)

/* For SRCMB and SRS, whose last operand is 0 in the manual and in all known code. */
INLINE int readout_shift(Site i, uint32_t mask, uint32_t width)
{
    if (i->lane)
        unknown("a last operand of 1");
    return shift_amount(a[i->ax] & mask, width);
}

/* Reading an accumulator rounds down and leaves it shifted. Only the copy saturates. */
#define SIGNED_ONLY(kind, mask)                                           \
    STEP(vsmulas_##kind)                                                  \
    {                                                                     \
        const Vector *x = &q[i->qx];                                      \
        const int32_t y = q[i->qy].kind[i->lane];                         \
        EACH_LANE(kind) add_product(n, BITS(kind), x->kind[n], y, true);  \
    }                                                                     \
    STEP(srcmb_##kind)                                                    \
    {                                                                     \
        const int shift = readout_shift(i, mask, BITS(kind) * 5 / 2);     \
        EACH_LANE(kind) {                                                 \
            const int64_t shifted = qacc_lane(n, BITS(kind)) >> shift;    \
            set_qacc_lane(n, BITS(kind), shifted);                        \
            q[i->qz].kind[n] = clamp(shifted, BITS(kind));                \
        }                                                                 \
    }
SIGNED_ONLY(s8, 31) SIGNED_ONLY(s16, 63)

STEP(srs)
{
    accx >>= readout_shift(i, 63, 40);
    a[i->au] = clamp(accx, 32);
}

STEP(zero_accx) { accx = 0; }
STEP(zero_qacc) { EACH_LANE(s8) qacc[n] = 0; }
