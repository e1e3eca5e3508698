/* Three functions for the amd64 lab, which run for 20 ms at a time and have different IPCs.
 *
 * usage: rates ROUNDS [cpu]
 *
 * It prints the real time in nanoseconds, or with `cpu` the time that the kernel gave its thread.
 *
 * Each loop has 8 instructions. In the lab most take 1 ns, a multiplication 2 and a division 10. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define PHASE(name, caller, ns, body)                                                             \
    __attribute__((noipa)) void name(void) {                                                      \
        long turns = 20000000 / (ns);                                                             \
        __asm__ volatile("1:" body "dec %0; jnz 1b" : "+c"(turns) : "S"(3L) : "rax", "rdx", "cc"); \
    }                                                                                             \
    __attribute__((noipa)) void caller(void) {                                                    \
        volatile char frame[200];                                                                 \
        frame[0] = 0;                                                                             \
        name();                                                                                   \
        frame[1] = frame[0];                                                                      \
    }

PHASE(adds, first, 8, ".rept 6; add %1, %%rax; .endr;")
PHASE(multiplies, second, 14, ".rept 6; imul %1, %%rax; .endr;")
PHASE(divides, third, 26, ".rept 2; xor %%edx, %%edx; mov %0, %%rax; div %1; .endr;")

static long long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv) {
    clockid_t clock = argc > 2 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC_RAW;
    long long start = now(clock);
    for (int rounds = argc > 1 ? atoi(argv[1]) : 1; rounds > 0; rounds--) first(), second(), third();
    printf("%lld\n", now(clock) - start);
}
