/* Armv7-A: identical IRQ handlers. Each ends with an exception return, so neither may call the other. */
#include "../check.h"

/* The interrupt controller (GICv2) of QEMU's virt board. */
#define DISTRIBUTOR ((volatile unsigned *)0x08000000)
#define CPU_INTERFACE ((volatile unsigned *)0x08010000)
enum { CONTROL = 0, PRIORITY_MASK = 1, ACKNOWLEDGE = 3, END_OF_INTERRUPT = 4, SOFTWARE_INTERRUPT = 0xf00 / 4 };
enum { TO_THIS_CPU = 2 << 24 };

/* Defined in boards/virt.c and boards/semihosting.c. */
extern void (*volatile irq_handler)(void);
void exit_emulator(int status);

volatile unsigned expected_count, handled_count, history[8];

#define DEFINE_HANDLER(name)                                       \
    __attribute__((interrupt("IRQ"))) void name(void) {            \
        unsigned interrupt = CPU_INTERFACE[ACKNOWLEDGE];           \
        if (handled_count == expected_count) exit_emulator(1);     \
        for (int index = 7; index > 0; index--)                    \
            history[index] = history[index - 1];                   \
        history[0] = interrupt;                                    \
        handled_count++;                                           \
        CPU_INTERFACE[END_OF_INTERRUPT] = interrupt;               \
    }
DEFINE_HANDLER(handle_uart0)
DEFINE_HANDLER(handle_uart1)

static void raise_interrupt(void (*handler)(void), unsigned interrupt) {
    irq_handler = handler;
    expected_count++;
    DISTRIBUTOR[SOFTWARE_INTERRUPT] = TO_THIS_CPU | interrupt;
    while (handled_count != expected_count) {}
}

int main(void) {
    DISTRIBUTOR[CONTROL] = CPU_INTERFACE[CONTROL] = 1;
    CPU_INTERFACE[PRIORITY_MASK] = 0xff;
    for (unsigned interrupt = 1; interrupt <= 4; interrupt++) {
        raise_interrupt(interrupt % 2 ? handle_uart0 : handle_uart1, interrupt);
        CHECK(history[0], interrupt);
        CHECK(history[1], interrupt - 1);
    }
    return failures;
}
