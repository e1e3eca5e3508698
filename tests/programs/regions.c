/* Regions of known size: nested, repeated, in a second thread and in a child. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "known.h"

#define UNIT 2000000

static void region(const char *name, long long instructions) {
    MUST(PAPI_hl_region_begin(name));
    run_instructions(instructions);
    MUST(PAPI_hl_region_end(name));
}

static void *worker(void *unused) {
    region("a \"quoted\"\\\nname", 4 * UNIT);
    return unused;
}

int main(void) {
    pthread_t thread;
    int status;
    MUST(PAPI_hl_region_begin("outer"));
    region("inner", UNIT);
    MUST(PAPI_hl_read("outer"));
    region("inner", 2 * UNIT);
    if (PAPI_hl_region_end("inner") != PAPI_EINVAL) return 2;
    MUST(PAPI_hl_region_end("outer"));

    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) {
        region("child", 5 * UNIT);
        return 0;
    }
    if (wait(&status) < 0 || status != 0) return 3;
    /* Exit inside a region: those that ended must still be written. */
    return MUST(PAPI_hl_region_begin("never ended"));
}
