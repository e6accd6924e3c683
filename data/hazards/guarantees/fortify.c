/* _FORTIFY_SOURCE aborts an overflow, also where only optimization reveals the size of the buffer. */
#undef _FORTIFY_SOURCE
#define _FORTIFY_SOURCE 2
#include <stdlib.h>
#include <string.h>

#include "../check.h"
#include "hardening.h"

struct Message {
    char *text;
    size_t length;
} message;

static void copy_to_stack(size_t size) {
    char buffer[16];
    memcpy(buffer, input, size);
    use_buffer(buffer);
}

static void copy_through_field(size_t size) {
    message.text = malloc(16);
    message.length = size;
    memcpy(message.text, input, size);
}

static void clear_buffer(char *buffer, size_t size) { memset(buffer, 0, size); }

static void clear_through_call(size_t size) {
    static char buffer[16];
    clear_buffer(buffer, size);
    use_buffer(buffer);
}

int main(void) {
    void (*functions[])(size_t) = {copy_to_stack, copy_through_field, clear_through_call};
    for (int index = 0; index < 3; index++) {
        CHECK(get_fatal_signal(functions[index], 16), 0);
        CHECK(get_fatal_signal(functions[index], 17), SIGABRT);
    }
    return failures;
}
