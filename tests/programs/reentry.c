/* An overflow handler makes the same calls that it keeps interrupting. */
#include <pthread.h>

#include "known.h"

enum { CALLS = 200 };
static volatile int calls;

static void ask(void) {
    void *pointer;
    char name[PAPI_MAX_STR_LEN];
    PAPI_thread_id();
    MUST(PAPI_get_thr_specific(PAPI_USR1_TLS, &pointer));
    MUST(PAPI_event_code_to_name(PAPI_TOT_INS, name));
}

static void on_overflow(int set, void *address, long long vector, void *context) {
    (void)set, (void)address, (void)vector, (void)context;
    ask();
    calls += calls < CALLS;
}

int main(void) {
    int set = PAPI_NULL, code;
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    MUST(PAPI_thread_init(pthread_self));
    MUST(PAPI_create_eventset(&set));
    MUST(PAPI_event_name_to_code("perf::TASK-CLOCK", &code));
    MUST(PAPI_add_event(set, code));
    MUST(PAPI_overflow(set, code, 1000000, 0, on_overflow));
    MUST(PAPI_start(set));
    while (calls < CALLS) ask();
    MUST(PAPI_stop(set, NULL));
    printf("%d calls\n", calls);
}
