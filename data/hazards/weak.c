/* Weak symbols: other/weak.c replaces some, so nothing may be concluded from the bodies and values here. */
#include "check.h"

#define WEAK __attribute__((weak))

extern int calls;
int use_defaults(void);

WEAK int limit = 1;
WEAK int replaced(int x) { return 3 * x + 1; }
WEAK int kept(int x) { return 3 * x + 1; }
WEAK int only_used_elsewhere(void) { return 50; }
WEAK void notify(int *cell) {}
WEAK int absent(void);

static int fallback(int x) { return 3 * x + 1; }
int aliased(int) __attribute__((weak, alias("fallback")));

int main(void) {
    int cell = 1, total = 0;
    for (int i = 0; i < limit; i++) {
        notify(&cell);
        total += replaced(2) + cell;
    }
    replaced(0);
    CHECK(total, 20);
    CHECK(calls, 4);
    CHECK(kept(one) + fallback(2), 11);
    CHECK(aliased(2), 200);
    CHECK(absent ? absent() : -1, -1);
    CHECK(use_defaults(), 57);
    return failures;
}
