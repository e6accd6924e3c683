/* Calls in tail position run in constant stack space: direct, mutual, and through a table of pointers. */
#include "../check.h"
#include "stack.h"

enum { STEP_COUNT = 10000, STACK_LIMIT = 4096 };

long skip_blanks(long remaining, long line) {
    switch (record_stack_depth(remaining) % 4) {
    case 1:
    case 2: return skip_blanks(remaining - 1, line);
    case 3: return skip_blanks(remaining - 1, line + 1);
    default: return remaining ? skip_blanks(remaining - 1, line) : line;
    }
}

/* clang introduces an accumulator. */
long sum_up_to(long limit) { return record_stack_depth(limit) ? limit + sum_up_to(limit - 1) : 0; }

__attribute__((noinline)) long is_odd(long value);
__attribute__((noinline)) long is_even(long value) { return record_stack_depth(value) ? is_odd(value - 1) : 1; }
long is_odd(long value) { return record_stack_depth(value) ? is_even(value - 1) : 0; }

typedef long Operation(long remaining, long accumulator);
extern Operation *operations[3];

static long dispatch_next(long remaining, long accumulator) {
    return operations[record_stack_depth(remaining) ? 1 + remaining % 2 : 0](remaining - 1, accumulator);
}
static long halt_program(long remaining, long accumulator) { return accumulator; }
static long add_three(long remaining, long accumulator) { return dispatch_next(remaining, accumulator + 3); }
static long subtract_one(long remaining, long accumulator) { return dispatch_next(remaining, accumulator - 1); }
Operation *operations[3] = {halt_program, add_three, subtract_one};

int main(void) {
    CHECK_STACK(skip_blanks(STEP_COUNT * one, 0), STEP_COUNT / 4, STACK_LIMIT);
    CHECK_STACK(sum_up_to(STEP_COUNT * one), STEP_COUNT * (STEP_COUNT + 1) / 2, STACK_LIMIT);
    CHECK_STACK(is_even(STEP_COUNT * one), 1, STACK_LIMIT);
    CHECK_STACK(dispatch_next(STEP_COUNT * one, 0), STEP_COUNT, STACK_LIMIT);
    return failures;
}
