/* Bounds checks that trap on __builtin_object_size or its dynamic form, and call no __*_chk function. */
#include <stdlib.h>

#include "../check.h"
#include "hardening.h"

#define DEFINE_CHECKED_FILL(name, get_size)                                              \
    static inline __attribute__((always_inline)) void name(char *buffer, size_t size) { \
        if (size > get_size(buffer, 0)) __builtin_trap();                                \
        fill_buffer(buffer, size);                                                       \
    }
DEFINE_CHECKED_FILL(fill_constant_size, __builtin_object_size)
DEFINE_CHECKED_FILL(fill_dynamic_size, __builtin_dynamic_object_size)

struct Message {
    char *text;
    size_t length;
} message;

static void fill_through_field(size_t size) {
    message.text = malloc(16);
    message.length = size;
    fill_constant_size(message.text, size);
}

static void fill_variable_allocation(size_t size) {
    message.text = malloc(16 * one);
    message.length = size;
    fill_dynamic_size(message.text, size);
}

static void fill_suffix(char *buffer, size_t size) { fill_constant_size(buffer + 8, size); }

static void fill_through_call(size_t size) {
    static char buffer[24];
    fill_suffix(buffer, size);
}

int main(void) {
    void (*functions[])(size_t) = {fill_through_field, fill_variable_allocation, fill_through_call};
    for (int index = 0; index < 3; index++) {
        CHECK(get_fatal_signal(functions[index], 16), 0);
        int signal_number = get_fatal_signal(functions[index], 17);
        /* Which of the two a trap raises depends on the architecture. */
        CHECK(signal_number == SIGILL || signal_number == SIGTRAP, 1);
    }
    return failures;
}
