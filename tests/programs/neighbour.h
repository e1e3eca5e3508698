/* Other processes that compete for the CPU, each with another rate of user instructions. */
#ifndef NEIGHBOUR_H
#define NEIGHBOUR_H

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "known.h"

/* Returns true in a child that ends with its parent. */
static inline int in_child(void) {
    return fork() == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

static inline void bounce(int from, int to) {
    for (char ball = 0; write(to, &ball, 1) == 1 && read(from, &ball, 1) == 1;) {}
    _exit(0);
}

/* `kind` is none, spin, syscalls, sleep or pingpong. */
static inline void start_neighbour(const char *kind, unsigned seed) {
    int there[2], back[2];
    if (!strcmp(kind, "spin")) {
        if (in_child()) for (;;) run_instructions(1000000);
    } else if (!strcmp(kind, "syscalls")) {
        if (in_child()) for (;;) syscall(SYS_getppid);
    } else if (!strcmp(kind, "sleep")) {
        if (in_child()) for (;;) {
            usleep(300 + rand_r(&seed) % 3000);
            run_instructions(2000 + 2 * (rand_r(&seed) % 200000));
        }
    } else if (!strcmp(kind, "pingpong") && !pipe(there) && !pipe(back)) {
        char ball;
        if (in_child()) bounce(back[0], there[1]);
        if (in_child() && read(there[0], &ball, 1) == 1) bounce(there[0], back[1]);
    } else if (strcmp(kind, "none")) {
        fprintf(stderr, "no neighbour is called %s\n", kind);
        exit(2);
    }
}

#endif
