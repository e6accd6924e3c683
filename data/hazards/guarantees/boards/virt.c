/* Start-up code and exception vectors for a Cortex-A15 on QEMU's virt board. */
void (*volatile irq_handler)(void);

__asm__(".section .vectors, \"ax\"\n"
        ".global _start\n"
        "_start: b reset\n"
        ".rept 5\n b fault\n .endr\n"
        /* Enters irq_handler with every register as the exception left it. */
        "sub sp, #4\n"
        "push {r0}\n ldr r0, =irq_handler\n ldr r0, [r0]\n str r0, [sp, #4]\n pop {r0, pc}\n"
        "reset: ldr r0, =_start\n"
        "mcr p15, 0, r0, c12, c0, 0\n" /* VBAR */
        "cps #0x12\n ldr sp, =irq_stack_top\n"
        "cpsie i, #0x1f\n ldr sp, =stack_top\n"
        "b run_main\n"
        "fault: ldr sp, =stack_top\n b handle_fault\n"
        ".ltorg\n .text");
