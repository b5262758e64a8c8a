/* Operations lane by lane: `result` is computed from x and y. */

#define LANEWISE(name, kind, result)                                      \
    STEP(name##_##kind)                                                   \
    {                                                                     \
        EACH_LANE(kind) {                                                 \
            const int32_t x = q[i->qx].kind[n], y = q[i->qy].kind[n];     \
            q[i->qz].kind[n] = (result);                                  \
        }                                                                 \
    }

#define ARITHMETIC(kind)                                                  \
    LANEWISE(vadds, kind, clamp((int64_t)x + y, BITS(kind)))              \
    LANEWISE(vsubs, kind, clamp((int64_t)x - y, BITS(kind)))              \
    LANEWISE(vmax, kind, x > y ? x : y)                                   \
    LANEWISE(vmin, kind, x < y ? x : y)                                   \
    LANEWISE(vcmp_eq, kind, -(x == y))                                    \
    LANEWISE(vcmp_gt, kind, -(x > y))                                     \
    LANEWISE(vcmp_lt, kind, -(x < y))
ARITHMETIC(s8) ARITHMETIC(s16) ARITHMETIC(s32)

INLINE int shift_amount(uint32_t amount, uint32_t limit)
{
    if (amount >= limit)
        unknown("a shift by this much");
    return amount;
}

/* These keep the low bits of the shifted product: they do not saturate. */
LANEWISE(vmul, s8, x * y >> shift_amount(sar, 32))
LANEWISE(vmul, s16, x * y >> shift_amount(sar, 32))
LANEWISE(vmul, u8, (uint32_t)x * y >> shift_amount(sar, 32))
LANEWISE(vmul, u16, (uint32_t)x * y >> shift_amount(sar, 32))
LANEWISE(vprelu, s8, x > 0 ? x : x * y >> (a[i->ay] & 31))
LANEWISE(vprelu, s16, x > 0 ? x : x * y >> shift_amount(a[i->ay] & 63, 32))

#define RELU(kind, mask)                                                  \
    STEP(vrelu_##kind)                                                    \
    {                                                                     \
        const int32_t slope = extend(a[i->ax], BITS(kind));               \
        const int shift = shift_amount(a[i->ay] & mask, 32);           \
        EACH_LANE(kind) {                                                 \
            if (q[i->q0].kind[n] <= 0)                                    \
                q[i->q0].kind[n] = q[i->q0].kind[n] * slope >> shift;     \
        }                                                                 \
    }
RELU(s8, 31) RELU(s16, 63)

STEP(andq) { EACH_LANE(u32) q[i->qz].u32[n] = q[i->qx].u32[n] & q[i->qy].u32[n]; }
STEP(orq) { EACH_LANE(u32) q[i->qz].u32[n] = q[i->qx].u32[n] | q[i->qy].u32[n]; }
STEP(xorq) { EACH_LANE(u32) q[i->qz].u32[n] = q[i->qx].u32[n] ^ q[i->qy].u32[n]; }
STEP(notq) { EACH_LANE(u32) q[i->qz].u32[n] = ~q[i->qx].u32[n]; }
STEP(vsr) { EACH_LANE(s32) q[i->qz].s32[n] = q[i->qx].s32[n] >> shift_amount(sar, 32); }

/* The manual drops the bits that overflow. A chip was seen to saturate, with a shift of 32. */
STEP(vsl)
{
    EACH_LANE(s32) {
        const int32_t x = q[i->qx].s32[n], result = (uint32_t)x << shift_amount(sar, 32);
        if (result >> sar != x)
            unknown("an ee.vsl.32 that overflows");
        q[i->qz].s32[n] = result;
    }
}
