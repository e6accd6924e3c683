/* QEMU loads variables straight into RAM, so no start-up code is needed. */
ENTRY(run_main)
SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data 0x20000000 : { *(.data*) *(.bss*) }
    stack_top = 0x20004000;
}
