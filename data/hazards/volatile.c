/* Every volatile access happens, once and in order. Two views of one page make a dropped or merged access visible:
   the passes take them for different memory. A page without access shows a read whose value is not used. */
#include <signal.h>
#include <sys/mman.h>

#include "check.h"

enum { PAGE = 4096 };

void two_views(void);
extern volatile int front[], back[];
static volatile sig_atomic_t faults;

static void on_fault(int number) {
    faults++;
    mprotect((void *)front, PAGE, PROT_READ | PROT_WRITE);
}

static void touch(volatile int *cell) { (void)*cell; }

int main(void) {
    static struct sigaction action = {.sa_handler = on_fault};
    int sum = 0;
    two_views();
    for (int i = 1; i <= 4; i++) {
        front[0] = i;
        sum = 10 * sum + back[0];
    }
    CHECK(sum, 1234);

    front[1] = 5;
    back[1] += 2;
    front[1] *= 3;
    CHECK(back[1], 21);

    sigaction(SIGSEGV, &action, 0);
    for (int i = 0; i < 3; i++) {
        mprotect((void *)front, PAGE, PROT_NONE);
        if (i != one) touch(front);
    }
    CHECK(faults, 2);
    return failures;
}
