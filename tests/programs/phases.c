/* Counts one thread while it switches too often for records of that, and then in three seconds of
 * naps. At the end it switches often again, and its process must end though the set still runs. */
#define _GNU_SOURCE
#include <pthread.h>
#include <unistd.h>

#include "known.h"

enum { ROUNDS = 3000, ROUND = 5000, NAPS = 100, BETWEEN_NAPS = 1000000 };

static pthread_barrier_t barrier;

static void *take_turns(void *unused) {
    for (int i = 0; i < ROUNDS; i++) run_instructions(ROUND), pthread_barrier_wait(&barrier);
    return unused;
}

static void switch_often(void) {
    pthread_t other;
    pthread_create(&other, NULL, take_turns, NULL);
    take_turns(NULL);
    pthread_join(other, NULL);
}

int main(void) {
    int set = PAPI_NULL;
    long long value;
    pthread_barrier_init(&barrier, NULL, 2);
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    MUST(PAPI_create_eventset(&set));
    MUST(PAPI_add_event(set, PAPI_TOT_INS));
    MUST(PAPI_start(set));
    switch_often();
    for (int second = 0; second < 3; second++) {
        MUST(PAPI_reset(set));
        for (int i = 0; i < NAPS; i++) run_instructions(BETWEEN_NAPS), usleep(9000);
        MUST(PAPI_read(set, &value));
        print_event("naps", (long long)NAPS * BETWEEN_NAPS, set, 0);
    }
    switch_often();
    pthread_exit(NULL);
}
