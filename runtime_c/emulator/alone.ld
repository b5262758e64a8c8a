/* Lays out a model with nothing around it, to be measured and never run. */
SECTIONS {
    /* The emulator's records of vector instructions take no room on a chip. */
    .records 0 (INFO) : { *(.rodata.esp32p4* .esp32s3) }
    . = 0;
    .text : { *(.literal .text .literal.* .text.*) *(.rodata* .srodata*) }
    . = ALIGN(4096);
    .data : { *(.data* .sdata*) }
    .bss : { *(.bss* .sbss* COMMON) }
}
