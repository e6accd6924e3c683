int second(int);

int same(const void *a, const void *b) { return a == b; }
int (*second_from_outside(void))(int) { return second; }
