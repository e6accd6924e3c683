/* Threads and atomics. The counter's page is read-only, so an update stops between its read and its write. The other
   thread then adds 100, which only an atomic update keeps. This needs neither a second core nor luck. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>

#include "check.h"

enum { PAGE = 4096, ROUNDS = 2 };

static long *counter;
static int turn, message;
static _Thread_local int own = 5;

static void wait_for(int wanted) {
    while (__atomic_load_n(&turn, __ATOMIC_ACQUIRE) != wanted) sched_yield();
}

static void on_fault(int number) {
    mprotect(counter, PAGE, PROT_READ | PROT_WRITE);
    wait_for(__atomic_add_fetch(&turn, 1, __ATOMIC_ACQ_REL) + 1);
}

static void *interfere(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        wait_for(2 * round + 1);
        __atomic_fetch_add(counter, 100, __ATOMIC_RELAXED);
        message += ++own;
        __atomic_store_n(&turn, 2 * round + 2, __ATOMIC_RELEASE);
    }
    return unused;
}

int main(void) {
    static struct sigaction action = {.sa_handler = on_fault};
    pthread_t thread;
    counter = mmap(0, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &action, 0);
    pthread_create(&thread, 0, interfere, 0);

    CHECK(__atomic_fetch_add(counter, one, __ATOMIC_SEQ_CST), 100);
    wait_for(2);
    CHECK(message, 6);

    long seen = 101;
    mprotect(counter, PAGE, PROT_READ);
    while (!__atomic_compare_exchange_n(counter, &seen, 2 * seen, 1, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) continue;
    pthread_join(thread, 0);
    CHECK(*counter, 402);
    CHECK(message + own, 18);
    return failures;
}
