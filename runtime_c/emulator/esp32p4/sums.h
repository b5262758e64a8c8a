/* The accumulators. */

STEP(zero_qacc)
{
    for (int n = 0; n < 4; n++)
        qacc.quarter[n].s64[0] = qacc.quarter[n].s64[1] = 0;
    undefined &= ~QACC;
}

STEP(zero_xacc)
{
    xacc = 0;
    undefined &= ~XACC;
}

#define ACCUMULATE(kind, wide, factor)                                                    \
    need(QACC);                                                                           \
    EACH_LANE(kind) {                                                                     \
        if (__builtin_add_overflow(qacc.wide[n], q[i->qx].kind[n] * factor, &qacc.wide[n])) \
            unknown("an overflow of QACC");                                               \
    }

#define ACCUMULATOR_STEPS(kind, wide)                                                     \
    STEP(vmulas_qacc_##kind) { ACCUMULATE(kind, wide, q[i->qy].kind[n]) }                 \
    STEP(vsmulas_##kind) { ACCUMULATE(kind, wide, q[i->qy].kind[i->lane]) }               \
    STEP(vmulas_xacc_##kind)                                                              \
    {                                                                                     \
        need(XACC);                                                                       \
        int64_t sum = xacc;                                                               \
        EACH_LANE(kind) sum += q[i->qx].kind[n] * q[i->qy].kind[n];                       \
        if (sum != (xacc = extend40(sum)))                                                \
            unknown("an overflow of XACC");                                               \
    }                                                                                     \
    STEP(set_lanes_##kind)                                                                \
    {                                                                                     \
        EACH_LANE(kind) qacc.wide[n] = q[i->qx].kind[n];                                  \
        undefined &= ~QACC;                                                               \
    }                                                                                     \
    STEP(load_lanes_##kind)                                                               \
    {                                                                                     \
        Vector lanes;                                                                     \
        load(i, &lanes, 16);                                                              \
        EACH_LANE(kind) qacc.wide[n] = lanes.kind[n];                                     \
        undefined &= ~QACC;                                                               \
    }                                                                                     \
    STEP(srcmb_##kind)                                                                    \
    {                                                                                     \
        need(QACC);                                                                       \
        EACH_LANE(kind) {                                                                 \
            qacc.wide[n] = shift_right(qacc.wide[n], x[i->rx]);                           \
            q[i->qz].kind[n] = clamp(qacc.wide[n], BITS(kind));                           \
            if (BITS(kind) == 8 && q[i->qz].kind[n] != qacc.wide[n])                      \
                undefined |= QACC; /* Only the 16-bit form is seen to keep the excess. */ \
        }                                                                                 \
    }                                                                                     \
    STEP(srcmb_q_##kind)                                                                  \
    {                                                                                     \
        need(QACC);                                                                       \
        EACH_LANE(kind)                                                                   \
            q[i->qz].kind[n] = clamp(shift_right(qacc.wide[n], q[i->qx].kind[n]), BITS(kind)); \
        undefined |= QACC; /* No kernel shows what it leaves there. */                    \
    }
ACCUMULATOR_STEPS(s8, s32)
ACCUMULATOR_STEPS(s16, s64)

STEP(srs)
{
    need(XACC);
    if (x[i->rx])
        undefined |= XACC; /* No kernel shows what it leaves there. */
    x[i->rd] = clamp(shift_right(xacc, x[i->rx]), 32);
}
