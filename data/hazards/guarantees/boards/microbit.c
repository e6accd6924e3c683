/* The vector table of a Cortex-M0 on QEMU's microbit board. */
void stack_top(void), run_main(void), handle_fault(void), handle_svcall(void), handle_pendsv(void);

__attribute__((section(".vectors"))) void (*const vectors[16])(void) = {
    stack_top, run_main, handle_fault, handle_fault, [11] = handle_svcall, [14] = handle_pendsv,
};
