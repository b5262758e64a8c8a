/* Loads and stores. */

INLINE void *address(Site i, uint32_t size, uint32_t permission)
{
    const uint32_t pointer = x[i->rp];
    if (pointer % size && !(cfg & permission))
        hazard("an unaligned access that CFG does not allow");
    return (void *)pointer;
}

/* QEMU's core takes unaligned words. */
INLINE void copy_words(void *to, const void *from, int count)
{
    typedef volatile uint32_t __attribute__((may_alias)) Word;
    for (int n = 0; n < count; n++)
        ((Word *)to)[n] = ((const Word *)from)[n];
}

INLINE void load(Site i, void *to, int size)
{
    copy_words(to, address(i, size, UNALIGNED_LOADS), size / 4);
}

INLINE void store(Site i, const void *from, int size)
{
    copy_words(address(i, size, UNALIGNED_STORES), from, size / 4);
}

STEP(load_q) { load(i, &q[i->qu], 16); }
STEP(store_q) { store(i, &q[i->qu], 16); }
STEP(store_half) { store(i, &q[i->qu].s64[i->lane], 8); }

STEP(load_q_and_offset)
{
    sar_bytes = x[i->rp] % 16;
    if (sar_bytes && (cfg & UNALIGNED_LOADS))
        unknown("an unaligned address while CFG allows them");
    copy_words(&q[i->qu], (void *)(x[i->rp] - sar_bytes), 4);
}

STEP(load_broadcast)
{
    const int8_t *from = address(i, i->lane, UNALIGNED_LOADS);
    EACH_LANE(s8) q[i->qu].s8[n] = from[n & (i->lane - 1)];
}

static void widen(Vector from, Vector *low, Vector *high)
{
    EACH_LANE(s16) {
        low->s16[n] = from.s8[n];
        high->s16[n] = from.s8[8 + n];
    }
}

STEP(load_widened)
{
    Vector bytes;
    load(i, &bytes, 16);
    widen(bytes, &q[i->qu], &q[i->qz]);
}

STEP(load_qacc)
{
    load(i, &qacc.quarter[i->lane], 16);
    undefined &= ~(1 << i->lane);
}

STEP(store_qacc)
{
    need(1 << i->lane);
    store(i, &qacc.quarter[i->lane], 16);
}

STEP(load_xacc)
{
    load(i, &xacc, 8);
    xacc = extend40(xacc);
    undefined &= ~XACC;
}

STEP(store_xacc)
{
    need(XACC);
    store(i, &xacc, 8);
}
