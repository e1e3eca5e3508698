/* Name look-ups from 16 threads at once, then rounds of init and shutdown.
 * After each stage it prints the open descriptors. usage: churn ROUNDS [SECONDS_BEFORE_THE_LAST] */
#include <dirent.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "known.h"

enum { THREADS = 16, NAMES = 4 };
static const char *names[NAMES] = {"perf::TASK-CLOCK", "PAPI_TOT_INS", "perf::CYCLES:u", "faults"};
static int codes[THREADS][NAMES];
static pthread_barrier_t together;

static void show_descriptors(void) {
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder)) count++;
    closedir(folder);
    printf("%d\n", count);
}

static void *look_up(void *own) {
    int *code = own, unknown;
    char name[PAPI_MAX_STR_LEN];
    pthread_barrier_wait(&together);
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < NAMES; i++) {
            MUST(PAPI_event_name_to_code(names[i], &code[i]));
            MUST(PAPI_event_code_to_name(code[i], name));
            if (strcmp(name, names[i])) exit(2);
            PAPI_query_event(code[i]);
        }
        if (PAPI_event_name_to_code("no such event", &unknown) != PAPI_ENOEVNT) exit(3);
    }
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    show_descriptors();
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    MUST(PAPI_thread_init(pthread_self));
    pthread_barrier_init(&together, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, look_up, codes[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) if (memcmp(codes[i], codes[0], sizeof codes[0])) return 4;
    PAPI_shutdown();
    show_descriptors();

    for (int round = argc > 1 ? atoi(argv[1]) : 0; round > 0; round--) {
        int set = PAPI_NULL;
        MUST(PAPI_library_init(PAPI_VER_CURRENT));
        MUST(PAPI_create_eventset(&set));
        PAPI_add_event(set, PAPI_TOT_INS);
        PAPI_add_named_event(set, names[0]);
        /* Shutdown has to clean up a set that is still running. */
        if (PAPI_num_events(set) > 0) MUST(PAPI_start(set));
        PAPI_get_virt_nsec();
        PAPI_shutdown();
    }
    if (argc > 2) sleep(atoi(argv[2]));
    show_descriptors();
    return 0;
}
