/* Output and exit for bare-metal programs, through Arm semihosting. */
#include <stdarg.h>

enum { SYS_WRITEC = 0x03, SYS_EXIT = 0x18, APPLICATION_EXIT = 0x20026, RUN_TIME_ERROR = 0x20023 };

int main(void);

static void call_host(int operation, long argument) {
    register long r0 __asm__("r0") = operation, r1 __asm__("r1") = argument;
#if __ARM_ARCH_PROFILE == 'M'
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
#else
    __asm__ volatile("svc 0x123456" : "+r"(r0) : "r"(r1) : "memory");
#endif
}

static void write_character(char character) { call_host(SYS_WRITEC, (long)&character); }

/* By subtraction, since these processors have no division instruction and no runtime library is linked. */
static void write_decimal(unsigned long value) {
    volatile unsigned long quotient = 0;
    for (; value >= 10; value -= 10) quotient++;
    if (quotient) write_decimal(quotient);
    write_character('0' + value);
}

/* Supports only what check.h uses: %d and %ld, which have the same size here. */
int printf(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    for (; *format; format++) {
        if (*format != '%') {
            write_character(*format);
            continue;
        }
        format += format[1] == 'l' ? 2 : 1;
        long value = va_arg(arguments, long);
        if (value < 0) write_character('-');
        write_decimal(value < 0 ? -(unsigned long)value : value);
    }
    va_end(arguments);
    return 0;
}

void exit_emulator(int status) { call_host(SYS_EXIT, status ? RUN_TIME_ERROR : APPLICATION_EXIT); }

void run_main(void) { exit_emulator(main()); }

void handle_fault(void) {
    printf("unexpected exception\n");
    exit_emulator(1);
}
