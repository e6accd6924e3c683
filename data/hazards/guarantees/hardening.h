/* Defined in other/hardening.c. */
#include <signal.h>
#include <stddef.h>

/* Calls function(size) in a child process. Returns the signal that terminated it, or 0. */
int get_fatal_signal(void (*function)(size_t), size_t size);
void fill_buffer(char *buffer, size_t size), use_buffer(void *buffer);
extern char input[256];
