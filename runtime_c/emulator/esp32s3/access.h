/* Loads and stores. The chip ignores the address bits below the size of the access. */

INLINE void *address(Site i, uint32_t size) { return (void *)(a[i->as] & -size); }

INLINE void copy_words(void *to, const void *from, int count)
{
    typedef uint32_t __attribute__((may_alias)) Word;
    for (int n = 0; n < count; n++)
        ((Word *)to)[n] = ((const Word *)from)[n];
}

STEP(load_q) { copy_words(&q[i->qu], address(i, 16), 4); }
STEP(store_q) { copy_words(address(i, 16), &q[i->qv], 4); }
STEP(load_q_l) { copy_words(&q[i->qu].u32[0], address(i, 8), 2); }
STEP(load_q_h) { copy_words(&q[i->qu].u32[2], address(i, 8), 2); }
STEP(store_q_l) { copy_words(address(i, 8), &q[i->qv].u32[0], 2); }
STEP(store_q_h) { copy_words(address(i, 8), &q[i->qv].u32[2], 2); }
STEP(load_q_at_offset) { copy_words(&q[i->qu], (void *)((a[i->ax] + i->step) & -16), 4); }
STEP(store_q_at_offset) { copy_words((void *)((a[i->ax] + i->step) & -16), &q[i->qv], 4); }
STEP(load_ua_state) { copy_words(&ua_state, address(i, 16), 4); }
STEP(store_ua_state) { copy_words(address(i, 16), &ua_state, 4); }
STEP(load_accx) { accx = extend40(*(uint64_t *)address(i, 8)); }
STEP(store_accx) { *(uint64_t *)address(i, 8) = accx & 0xffffffffff; }

STEP(load_q_and_offset)
{
    sar_byte = a[i->as] & 15;
    esp32s3_load_q(i);
}

#define BROADCAST(bits)                                                   \
    STEP(load_broadcast_##bits)                                           \
    {                                                                     \
        const uint##bits##_t value = *(uint##bits##_t *)address(i, bits / 8); \
        EACH_LANE(u##bits) q[i->qu].u##bits[n] = value;                   \
    }
BROADCAST(8) BROADCAST(16) BROADCAST(32)

#define QACC_ACCESS(name, half, first, count)                             \
    STEP(load_##name)                                                     \
    {                                                                     \
        for (int n = 0; n < count; n++)                                   \
            set_qacc_word(half, first + n, ((uint32_t *)address(i, 4 * count))[n]); \
    }                                                                     \
    STEP(store_##name)                                                    \
    {                                                                     \
        for (int n = 0; n < count; n++)                                   \
            ((uint32_t *)address(i, 4 * count))[n] = qacc_word(half, first + n); \
    }
QACC_ACCESS(qacc_l_l_128, 0, 0, 4) QACC_ACCESS(qacc_l_h_32, 0, 4, 1)
QACC_ACCESS(qacc_h_l_128, 1, 0, 4) QACC_ACCESS(qacc_h_h_32, 1, 4, 1)
