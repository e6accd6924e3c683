/* RAM starts at 0x40000000, where QEMU puts the device tree. */
SECTIONS {
    .text 0x40200000 : { KEEP(*(.vectors)) *(.text*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    irq_stack_top = 0x40300000;
    stack_top = 0x40400000;
}
