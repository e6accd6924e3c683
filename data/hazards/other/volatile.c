#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

/* The largest page of any target. */
enum { PAGE = 65536 };

_Alignas(PAGE) volatile int front[PAGE / sizeof(int)], back[PAGE / sizeof(int)];

void two_views(void) {
    int memory = memfd_create("views", 0);
    ftruncate(memory, PAGE);
    mmap((void *)front, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory, 0);
    mmap((void *)back, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory, 0);
}
