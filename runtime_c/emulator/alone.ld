/* Lays out a model with nothing around it, to be measured and never run. */
SECTIONS {
    .text : { *(.literal .text .literal.* .text.*) *(.rodata* .srodata*) }
    . = ALIGN(4096);
    .data : { *(.data* .sdata*) }
    .bss : { *(.bss* .sbss* COMMON) }
}
