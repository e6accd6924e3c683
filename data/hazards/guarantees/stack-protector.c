/* Under -fstack-protector-strong an overflow aborts before the function returns, also after inlining. */
#include "../check.h"
#include "hardening.h"

static void fill_array(size_t size) {
    char buffer[16];
    fill_buffer(buffer, size);
}

static int read_header(size_t size) {
    struct {
        char bytes[16];
    } header;
    fill_buffer(header.bytes, size);
    return header.bytes[0];
}

/* It has no array of its own, so it needs a canary only if read_header is inlined. */
static void fill_in_callee(size_t size) { input[0] = one ? read_header(size) : read_header(1); }

int main(void) {
    void (*functions[])(size_t) = {fill_array, fill_in_callee};
    for (int index = 0; index < 2; index++) {
        CHECK(get_fatal_signal(functions[index], 16), 0);
        CHECK(get_fatal_signal(functions[index], 128), SIGABRT);
    }
    return failures;
}
