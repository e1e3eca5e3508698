/* High-level regions of known length. Each region's name is the length of its loop.
 * usage: laps REGIONS LENGTH [strays | nested | threads | NEIGHBOUR] */
#define _GNU_SOURCE
#include <pthread.h>

#include "neighbour.h"

static long long regions, length;
static int strays;

static void *measure(void *stay) {
    for (long long region = 0; region < regions; region++) {
        char name[24];
        long long own = length + region % 7 * 2 * (length / 20);
        snprintf(name, sizeof name, "%lld", own);
        MUST(PAPI_hl_region_begin(name));
        if (strays) cause_exit();
        run_instructions(own);
        MUST(PAPI_hl_region_end(name));
        if (strays) cause_exit();
        run_instructions(length / 20 * 2);
    }
    if (stay) for (pthread_barrier_wait(stay);;) pause();
    return NULL;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    const char *mode = argc > 3 ? argv[3] : "none";
    regions = atoll(argv[1]), length = atoll(argv[2]);
    if (!strcmp(mode, "threads")) {
        /* One thread ends before the report, and one is still there. */
        pthread_t threads[2];
        pthread_barrier_t done;
        pthread_barrier_init(&done, NULL, 2);
        pthread_create(&threads[0], NULL, measure, NULL);
        pthread_create(&threads[1], NULL, measure, &done);
        pthread_join(threads[0], NULL);
        pthread_barrier_wait(&done);
        exit(0);
    }
    if (!strcmp(mode, "nested")) {
        char name[24];
        long long whole = regions * (length + length / 20 * 2);
        for (long long region = 0; region < regions; region++) whole += region % 7 * 2 * (length / 20);
        snprintf(name, sizeof name, "%lld", whole);
        MUST(PAPI_hl_region_begin(name));
        measure(NULL);
        return MUST(PAPI_hl_region_end(name));
    }
    strays = !strcmp(mode, "strays");
    if (strays && in_child()) for (;;) cause_exit(), run_instructions(50000);
    if (!strays) start_neighbour(mode, 1);
    measure(NULL);
}
