#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

char input[256];

void fill_buffer(char *buffer, size_t size) {
    for (volatile size_t index = 0; index < size; index++) buffer[index] = 'x';
}

void use_buffer(void *buffer) {}

int get_fatal_signal(void (*function)(size_t), size_t size) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        /* The C library's message about the overflow is not part of the result. */
        close(STDERR_FILENO);
        function(size);
        _exit(0);
    }
    if (child < 0 || waitpid(child, &status, 0) != child) exit(2);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}
