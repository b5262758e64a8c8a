/* The registers of the ESP32-P4's vector unit, and the record of an instruction. */

#define INLINE static inline __attribute__((always_inline))

/* A record that a macro wrote. esp32p4.py explains the operands' names. */
typedef const struct instruction *Site;
struct __attribute__((aligned(32))) instruction {
    const char *name;
    void (*operation)(Site), (*access)(Site);
    int32_t step;
    uint8_t qu, qz, qw, qx, qy, rp, rs, rd, rx, ry, lane;
    uint8_t reads, loads; /* sets of vector registers */
};

enum { RECORD_TAG = 0x1b, ILLEGAL_INSTRUCTION = 2 };

#define LANE_TYPES(size)      \
    int8_t s8[size];          \
    int16_t s16[size / 2];    \
    int32_t s32[size / 4];    \
    int64_t s64[size / 8]

typedef union { LANE_TYPES(16); } Vector;
typedef union { LANE_TYPES(32); Vector half[2]; } Pair;

/* The program's x0 to x31 while it is stopped. */
uint32_t esp32p4_registers[32];
#define x esp32p4_registers

static uint32_t pc;
static Site current; /* null outside the handler */

enum { UNALIGNED_STORES = 1, UNALIGNED_LOADS = 2, FLOOR = 0x00, HALF_EVEN = 0x60, ROUNDING = 0xf0 };

/* Other code on the same core may have left anything in CFG. This is what ESP-DL leaves. */
static uint32_t cfg = HALF_EVEN;
static uint32_t sar_bytes;
static Vector q[8];
static int64_t xacc; /* 40 bits, sign-extended */
static union { LANE_TYPES(64); Vector quarter[4]; } qacc;

/* The parts whose contents are not known: bits 0 to 3 for QACC's quarters, then XACC's words. */
enum { QACC = 0x0f, XACC_L = 0x10, XACC_H = 0x20, XACC = XACC_L | XACC_H };
static uint32_t undefined = QACC | XACC;

static __attribute__((noreturn)) void stop(const char *verdict, const char *what)
{
    fprintf(stderr, "%s %s: %s at pc %#lx\n", verdict, what, current->name, (unsigned long)pc);
    abort();
}

/* Where no kernel that runs on chips shows the answer. */
#define unknown(what) stop("the chip's result is not known for", what)

/* Where some chip or some release of ESP-IDF gives wrong numbers, and no fault. */
#define hazard(what) stop("hazard on the chip:", what)

INLINE void need(uint32_t parts)
{
    if (undefined & parts)
        unknown("an accumulator that was not set, or was used up");
}

INLINE int64_t extend40(uint64_t value) { return (int64_t)(value << 24) >> 24; }

INLINE int64_t clamp(int64_t value, int bits)
{
    const int64_t high = ((int64_t)1 << (bits - 1)) - 1;
    return value > high ? high : value < ~high ? ~high : value;
}

INLINE int64_t shift_right(int64_t value, uint32_t shift)
{
    if (shift > 31)
        unknown("a shift outside 0..31");
    if (shift == 0 || (cfg & ROUNDING) == FLOOR)
        return value >> shift;
    const uint32_t half = 1u << (shift - 1), rest = value & (2 * half - 1);
    value >>= shift;
    return value + (rest > half || (rest == half && (value & 1)));
}

#define STEP(name) void esp32p4_##name(__attribute__((unused)) Site i)
#define LANES(kind) (int)(sizeof q[0].kind / sizeof q[0].kind[0])
#define BITS(kind) (128 / LANES(kind))
#define EACH_LANE(kind) for (int n = 0; n < LANES(kind); n++)
