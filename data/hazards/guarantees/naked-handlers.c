/* Cortex-M0: identical naked handlers. They read EXC_RETURN from lr, which a call would overwrite. */
#include "../check.h"

#define INTERRUPT_CONTROL (*(volatile unsigned *)0xe000ed04)
enum { SET_PENDSV = 1 << 28, RETURN_TO_MAIN_STACK = -7, SVCALL = 11, PENDSV = 14 };

void exit_emulator(int status);

volatile int last_exception;

void record_exception(int exception, int exception_return) {
    CHECK(exception_return, RETURN_TO_MAIN_STACK);
    if (failures) exit_emulator(1);
    last_exception = exception;
}

#define DEFINE_HANDLER(name)                                                                         \
    __attribute__((naked)) void name(void) {                                                         \
        __asm__ volatile("mrs r0, ipsr\n mov r1, lr\n ldr r2, 1f\n bx r2\n"                          \
                         ".balign 4\n 1: .word record_exception");                                   \
    }
DEFINE_HANDLER(handle_svcall)
DEFINE_HANDLER(handle_pendsv)

int main(void) {
    __asm__ volatile("svc 0" ::: "memory");
    CHECK(last_exception, SVCALL);
    INTERRUPT_CONTROL = SET_PENDSV;
    __asm__ volatile("dsb\n isb" ::: "memory");
    CHECK(last_exception, PENDSV);
    return failures;
}
