/* Moves between lanes and registers. */

STEP(zero_q) { q[i->qz].s64[0] = q[i->qz].s64[1] = 0; }
STEP(lane_to_scalar) { x[i->rd] = q[i->qx].s32[i->lane]; }
STEP(scalar_to_lane) { q[i->qz].s32[i->lane] = x[i->rx]; }
STEP(widen) { widen(q[i->qx], &q[i->qz], &q[i->qw]); }

INLINE Pair pair(Site i) { return (Pair){.half = {q[i->qx], q[i->qy]}}; }

INLINE void set_pair(Site i, const Pair *value)
{
    q[i->qx] = value->half[0];
    q[i->qy] = value->half[1];
}

/* Where zipping puts byte `n` of a pair, with elements of `size` bytes. */
INLINE int zipped(int n, int size)
{
    return (n & 15 & -size) * 2 + n / 16 * size + (n & (size - 1));
}

#define PERMUTE(name, to, from)              \
    STEP(name)                               \
    {                                        \
        const Pair before = pair(i);         \
        Pair after;                          \
        for (int n = 0; n < 32; n++) {       \
            const uint32_t source = from;    \
            after.s8[to] = source < 32 ? before.s8[source] : 0; \
        }                                    \
        set_pair(i, &after);                 \
    }
PERMUTE(zip, zipped(n, i->lane), n)
PERMUTE(unzip, n, zipped(n, i->lane))
PERMUTE(pair_left, n, n - (x[i->rp] % 16 + 1))

static void realign(Site i, Vector *to)
{
    const Pair both = pair(i);
    EACH_LANE(s8) to->s8[n] = both.s8[sar_bytes + n];
}

STEP(realign) { realign(i, &q[i->qz]); }
STEP(realign_in_place) { realign(i, &q[i->qx]); }

STEP(realign_and_advance)
{
    const Vector next = q[i->qy];
    realign(i, &q[i->qz]);
    q[i->qx] = next;
}

INLINE uint32_t word_at(uint32_t where) { return *(volatile uint32_t *)where; }
INLINE bool is_record(uint32_t word) { return word % 32 == RECORD_TAG; }

STEP(read_cfg) { x[i->rd] = cfg; }
STEP(read_sar_bytes) { x[i->rd] = sar_bytes; }
STEP(write_sar_bytes) { sar_bytes = x[i->rx] % 16; }

STEP(write_cfg)
{
    const uint32_t value = x[i->rx], mode = value & ~(UNALIGNED_LOADS | UNALIGNED_STORES);
    if (mode != FLOOR && mode != HALF_EVEN)
        unknown("this value of CFG");
    if (value != cfg && is_record(word_at(pc + 4)))
        unknown("a vector instruction right after a change of CFG");
    cfg = value;
}

STEP(read_xacc_l)
{
    need(XACC_L);
    x[i->rd] = xacc;
}

STEP(write_xacc_l)
{
    xacc = (xacc & ~(int64_t)UINT32_MAX) | x[i->rx];
    undefined &= ~XACC_L;
}

STEP(write_xacc_h)
{
    xacc = extend40((uint64_t)x[i->rx] << 32 | (uint32_t)xacc);
    undefined &= ~XACC_H;
}
