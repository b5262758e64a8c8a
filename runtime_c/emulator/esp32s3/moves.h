/* Moves between lanes and registers. */

STEP(move) { copy_words(&q[i->qz], &q[i->qx], 4); }
STEP(zero_q) { EACH_LANE(u32) q[i->qz].u32[n] = 0; }
STEP(lane_to_scalar) { a[i->au] = q[i->qx].u32[i->lane]; }
STEP(scalar_to_lane) { q[i->qz].u32[i->lane] = a[i->ax]; }

/* q0 and q1 as one sequence of lanes, q0 first. */
typedef union {
    Vector half[2];
    uint8_t u8[32];
    uint16_t u16[16];
    uint32_t u32[8];
} Pair;

INLINE void get_pair(Site i, Pair *pair)
{
    copy_words(&pair->half[0], &q[i->q0], 4);
    copy_words(&pair->half[1], &q[i->q1], 4);
}

INLINE void set_pair(Site i, const Pair *pair)
{
    copy_words(&q[i->q0], &pair->half[0], 4);
    copy_words(&q[i->q1], &pair->half[1], 4);
}

#define ZIP(bits)                                                         \
    STEP(zip_##bits)                                                      \
    {                                                                     \
        Pair pair;                                                        \
        EACH_LANE(u##bits) {                                              \
            pair.u##bits[2 * n] = q[i->q0].u##bits[n];                    \
            pair.u##bits[2 * n + 1] = q[i->q1].u##bits[n];                \
        }                                                                 \
        set_pair(i, &pair);                                               \
    }                                                                     \
    STEP(unzip_##bits)                                                    \
    {                                                                     \
        Pair pair;                                                        \
        get_pair(i, &pair);                                               \
        EACH_LANE(u##bits) {                                              \
            q[i->q0].u##bits[n] = pair.u##bits[2 * n];                    \
            q[i->q1].u##bits[n] = pair.u##bits[2 * n + 1];                \
        }                                                                 \
    }
ZIP(8) ZIP(16) ZIP(32)

/* The 16 bytes of the pair that begin at SAR_BYTE. */
static void realign(Site i, Vector *result)
{
    Pair pair;
    get_pair(i, &pair);
    EACH_LANE(u8) result->u8[n] = pair.u8[n + sar_byte];
}

STEP(realign) { realign(i, &q[i->qz]); }
STEP(store_realigned) { realign(i, address(i, 16)); }

STEP(realign_and_advance)
{
    const Vector next = q[i->q1];
    realign(i, &q[i->qz]);
    q[i->q0] = next;
}

/* Moves the pair's bytes up by `distance`, and fills with zeros. */
static void shift_pair(Site i, int distance)
{
    Pair before, after;
    get_pair(i, &before);
    for (int n = 0; n < 32; n++)
        after.u8[n] = n - distance >= 0 && n - distance < 32 ? before.u8[n - distance] : 0;
    set_pair(i, &after);
}

STEP(pair_left) { shift_pair(i, i->lane + 1); }
STEP(pair_right) { shift_pair(i, -(i->lane + 1)); }
STEP(pair_left_by_register) { shift_pair(i, (a[i->as] & 15) + 1); }
STEP(pair_right_by_register) { shift_pair(i, -((a[i->as] & 15) + 1)); }
