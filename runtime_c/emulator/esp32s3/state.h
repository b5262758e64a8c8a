/* The registers of the ESP32-S3's vector unit, and the record of an instruction. */

#define INLINE static inline __attribute__((always_inline))

/* A record that a macro wrote. esp32s3.py explains the operands' names. */
struct instruction;
typedef const struct instruction *Site;
struct instruction {
    uint32_t pc;
    struct instruction *next; /* in the same bucket of find() */
    void (*store)(Site), (*operation)(Site), (*load)(Site);
    int16_t step;
    uint16_t needs, finishes; /* sets of registers, for counting stalls */
    uint8_t qu, qv, as, ad, qz, qx, qy, q0, q1, au, ax, ay, lane;
    uint8_t size, shifts_pair, unused[3];
};

typedef union __attribute__((may_alias)) {
    int8_t s8[16];
    uint8_t u8[16];
    int16_t s16[8];
    uint16_t u16[8];
    int32_t s32[4];
    uint32_t u32[4];
} Vector;

/* The program's a0 to a15 while it is stopped, and a word that is zero. */
extern uint32_t saved_registers[17];
#define a saved_registers

static uint32_t sar, sar_byte;
static Vector q[8], ua_state;
static int64_t accx; /* 40 bits, sign-extended */

/* QACC_L and then QACC_H: 16 lanes of 20 bits, sign-extended. Two neighbours are one lane of
 * 40 bits, and programs may write one view and read the other. */
static int32_t qacc[16];

static Site current;

static __attribute__((noreturn)) void stop(const char *verdict, const char *what)
{
    fprintf(stderr, "%s %s, at pc %#lx\n", verdict, what, (unsigned long)current->pc);
    abort();
}

/* Where the manual and measurements on chips disagree or say nothing. */
#define unknown(what) stop("the chip's result is not known for", what)

/* Where the chip gives wrong numbers, and no fault. */
#define hazard(what) stop("hazard on the chip:", what)

INLINE int32_t extend(uint32_t value, int bits)
{
    return (int32_t)(value << (32 - bits)) >> (32 - bits);
}

INLINE int64_t extend40(uint64_t value) { return (int64_t)(value << 24) >> 24; }

INLINE int64_t wide_lane(int lane)
{
    return (int64_t)qacc[2 * lane + 1] * (1 << 20) + (qacc[2 * lane] & 0xfffff);
}

INLINE void set_wide_lane(int lane, int64_t value)
{
    qacc[2 * lane] = extend(value, 20);
    qacc[2 * lane + 1] = extend(value >> 20, 20);
}

/* Word 0 to 4 of QACC_L (half 0) or QACC_H (half 1), in which the lanes are packed. */
static uint32_t qacc_word(int half, int word)
{
    uint32_t result = 0;
    for (int lane = 0; lane < 8; lane++) {
        uint32_t bits = qacc[8 * half + lane] & 0xfffff;
        int position = 20 * lane - 32 * word;
        if (position > -20 && position < 32)
            result |= position < 0 ? bits >> -position : bits << position;
    }
    return result;
}

static void set_qacc_word(int half, int word, uint32_t value)
{
    for (int lane = 0; lane < 8; lane++) {
        int position = 20 * lane - 32 * word;
        if (position > -20 && position < 32) {
            uint32_t mask = position < 0 ? ~0u << -position : ~0u >> position;
            uint32_t bits = position < 0 ? value << -position : value >> position;
            qacc[8 * half + lane] = extend((qacc[8 * half + lane] & ~mask) | bits, 20);
        }
    }
}

INLINE int64_t clamp(int64_t value, int bits)
{
    const int64_t high = ((int64_t)1 << (bits - 1)) - 1;
    return value > high ? high : value < ~high ? ~high : value;
}

#define STEP(name) void esp32s3_##name(Site i)
#define LANES(kind) (int)(sizeof q[0].kind / sizeof q[0].kind[0])
#define BITS(kind) (128 / LANES(kind))
#define IS_SIGNED(kind) (#kind[0] == 's')
#define EACH_LANE(kind) for (int n = 0; n < LANES(kind); n++)
