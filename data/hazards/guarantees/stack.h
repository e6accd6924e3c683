/* Stack usage is measured, so that a verdict does not depend on the stack size limit. */
static char *stack_base;

/* Defined in other/stack.c. record_stack_depth returns its argument. */
extern char *lowest_frame;
long record_stack_depth(long value);

/* Checks the value of `call`, and that it used less than `limit` bytes of stack. */
#define CHECK_STACK(call, expected, limit)                      \
    do {                                                        \
        stack_base = lowest_frame = __builtin_frame_address(0); \
        CHECK(call, expected);                                  \
        CHECK(stack_base - lowest_frame < (limit), 1);          \
    } while (0)
