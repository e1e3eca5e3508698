/* Two threads that take turns. It prints their real time, after the first thread's count if EVENT is given.
 * usage: switching barrier | pipe ROUNDS [EVENT]
 * At the barrier they sleep, as OpenMP's do with a passive wait policy. */
#define _GNU_SOURCE
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "known.h"
#include "timing.h"

enum { WORK = 5000 };

static pthread_barrier_t barrier;
static int rounds, has_pipes, pipes[2][2];

static void *take_turns(void *second) {
    int to = pipes[!second][1], from = pipes[!!second][0];
    char ball = 0;
    for (int round = 0; round < rounds; round++) {
        if (!has_pipes) run_instructions(WORK), pthread_barrier_wait(&barrier);
        else if (write(to, &ball, 1) != 1 || read(from, &ball, 1) != 1) exit(1);
    }
    return NULL;
}

int main(int argc, char **argv) {
    int set = PAPI_NULL;
    long long value;
    pthread_t other;
    if (argc < 3 || pipe(pipes[0]) || pipe(pipes[1])) return 2;
    has_pipes = !strcmp(argv[1], "pipe"), rounds = atoi(argv[2]);
    pthread_barrier_init(&barrier, NULL, 2);
    if (argc > 3) {
        MUST(PAPI_library_init(PAPI_VER_CURRENT));
        MUST(PAPI_create_eventset(&set));
        MUST(PAPI_add_named_event(set, argv[3]));
        MUST(PAPI_start(set));
    }
    long long real = now(CLOCK_MONOTONIC);
    pthread_create(&other, NULL, take_turns, &barrier);
    take_turns(NULL);
    pthread_join(other, NULL);
    real = now(CLOCK_MONOTONIC) - real;
    if (argc > 3) MUST(PAPI_stop(set, &value)), print_event(argv[3], (long long)rounds * WORK, set, 0);
    print_reading("real", 0, &(PAPIX_reading_t){.value = real, .source = PAPIX_SOURCE_KERNEL});
}
