/* Start-up, host I/O and the instruction counter behind onnx2mcu_meter.h.
 * On Xtensa this file uses the call0 ABI, like the C library it serves. */
#include <stdio.h>
#include <stdlib.h>

#include "onnx2mcu_meter.h"

enum { HOST_IN, HOST_OUT, HOST_ERR };
enum { STATUS_ABORT = 134, STATUS_FAULT = 139 };

/* ---- Host I/O: host_transfer() returns the bytes moved, 0 at the end or on error. ---- */

#if defined(__XTENSA__)

static int simcall(int op, uintptr_t x, uintptr_t y, uintptr_t z)
{
    register int a2 __asm__("a2") = op;
    register uintptr_t a3 __asm__("a3") = x;
    register uintptr_t a4 __asm__("a4") = y;
    register uintptr_t a5 __asm__("a5") = z;
    __asm__ volatile("simcall" : "+r"(a2), "+r"(a3) : "r"(a4), "r"(a5) : "memory");
    return a2;
}

static size_t host_transfer(int stream, uintptr_t data, size_t size)
{
    int moved = simcall(stream == HOST_IN ? 3 : 4, stream, data, size);
    return moved < 0 ? 0 : moved;
}

void _exit(int status)
{
    for (;;)
        simcall(1, status, 0, 0);
}

#else

enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT_EXTENDED = 0x20 };
enum { APPLICATION_EXIT = 0x20026 };

static uintptr_t semihost(uintptr_t op, uintptr_t x, uintptr_t y, uintptr_t z)
{
    const uintptr_t block[3] = {x, y, z};
#if defined(__riscv)
    register uintptr_t result __asm__("a0") = op;
    register const uintptr_t *args __asm__("a1") = block;
    __asm__ volatile(".balign 16\n.option push\n.option norvc\n"
                     "slli x0, x0, 0x1f\nebreak\nsrai x0, x0, 7\n.option pop"
                     : "+r"(result) : "r"(args) : "memory");
#else
    register uintptr_t result __asm__("r0") = op;
    register const uintptr_t *args __asm__("r1") = block;
    __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(args) : "memory");
#endif
    return result;
}

static size_t host_transfer(int stream, uintptr_t data, size_t size)
{
    static uintptr_t handles[3];
    if (!handles[stream]) /* ":tt" in modes 0, 4 and 8 is stdin, stdout and stderr. */
        handles[stream] = semihost(SYS_OPEN, (uintptr_t)":tt", 4 * stream, 3);
    size_t left = semihost(stream == HOST_IN ? SYS_READ : SYS_WRITE, handles[stream], data, size);
    return left > size ? 0 : size - left;
}

void _exit(int status)
{
    for (;;)
        semihost(SYS_EXIT_EXTENDED, APPLICATION_EXIT, status, 0);
}

#endif

static size_t transfer_all(int stream, const void *data, size_t size)
{
    size_t done = 0, moved = 1;
    while (done < size && moved) {
        moved = host_transfer(stream, (uintptr_t)data + done, size - done);
        done += moved;
    }
    return done;
}

size_t onnx2mcu_meter_read(void *data, size_t size) { return transfer_all(HOST_IN, data, size); }

void onnx2mcu_meter_write(const void *data, size_t size) { transfer_all(HOST_OUT, data, size); }

/* ---- What the C library needs. ---- */

#if defined(__PICOLIBC__) || defined(_PICOLIBC_VERSION)

static int put(char c, FILE *file)
{
    transfer_all(file == stderr ? HOST_ERR : HOST_OUT, &c, 1);
    return (unsigned char)c;
}

static FILE out = FDEV_SETUP_STREAM(put, NULL, NULL, _FDEV_SETUP_WRITE);
static FILE err = FDEV_SETUP_STREAM(put, NULL, NULL, _FDEV_SETUP_WRITE);
FILE *const stdout = &out;
FILE *const stderr = &err;

#else

int _write(int fd, const void *data, size_t size)
{
    return transfer_all(fd == 2 ? HOST_ERR : HOST_OUT, data, size);
}

#endif

void abort(void) { _exit(STATUS_ABORT); }

void onnx2mcu_meter_fault(unsigned long cause, unsigned long pc)
{
    fprintf(stderr, "processor fault %#lx at pc %#lx\n", cause, pc);
    _exit(STATUS_FAULT);
}

/* ---- Start-up and the counter. ---- */

volatile uint32_t onnx2mcu_meter_stalls;

#if defined(__riscv)

#define WITH_CSR(text) ".option push\n.option arch, +zicsr\n" text "\n.option pop"

__attribute__((naked, aligned(4))) static void trap(void)
{
    __asm__(WITH_CSR("csrr a0, mcause\ncsrr a1, mepc\nla sp, __stack\ntail onnx2mcu_meter_fault"));
}

__attribute__((constructor)) static void install_trap(void)
{
    __asm__ volatile(WITH_CSR("csrw mtvec, %0") : : "r"(trap));
}

uint64_t onnx2mcu_meter_instructions(void)
{
    uint32_t high, low, check;
    do
        __asm__ volatile(WITH_CSR("csrr %0, minstreth\ncsrr %1, minstret\ncsrr %2, minstreth")
                         : "=r"(high), "=r"(low), "=r"(check) : : "memory");
    while (high != check);
    return (uint64_t)high << 32 | low;
}

#else

/* These cores have only a clock. Under "-icount shift=N" an instruction lasts
 * 2^N ns, which is over two ticks, so rounding recovers the exact count.
 * INSTRUCTION_NS matches the shift in verify/cores.py. */
#if defined(__XTENSA__)

enum { TICK_NS = 25, INSTRUCTION_NS = 64 };

static inline uint32_t ticks(void)
{
    uint32_t value;
    __asm__ volatile("rsr.ccount %0" : "=r"(value) : : "memory");
    return value;
}

/* The exception handlers of start-xtensa.S tally their own instructions here. */
static inline uint32_t excluded(void)
{
    uint32_t value;
    __asm__ volatile("rsr.excsave2 %0" : "=r"(value) : : "memory");
    return value;
}

#else

enum { TICK_NS = 40, INSTRUCTION_NS = 128 };

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TIMER_CONTROL REGISTER(0x40000000)
#define TIMER_VALUE REGISTER(0x40000004)
#define TIMER_RELOAD REGISTER(0x40000008)
#define CPACR REGISTER(0xE000ED88)

static inline uint32_t ticks(void) { return ~TIMER_VALUE; }

static inline uint32_t excluded(void) { return 0; }

extern char __stack[];
int main(void);

void _start(void)
{
    CPACR = 0xF << 20; /* FPU on */
    __asm__ volatile("dsb\nisb" : : : "memory");
    TIMER_RELOAD = TIMER_VALUE = UINT32_MAX;
    TIMER_CONTROL = 1;
    setvbuf(stdout, NULL, _IONBF, 0);
    exit(main());
}

__attribute__((naked)) static void trap(void)
{
    /* The cause is CFSR; the pc is in the exception frame. */
    __asm__("ldr r0, =0xE000ED28\nldr r0, [r0]\nldr r1, [sp, #24]\nb onnx2mcu_meter_fault");
}

__attribute__((used, section(".vectors"))) static const struct {
    void *stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {__stack, _start, trap, trap};

#endif

static volatile uint64_t total;
static volatile uint32_t excluded_before;
volatile uint32_t onnx2mcu_meter_resumed; /* the tick up to which `total` is complete */

/* The meter stops while this function computes, so its branches cost nothing. */
uint64_t onnx2mcu_meter_instructions(void)
{
    uint32_t elapsed = ticks() - onnx2mcu_meter_resumed;
    total -= excluded() - excluded_before;
    total += ((uint64_t)elapsed * TICK_NS + INSTRUCTION_NS / 2) / INSTRUCTION_NS;
    excluded_before = excluded();
    onnx2mcu_meter_resumed = ticks();
    return total;
}

#if defined(__XTENSA__)
/* For a trap handler of varying length: stops the meter at the tick `now`, until the handler
 * sets onnx2mcu_meter_resumed. Returns the instructions since the meter last stopped. */
uint32_t onnx2mcu_meter_pause(uint32_t now)
{
    uint32_t elapsed = now - onnx2mcu_meter_resumed; /* scaled in two parts, to stay within 32 bits */
    uint32_t count = elapsed / INSTRUCTION_NS * TICK_NS +
                     (elapsed % INSTRUCTION_NS * TICK_NS + INSTRUCTION_NS / 2) / INSTRUCTION_NS;
    count -= excluded() - excluded_before;
    excluded_before = excluded();
    total += count;
    return count;
}
#endif

#endif
