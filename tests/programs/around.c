/* Counts some events while a shell command runs.
 * usage: around COMMAND EVENT... */
#include "known.h"

int main(int argc, char **argv) {
    int set = PAPI_NULL;
    long long values[64];
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    MUST(PAPI_create_eventset(&set));
    for (int i = 2; i < argc; i++) MUST(PAPI_add_named_event(set, argv[i]));
    MUST(PAPI_start(set));
    if (system(argv[1])) return 2;
    MUST(PAPI_stop(set, values));
    for (int i = 2; i < argc; i++) print_event(argv[i], 0, set, i - 2);
}
