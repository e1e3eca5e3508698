/* Prints the median and the 99th percentile of PAPI_read, in nanoseconds, for a thread that
 * sleeps between its reads. */
#include <unistd.h>

#include "known.h"

enum { READS = 500 };

static int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int main(void) {
    int set = PAPI_NULL, took[READS];
    long long value;
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    MUST(PAPI_create_eventset(&set));
    MUST(PAPI_add_event(set, PAPI_TOT_INS));
    MUST(PAPI_start(set));
    for (int i = 0; i < READS; i++) {
        usleep(100 + i * 37 % 400);
        long long began = PAPI_get_real_nsec();
        MUST(PAPI_read(set, &value));
        took[i] = PAPI_get_real_nsec() - began;
    }
    qsort(took, READS, sizeof *took, ascending);
    printf("%d %d\n", took[READS / 2], took[READS * 99 / 100]);
}
