/* Counts instructions, or CPU time where nothing can count those.
 *
 *     cc count.c $(pkg-config --cflags --libs vpapi) -o count && ./count
 */
#include <papi_virt.h>
#include <stdio.h>

static int fail(void) {
    fprintf(stderr, "%s\n", PAPIX_last_error());
    return 1;
}

int main(void) {
    const char *event = "PAPI_TOT_INS";
    int set = PAPI_NULL;
    long long value;
    PAPIX_reading_t reading = PAPIX_READING_INIT;

    if (PAPI_library_init(PAPI_VER_CURRENT) < 0 || PAPI_create_eventset(&set) < 0) return fail();
    if (PAPI_add_named_event(set, event) < 0) {
        fprintf(stderr, "%s\n", PAPIX_last_error());
        if (PAPI_add_named_event(set, event = "perf::TASK-CLOCK") < 0) return fail();
    }
    if (PAPI_start(set) < 0) return fail();
    for (volatile int i = 0; i < 1000000; i++) continue;
    if (PAPI_stop(set, &value) < 0 || PAPIX_get_reading(set, 0, &reading) < 0) return fail();

    printf("%s: %lld from the %s\n", event, value, PAPIX_source_name(reading.source));
}
