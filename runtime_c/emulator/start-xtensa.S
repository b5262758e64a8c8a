/* Reset code and exception vectors for QEMU's de233_fpu core.
 *
 * The core differs from the ESP32 in two ways that change a count: it has 32
 * address registers instead of 64, and no MULSH or MULUH. So window spills and
 * the emulation of those two instructions add their own length to EXCSAVE2,
 * which onnx2mcu_meter_instructions() subtracts. Every handler has one fixed length,
 * except the one for the ESP32-S3's instructions, which pauses the meter. */

/* Three instructions; changes no address register. */
.macro exclude count
    xsr     a0, excsave2
    addi    a0, a0, \count
    xsr     a0, excsave2
.endm

/* Stores or loads four registers at consecutive words. */
.macro quad op, r0, r1, r2, r3, base, offset
    \op     \r0, \base, \offset
    \op     \r1, \base, \offset + 4
    \op     \r2, \base, \offset + 8
    \op     \r3, \base, \offset + 12
.endm

/* Prepares the return from an emulated instruction to the address in a2, with the
 * registers at a0. The last instruction of a LOOP body goes round again. */
.macro continue_at_a2
    rsr     a3, lend
    rsr     a4, lcount
    rsr     a5, lbeg
    sub     a3, a3, a2
    moveqz  a3, a2, a4              /* a3 = 0 only when looping back */
    moveqz  a2, a5, a3
    addi    a5, a4, -1
    moveqz  a4, a5, a3
    wsr     a4, lcount
    wsr     a2, epc1

    quad    l32i, a12, a13, a14, a15, a0, 48
    quad    l32i, a8, a9, a10, a11, a0, 32
    quad    l32i, a4, a5, a6, a7, a0, 16
    l32i    a3, a0, 12
    l32i    a2, a0, 8
    l32i    a1, a0, 4
    l32i    a0, a0, 0
.endm

    .section .vectors, "ax"
    .balign 1024

/* QEMU counts the instruction that traps twice, so each count is the
 * handler's length plus one. */
vectors:
    exclude 9
    quad    s32e, a0, a1, a2, a3, a5, -16
    rfwo

    .org    0x40
underflow4:
    exclude 9
    quad    l32e, a0, a1, a2, a3, a5, -16
    rfwu

    .org    0x80
    exclude 14
    quad    s32e, a0, a1, a2, a3, a9, -16
    l32e    a0, a1, -12
    quad    s32e, a4, a5, a6, a7, a0, -32
    rfwo

    .org    0xc0
underflow8:
    exclude 14
    quad    l32e, a0, a1, a2, a3, a9, -16
    l32e    a7, a1, -12
    quad    l32e, a4, a5, a6, a7, a7, -32
    rfwu

    .org    0x100
    exclude 18
    quad    s32e, a0, a1, a2, a3, a13, -16
    l32e    a0, a1, -12
    quad    s32e, a4, a5, a6, a7, a0, -48
    quad    s32e, a8, a9, a10, a11, a0, -32
    rfwo

    .org    0x140
underflow12:
    exclude 18
    quad    l32e, a0, a1, a2, a3, a13, -16
    l32e    a11, a1, -12
    quad    l32e, a4, a5, a6, a7, a11, -48
    quad    l32e, a8, a9, a10, a11, a11, -32
    rfwu

    .org    0x300                   /* kernel exception */
    j       fault

    .org    0x340                   /* user exception */
    j       exception

    .org    0x3c0                   /* double exception */
    j       fault

exception:
    wsr     a0, excsave1
    movi    a0, saved_registers
    s32i    a2, a0, 8
    s32i    a3, a0, 12
    rsr     a2, exccause
    addi    a3, a2, -5
    beqz    a3, reload_caller
    bnez    a2, other_cause

/* An illegal instruction. Leave exception mode and touch a15, so that older
 * frames give up the registers that the instruction may name. */
emulate:
    rsr     a2, epc1
    rsr     a3, ps
    addi    a3, a3, -0x10
    wsr     a3, ps
    or      a15, a15, a15
    wsr     a2, epc1
    s32i    a1, a0, 4
    rsr     a3, excsave1
    s32i    a3, a0, 0
    quad    s32i, a4, a5, a6, a7, a0, 16
    quad    s32i, a8, a9, a10, a11, a0, 32
    quad    s32i, a12, a13, a14, a15, a0, 48

/* The bytes are t:0, r:s, then 0xa2 for MULUH or 0xb2 for MULSH. */
    l8ui    a3, a2, 0
    l8ui    a4, a2, 1
    l8ui    a5, a2, 2
    extui   a6, a3, 0, 4
    bnez    a6, not_multiply
    movi    a6, 0xef
    and     a6, a5, a6
    movi    a7, 0xa2
    xor     a6, a6, a7
    bnez    a6, not_multiply
    srli    a3, a3, 4
    addx4   a3, a3, a0
    l32i    a6, a3, 0               /* a6 = t */
    extui   a3, a4, 0, 4
    addx4   a3, a3, a0
    l32i    a7, a3, 0               /* a7 = s */

    srli    a4, a4, 4
    addx4   a4, a4, a0              /* a4 = &r */
    extui   a8, a6, 16, 16
    extui   a9, a7, 16, 16
    mul16u  a10, a6, a7
    extui   a10, a10, 16, 16
    mul16u  a11, a8, a7
    add     a10, a10, a11
    extui   a11, a10, 0, 16
    mul16u  a12, a6, a9
    add     a11, a11, a12
    mul16u  a12, a8, a9
    extui   a10, a10, 16, 16
    extui   a11, a11, 16, 16
    add     a12, a12, a10
    add     a12, a12, a11           /* a12 = unsigned high word */
    srai    a8, a6, 31
    and     a8, a8, a7
    srai    a9, a7, 31
    and     a9, a9, a6
    add     a8, a8, a9
    sub     a8, a12, a8             /* a8 = signed high word */
    extui   a5, a5, 4, 1
    movnez  a12, a8, a5
    s32i    a12, a4, 0

    addi    a2, a2, 3
    continue_at_a2
    exclude 102                     /* from the vector on; it is not retried */
    rfe

/* MOVSP needs the caller's frame in registers: enter the underflow handler
 * for the call size in a0, as RETW would. */
reload_caller:
    rsr     a2, windowbase
    slli    a2, a2, 8
    movi    a3, 0x40030             /* PS.WOE | PS.UM | PS.EXCM, plus PS.OWB */
    or      a2, a2, a3
    wsr     a2, ps
    l32i    a2, a0, 8
    l32i    a3, a0, 12
    rsr     a0, excsave1
    exclude 23
    bbci    a0, 30, 2f
    bbci    a0, 31, 1f
    rotw    -3
    j       underflow12
1:  rotw    -1
    j       underflow4
2:  nop
    rotw    -2
    j       underflow8

other_cause:
#ifdef ESP32S3
/* An unaligned load or store, which the chip performs and this core refuses.
 * The NOPs make the way to not_multiply count as much as for ILL. */
    addi    a3, a2, -9
    bnez    a3, fault
    nop
    nop
    nop
    j       emulate

not_multiply:
/* Calls call0 C, which keeps a12 to a15. The meter is paused between the two
 * readings of CCOUNT, and the instructions outside them are excluded. */
    or      a12, a2, a2
    rsr     a13, sar
    movi    a1, trap_stack
    exclude 47
    rsr     a2, ccount
    movi    a0, onnx2mcu_meter_pause
    callx0  a0
    or      a3, a12, a12
    or      a4, a13, a13
    movi    a0, esp32s3_execute
    callx0  a0
    wsr     a13, sar
    beqz    a2, fault
    add     a2, a2, a12
    movi    a0, onnx2mcu_meter_resumed
    rsr     a3, ccount
    s32i    a3, a0, 0
    movi    a0, saved_registers
    continue_at_a2
    exclude 32
    rfe
#else
not_multiply:
#endif
fault:
    rsr     a2, exccause
    rsr     a3, epc1
    movi    a0, 0
    wsr     a0, ps
    movi    a1, __stack
    movi    a0, onnx2mcu_meter_fault
    callx0  a0

    .global _start
    .balign 4
_start:
    movi    a2, vectors
    wsr     a2, vecbase
    movi    a2, -1
    wsr     a2, cpenable
    movi    a2, 1                   /* QEMU resets WINDOWBASE to 0 */
    wsr     a2, windowstart
    movi    a2, 0x40020             /* PS.WOE | PS.UM */
    wsr     a2, ps
    rsync
    movi    a1, __stack
    movi    a4, main
    callx4  a4
    or      a2, a6, a6
    movi    a0, _exit
    callx0  a0

    .bss
    .balign 4
    .global saved_registers
saved_registers:                    /* a0 to a15, and a word that stays zero */
    .space  68
#ifdef ESP32S3
    .balign 16
    .space  4096
trap_stack:
#endif
