/* Operations lane by lane. */

INLINE int32_t fitting(int64_t value, int bits)
{
    if (clamp(value, bits) != value)
        hazard("an overflow, which one revision clamps and the other wraps");
    return value;
}

#define LANEWISE(name, kind, result)                                  \
    STEP(name)                                                        \
    {                                                                 \
        EACH_LANE(kind) {                                             \
            const int64_t a = q[i->qx].kind[n], b = q[i->qy].kind[n]; \
            q[i->qz].kind[n] = result;                                \
        }                                                             \
    }

#define EXTREME(name, kind, beats)                       \
    STEP(name)                                           \
    {                                                    \
        int32_t best = q[i->qx].kind[0];                 \
        EACH_LANE(kind) {                                \
            if (q[i->qx].kind[n] beats best)             \
                best = q[i->qx].kind[n];                 \
        }                                                \
        x[i->rd] = best;                                 \
    }

#define LANE_STEPS(kind)                                           \
    LANEWISE(vadd_##kind, kind, fitting(a + b, BITS(kind)))       \
    LANEWISE(vsub_##kind, kind, fitting(a - b, BITS(kind)))       \
    LANEWISE(vmax_##kind, kind, a > b ? a : b)                     \
    LANEWISE(vmin_##kind, kind, a < b ? a : b)                     \
    LANEWISE(vcmp_eq_##kind, kind, -(a == b))                      \
    LANEWISE(vcmp_gt_##kind, kind, -(a > b))                       \
    LANEWISE(vcmp_lt_##kind, kind, -(a < b))                       \
    EXTREME(max_##kind, kind, >)                                   \
    EXTREME(min_##kind, kind, <)                                   \
    STEP(vrelu_##kind)                                             \
    {                                                              \
        if (x[i->rx] || x[i->ry])                                  \
            unknown("a slope or shift other than 0");              \
        EACH_LANE(kind) {                                          \
            if (q[i->qx].kind[n] < 0)                              \
                q[i->qx].kind[n] = 0;                              \
        }                                                          \
    }
LANE_STEPS(s8)
LANE_STEPS(s16)
LANEWISE(vadd_s32, s32, fitting(a + b, 32))
LANEWISE(vcmp_lt_s32, s32, -(a < b))
LANEWISE(andq, s32, a & b)
LANEWISE(orq, s32, a | b)
LANEWISE(xorq, s32, a ^ b)

STEP(vsat_s32)
{
    const int32_t low = x[i->rx], high = x[i->ry];
    if (low > high)
        unknown("bounds in descending order");
    EACH_LANE(s32) {
        const int32_t value = q[i->qx].s32[n];
        q[i->qz].s32[n] = value < low ? low : value > high ? high : value;
    }
}
