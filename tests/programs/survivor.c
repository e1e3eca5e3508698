/* Reads every few milliseconds until SIGUSR1, whether or not the reads succeed, and prints the
 * reading. Then it counts one more region. Fails if a total ever falls. */
#include <signal.h>

#include "known.h"

static volatile sig_atomic_t signalled;
static void on_signal(int signal) { signalled = signal; }

int main(void) {
    enum { PIECE = 5000000 };
    int set = PAPI_NULL, status = PAPI_OK;
    long long value, latest = 0, done = 0;
    signal(SIGUSR1, on_signal);
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    MUST(PAPI_create_eventset(&set));
    MUST(PAPI_add_event(set, PAPI_TOT_INS));
    MUST(PAPI_start(set));
    fputs("started\n", stderr);
    for (int failures = 0; !signalled || status != PAPI_OK; done += PIECE) {
        run_instructions(PIECE);
        if ((status = PAPI_read(set, &value)) != PAPI_OK && ++failures < 500) continue;
        MUST(status);
        if (value < latest) return fprintf(stderr, "the total fell from %lld to %lld\n", latest, value), 1;
        latest = value;
    }
    print_event("during", done, set, 0);

    MUST(PAPI_reset(set));
    run_instructions(10 * PIECE);
    MUST(PAPI_stop(set, &value));
    print_event("after", 10 * PIECE, set, 0);
}
