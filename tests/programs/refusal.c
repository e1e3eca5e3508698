/* Prints why an event can be neither queried nor added. Fails if it can, or if a timer stands.
 * usage: refusal EVENT */
#include "known.h"

int main(int argc, char **argv) {
    int set = PAPI_NULL;
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    MUST(PAPI_create_eventset(&set));
    if (argc != 2 || PAPI_query_named_event(argv[1]) == PAPI_OK) return 2;
    printf("query: %s\n", PAPIX_last_error());
    if (PAPI_add_named_event(set, argv[1]) == PAPI_OK || PAPI_num_events(set) != 0) return 3;
    printf("add: %s\n", PAPIX_last_error());

    long long real = PAPI_get_real_nsec(), virt = PAPI_get_virt_nsec();
    run_instructions(100000000);
    return PAPI_get_real_nsec() > real && PAPI_get_virt_nsec() > virt ? 0 : 4;
}
