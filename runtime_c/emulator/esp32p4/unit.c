/* Executes the instructions that the macros of verify/vector/esp32p4.py stand for.
 *
 * The linker wraps main(), to install the trap handler, and the meter, to leave out the handler's
 * own instructions. Nothing here touches a floating-point register. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "../onnx2mcu_meter.h"

#include "state.h"

#include "access.h"
#include "sums.h"
#include "lanes.h"
#include "moves.h"

void onnx2mcu_meter_fault(unsigned long cause, unsigned long pc);

/* Runs instructions from `where` to the next that QEMU knows. Returns how many, and moves mepc. */
uint32_t esp32p4_run(uint32_t cause, uint32_t where)
{
    if (current || cause != ILLEGAL_INSTRUCTION)
        onnx2mcu_meter_fault(cause, current ? pc : where);
    uint32_t count = 0, just_loaded = 0, word;
    for (pc = where; is_record(word = word_at(pc)); count++) {
        const Site i = current = (Site)(word - RECORD_TAG);
        const uint32_t step = i->step + x[i->rs];
        if (i->reads & 1 << 3)
            hazard("a use of q3, which a task switch can lose");
        onnx2mcu_meter_stalls += (i->reads & just_loaded) != 0;
        just_loaded = i->loads;
        if (i->operation)
            i->operation(i);
        if (i->access)
            i->access(i);
        if (i->rp)
            x[i->rp] += step;
        pc += 4;
    }
    current = NULL;
    if (count == 0)
        onnx2mcu_meter_fault(cause, pc);
    __asm__ volatile("csrw mepc, %0" : : "r"(pc));
    return count;
}

/* Instructions that QEMU retired but the chip would not. */
volatile uint64_t esp32p4_excluded;
uint32_t esp32p4_stack[2048] __attribute__((aligned(16)));

#define ALL_BUT_T6 \
    "1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30"

/* The code outside the two readings of minstret is straight, so its size gives its count.
 * The 1 is the illegal instruction itself. */
__asm__(".pushsection .text.esp32p4_trap, \"ax\"\n"
        ".option push\n.option norvc\n.option norelax\n.balign 4\n"
        "esp32p4_trap:\n"
        "    csrw mscratch, t6\n"
        "    la t6, esp32p4_registers\n"
        "    .irp n, " ALL_BUT_T6 "\n sw x\\n, 4 * \\n(t6)\n .endr\n"
        "    csrr t0, mscratch\n"
        "    sw t0, 4 * 31(t6)\n"
        "    la sp, esp32p4_stack + 8192\n"
        "1:  csrr s0, minstret\n"
        "    csrr a0, mcause\n"
        "    csrr a1, mepc\n"
        "    call esp32p4_run\n"
        "2:  csrr t0, minstret\n"
        "    sub t0, t0, s0\n"
        "    sub t0, t0, a0\n"
        "    lw t1, 4f\n"
        "    add t0, t0, t1\n"
        "    la t1, esp32p4_excluded\n"
        "    lw t2, 0(t1)\n lw t3, 4(t1)\n"
        "    add t2, t2, t0\n sltu t0, t2, t0\n add t3, t3, t0\n"
        "    sw t2, 0(t1)\n sw t3, 4(t1)\n"
        "    la t6, esp32p4_registers\n"
        "    .irp n, " ALL_BUT_T6 ", 31\n lw x\\n, 4 * \\n(t6)\n .endr\n"
        "    mret\n"
        "4:  .word ((1b - esp32p4_trap) + (4b - 2b)) / 4 + 1\n"
        ".option pop\n.popsection");

uint64_t __real_onnx2mcu_meter_instructions(void);
uint64_t __wrap_onnx2mcu_meter_instructions(void)
{
    return __real_onnx2mcu_meter_instructions() - esp32p4_excluded;
}

int __real_main(int argc, char **argv);

int __wrap_main(int argc, char **argv)
{
    __asm__ volatile("la t0, esp32p4_trap\ncsrw mtvec, t0" : : : "t0");
    return __real_main(argc, argv);
}
