/* Each hazard program prints what it computes, and ends with status 1 if a value is not the one that C requires. */
#ifdef __cplusplus
extern "C"
#endif
int printf(const char *, ...);

static int failures;

static void check(int line, long found, long expected) {
    printf("line %d: %ld\n", line, found);
    failures |= found != expected;
}

#define CHECK(found, expected) check(__LINE__, (long)(found), (long)(expected))

/* A number that no pass can know. */
static volatile int one = 1;
