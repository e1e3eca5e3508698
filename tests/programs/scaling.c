/* How costs grow.
 * usage: scaling threads N EVENT   each thread's CPU time for a read, while N threads read
 *        scaling regions N         the time and the peak memory of N regions, in ns and bytes */
#define _GNU_SOURCE
#include <pthread.h>
#include <string.h>

#include "known.h"
#include "timing.h"

static pthread_barrier_t together;
static const char *event;
static long long reads;

static void *read_often(void *cost) {
    int set = PAPI_NULL;
    long long value;
    MUST(PAPI_create_eventset(&set));
    MUST(PAPI_add_named_event(set, event));
    MUST(PAPI_start(set));
    pthread_barrier_wait(&together);
    long long start = now(CLOCK_THREAD_CPUTIME_ID);
    for (int read = 0; read < reads; read++) MUST(PAPI_read(set, &value));
    *(long long *)cost = (now(CLOCK_THREAD_CPUTIME_ID) - start) / reads;
    pthread_barrier_wait(&together);
    return NULL;
}

/* Not getrusage: its peak includes that of the parent, from before exec. */
static long long peak_bytes(void) {
    char line[256];
    long long kib = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %lld", &kib);
    if (kib < 0) exit(1);
    fclose(status);
    return kib * 1024;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    int count = atoi(argv[2]);
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    if (!strcmp(argv[1], "regions")) {
        long long start = now(CLOCK_THREAD_CPUTIME_ID);
        while (count--) MUST(PAPI_hl_region_begin("r")), MUST(PAPI_hl_region_end("r"));
        long long took = now(CLOCK_THREAD_CPUTIME_ID) - start;
        return printf("%lld %lld\n", took, peak_bytes()) < 0;
    }
    pthread_t threads[count];
    long long costs[count];
    event = argv[3], reads = getenv("VPAPI_BROKER") && strcmp(getenv("VPAPI_BROKER"), "none") ? 200 : 5000;
    MUST(PAPI_thread_init((unsigned long (*)(void))pthread_self));
    pthread_barrier_init(&together, NULL, count);
    for (int k = 0; k < count; k++) pthread_create(&threads[k], NULL, read_often, &costs[k]);
    for (int k = 0; k < count; k++) pthread_join(threads[k], NULL);
    qsort(costs, count, sizeof *costs, ascending);
    printf("%lld\n", costs[count / 2]);
}
