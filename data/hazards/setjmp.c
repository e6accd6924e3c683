/* A function that returns twice: it must not be inlined or tail-called, and volatile locals must survive. */
#include <setjmp.h>

#include "check.h"

static jmp_buf *handler;
static int depth;

static int descend(int levels, int code) {
    depth++;
    if (levels == 0) longjmp(*handler, code);
    return descend(levels - 1, code) + 1;
}

static int guarded(int levels) {
    jmp_buf here, *const outer = handler;
    volatile int progress = 1;
    const int unchanged = 7 * levels;
    handler = &here;
    if (setjmp(here) == 0) {
        progress = 2;
        if (levels > 1) progress += guarded(levels - 1);
        descend(levels, 0);
        progress = -1;
    }
    handler = outer;
    return progress + unchanged;
}

int main(void) {
    static jmp_buf top;
    volatile int rounds = 0;
    handler = &top;
    switch (setjmp(top)) {
    case 0:
    case 4:
        rounds += guarded(3 * one);
        descend(2, rounds < 100 ? 4 : 9);
    case 9:
        break;
    default:
        rounds = -1;
    }
    CHECK(rounds, 144);
    CHECK(depth, 36);
    return failures;
}
