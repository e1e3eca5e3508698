/* For the amd64 lab: prints the ticks of the time-stamp counter for a `cpuid` that no interrupt disturbs. */
#include <cpuid.h>
#include <stdio.h>
#include <x86intrin.h>

int main(void) {
    unsigned long long least = -1;
    for (int i = 0; i < 100; i++) {
        unsigned a, b, c, d;
        unsigned long long start = __rdtsc();
        __cpuid_count(0, 0, a, b, c, d);
        unsigned long long ticks = __rdtsc() - start;
        if (ticks < least) least = ticks;
    }
    printf("%llu\n", least);
}
