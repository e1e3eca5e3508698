/* What PAPI's calls cost, for any libpapi. Prints the name, the median and the 99th percentile
 * in nanoseconds, which in the arm64 lab are instructions. The timer's own cost is taken off.
 * usage: cost EVENT EVENT */
#include <papi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    long long difference = *(const long long *)a - *(const long long *)b;
    return (difference > 0) - (difference < 0);
}

static long long samples[1000], timer;

/* Each sample times `batch` calls, since the lab's clock ticks every 16 ns. */
#define COST(name, rounds, batch, call) do { \
    for (int round = 0; round < (rounds); round++) { \
        long long start = now(); \
        _Pragma("GCC unroll 16") for (int i = 0; i < (batch); i++) { call; } \
        samples[round] = (now() - start - timer) / (batch); \
    } \
    qsort(samples, rounds, sizeof *samples, ascending); \
    if (name) printf("%s\t%lld\t%lld\n", name ? name : "", samples[(rounds) / 2], samples[(rounds) * 99 / 100]); \
} while (0)

int main(int argc, char **argv) {
    int set = PAPI_NULL, status = 0;
    long long values[2];
    struct timespec time;
    COST((char *)NULL, 1000, 1, );
    timer = samples[500];

    COST("PAPI_library_init", 1, 1, status = PAPI_library_init(PAPI_VER_CURRENT));
    if (argc != 3 || status != PAPI_VER_CURRENT) return 1;
    COST("floor: clock_gettime", 200, 16, clock_gettime(CLOCK_MONOTONIC, &time));
    COST("PAPI_get_real_nsec", 200, 16, PAPI_get_real_nsec());
    COST("floor: thread clock", 200, 16, clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time));
    COST("PAPI_get_virt_nsec", 200, 16, PAPI_get_virt_nsec());

    PAPI_create_eventset(&set);
    if (PAPI_add_named_event(set, argv[1]) != PAPI_OK || PAPI_add_named_event(set, argv[2]) != PAPI_OK) return 0;
    status = PAPI_OK;
    COST("PAPI_start + PAPI_stop", 200, 1, (status |= PAPI_start(set), status |= PAPI_stop(set, values)));
    status |= PAPI_start(set);
    COST("PAPI_read, 2 events", 100, 16, status |= PAPI_read(set, values));
    status |= PAPI_stop(set, values);
    return status != PAPI_OK;
}
