/* The buffer of an error path stays out of the frames of its callers, whether they are recursive or not. */
#include "../check.h"
#include "stack.h"

enum { DEPTH = 200, FRAME_LIMIT = 512, BUFFER_SIZE = 16384 };

int format_message(char *buffer, int size, int code), send_message(char *buffer);

#define DEFINE_REPORTER(name)                        \
    static int name(int code) {                      \
        char buffer[BUFFER_SIZE];                    \
        format_message(buffer, sizeof buffer, code); \
        return send_message(buffer);                 \
    }
DEFINE_REPORTER(report_syntax_error)
DEFINE_REPORTER(report_input_error)

int visit_node(int depth);
int (*volatile visit_child)(int) = visit_node;

/* With two call sites in a minsize function, clang does not inline a reporter at either level. */
__attribute__((minsize)) int visit_node(int depth) {
    if (depth == -1) return report_syntax_error(depth) + 1;
    if (depth == -2) return report_syntax_error(one) + 2;
    return record_stack_depth(depth) ? visit_child(depth - 1) + 1 : 0;
}

__attribute__((minsize, noinline)) int read_input(int status) {
    if (status == -1) return report_input_error(status) + 3;
    if (status == -2) return report_input_error(one) + 4;
    return record_stack_depth(status) + 1;
}

int main(void) {
    CHECK_STACK(visit_child(DEPTH), DEPTH, DEPTH * FRAME_LIMIT);
    CHECK_STACK(read_input(one), 2, BUFFER_SIZE / 2);
    CHECK(visit_child(-2), 3);
    CHECK(read_input(-2 * one), 5);
    return failures;
}
