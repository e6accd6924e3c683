/* Functions and constants with equal contents keep different addresses, here and as other/ sees them. */
#include "check.h"

typedef int (*Function)(int);

int same(const void *, const void *);
Function second_from_outside(void);

#define BODY { return x > 2 ? x * x - 3 : x * 5 + one; }
int first(int x) BODY
int second(int x) BODY
static int third(int x) BODY
static int fourth(int x) BODY
static int only_called(int x) BODY

static const int left[] = {1, 2, 3}, right[] = {1, 2, 3};
static Function table[] = {first, second, third, fourth};

static int position(Function wanted) {
    for (int i = 0; i < 4; i++)
        if (table[i] == wanted) return i;
    return -1;
}

int main(void) {
    int positions = 0, total = 0;
    for (int i = 0; i < 4; i++) {
        positions = 10 * positions + position(table[3 - i * one]);
        total += table[i](i + one) - only_called(i);
    }
    CHECK(positions, 3210);
    CHECK(total, 12);
    CHECK(position(second_from_outside()), 1);
    CHECK((one ? third : first) == fourth, 0);
    CHECK(same(third, fourth) + same(first, second) + same(left, right), 0);
    return failures;
}
