/* A pool of threads that work in rounds, and count each round. The rounds come in phases, in which
 * the threads do what those of real jobs do between two loops. The seed decides the phases.
 * usage: pool SEED THREADS ROUNDS reads|regions [HABIT]
 *
 * A reading's name is "INSTRUCTIONS STEPS HABIT": its loops' length, and how many loops it has. Regions
 * go to the high-level report. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "known.h"

enum habit { PLAIN, BARRIER, YIELD, NAP, MIGRATE, EXITS, ANY, HABITS };
static const char *const habit_names[] = {"plain", "barrier", "yield", "nap", "migrate", "exits", "any"};
enum { MOST_STEPS = 100, EXITS_IN_A_STEP = 8, MOST_THREADS = 64 };

struct phase { enum habit habit; int rounds, steps; long long length; };
struct step { enum habit habit; long long length; unsigned argument; };
struct result { char name[48]; long long truth; PAPIX_reading_t reading; };

static unsigned seed;
static int rounds, regions, cpus;
static enum habit only = HABITS;
static pthread_barrier_t barrier;

static struct phase next_phase(unsigned *state) {
    static const long long lengths[] = {2000, 20000, 200000, 2000000};
    if (only != HABITS) return (struct phase){only, 1, MOST_STEPS, 20000};
    struct phase phase = {.habit = rand_r(state) % HABITS};
    phase.length = lengths[rand_r(state) % 4];
    /* Some phases have few rounds of many steps, in which the library's own thread has work. */
    int is_long = rand_r(state) % 6 == 0 && phase.length <= 20000;
    phase.steps = is_long ? MOST_STEPS : 1 + rand_r(state) % 4;
    phase.rounds = is_long ? 3 : 5 + rand_r(state) % 20;
    return phase;
}

static void move_to(int cpu) {
    /* The last choice is all of them. */
    unsigned long mask = cpu == cpus ? -1ul : 1ul << cpu;
    sched_setaffinity(0, sizeof mask, (cpu_set_t *)&mask);
}

static void take_step(const struct step *step) {
    run_instructions(step->length);
    switch (step->habit) {
    case BARRIER: pthread_barrier_wait(&barrier); break;
    case YIELD: sched_yield(); break;
    case NAP: usleep(step->argument % 500); break;
    case MIGRATE: move_to(step->argument % (cpus + 1)); break;
    case EXITS: for (int i = 0; i < EXITS_IN_A_STEP; i++) cause_exit(); break;
    default: break;
    }
}

static void *work(void *number) {
    /* All threads have the same phases and habits, so that they meet at each barrier. */
    unsigned shared = seed, own = seed * MOST_THREADS + (long)number + 1;
    struct result *results = calloc(rounds, sizeof *results);
    struct phase phase = {0};
    int set = PAPI_NULL;
    long long value = 0;
    if (!regions) {
        MUST(PAPI_create_eventset(&set));
        MUST(PAPI_add_event(set, PAPI_TOT_INS));
        MUST(PAPI_start(set));
    }
    for (struct result *result = results; result < results + rounds; result++) {
        if (!phase.rounds) {
            phase = next_phase(&shared);
            pthread_barrier_wait(&barrier);
        }
        phase.rounds--;
        struct step steps[MOST_STEPS];
        for (int i = 0; i < phase.steps; i++) {
            steps[i].habit = phase.habit == ANY ? (enum habit)(rand_r(&shared) % ANY) : phase.habit;
            steps[i].length = phase.length / 2 + rand_r(&own) % (phase.length / 2) * 2;
            steps[i].argument = rand_r(&own);
            result->truth += steps[i].length;
        }
        snprintf(result->name, sizeof result->name, "%lld %d %s", result->truth, phase.steps,
                 habit_names[phase.habit]);

        MUST(regions ? PAPI_hl_region_begin(result->name) : PAPI_reset(set));
        for (int i = 0; i < phase.steps; i++) take_step(&steps[i]);
        MUST(regions ? PAPI_hl_region_end(result->name) : PAPI_read(set, &value));

        result->reading = (PAPIX_reading_t)PAPIX_READING_INIT;
        if (!regions) MUST(PAPIX_get_reading(set, 0, &result->reading));
    }
    return results;
}

int main(int argc, char **argv) {
    if (argc < 5) return 2;
    long threads = atoi(argv[2]);
    if (threads < 1 || threads > MOST_THREADS) return 2;
    seed = atoi(argv[1]), rounds = atoi(argv[3]), regions = !strcmp(argv[4], "regions");
    for (int habit = 0; argc > 5 && habit < HABITS; habit++)
        if (!strcmp(argv[5], habit_names[habit])) only = habit;
    cpus = sysconf(_SC_NPROCESSORS_ONLN);
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    MUST(PAPI_thread_init((unsigned long (*)(void))pthread_self));

    pthread_t pool[MOST_THREADS];
    pthread_barrier_init(&barrier, NULL, threads);
    for (long number = 0; number < threads; number++) pthread_create(&pool[number], NULL, work, (void *)number);
    for (long number = 0; number < threads; number++) {
        struct result *results;
        pthread_join(pool[number], (void **)&results);
        for (int round = 0; !regions && round < rounds; round++)
            print_reading(results[round].name, results[round].truth, &results[round].reading);
    }
}
