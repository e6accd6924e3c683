/* Inline assembly: tied operands, a memory clobber, side effects, and a variable that only assembly refers to. */
#include "check.h"

#if defined(__x86_64__)
#define ADD "add %2, %0"
#define STORE "mov %1, (%0)"
#define LOAD_HIDDEN "mov hidden(%%rip), %0"
#elif defined(__aarch64__)
#define ADD "add %0, %1, %2"
#define STORE "str %1, [%0]"
#define LOAD_HIDDEN "adrp %0, hidden\n ldr %0, [%0, :lo12:hidden]"
#elif defined(__riscv) && __riscv_xlen == 64
#define ADD "add %0, %1, %2"
#define STORE "sd %1, 0(%0)"
#define LOAD_HIDDEN "ld %0, hidden"
#else
#error "this program has no assembly for the target"
#endif

__attribute__((used)) static long hidden = 40;

static long add(long a, long b) {
    long sum;
    __asm__(ADD : "=r"(sum) : "0"(a), "r"(b));
    return sum;
}

static void store(long *cell, long value) { __asm__ volatile(STORE : : "r"(cell), "r"(value) : "memory"); }

static long load_hidden(void) {
    long value;
    __asm__ volatile(LOAD_HIDDEN : "=r"(value) : : "memory");
    return value;
}

int main(void) {
    long cells[4] = {1, 1, 1, 1}, total = 0;
    for (int i = 0; i < 4; i++) {
        long before = cells[i];
        if (i & one)
            store(&cells[i], add(i, 10));
        else
            store(&cells[i], add(20, i));
        total = 100 * total + cells[i] - before;
    }
    CHECK(total, 19102112);

    total = load_hidden();
    for (int i = 0; i < 3; i++) {
        hidden = i;
        total += load_hidden();
    }
    CHECK(total, 43);
    return failures;
}
