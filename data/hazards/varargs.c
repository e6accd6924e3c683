/* Variable arguments: more than the registers hold, of mixed types, copied, passed on, and left unread. */
#include <stdarg.h>

#include "check.h"

struct Triple {
    long a, b, c;
};

static long fold(const char *kinds, va_list list) {
    long total = 0;
    for (; *kinds; kinds++) {
        total *= 3;
        if (*kinds == 'i') total += va_arg(list, int);
        if (*kinds == 'd') total += (long)(4 * va_arg(list, double));
        if (*kinds == 'p') total += *va_arg(list, int *);
        if (*kinds == 't') total += va_arg(list, struct Triple).c;
    }
    return total;
}

static long twice(int unused, const char *kinds, ...) {
    va_list list, copy;
    va_start(list, kinds);
    va_copy(copy, list);
    long total = fold(kinds, list) + fold("i", copy);
    va_end(copy);
    va_end(list);
    return total;
}

static int first(int value, ...) { return value; }

int main(void) {
    int cell = 9;
    struct Triple triple = {1, 2, 3};
    CHECK(twice(0, "idpt", one, 0.5, &cell, triple), 76);
    CHECK(twice(0, "iiiiiiii", 1, 0, 0, 0, 0, 0, one, (char)2), 2193);
    cell = 4;
    CHECK(twice(1, "ip", first(2 * one, 1.0, &cell), &cell), 12);
    return failures;
}
