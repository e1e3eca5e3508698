/* An ordinary PAPI program: it counts a loop of known length, and times it. */
#include "known.h"

enum { LENGTH = 200000000 };

int main(void) {
    int set = PAPI_NULL;
    long long instructions;
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    MUST(PAPI_create_eventset(&set));
    int counting = PAPI_add_event(set, PAPI_TOT_INS) == PAPI_OK;
    if (!counting) fprintf(stderr, "%s\n", PAPIX_last_error());

    /* The PAPIX calls are optional. They tell what PAPI has no words for. */
    PAPIX_reading_t before = PAPIX_READING_INIT, stolen = PAPIX_READING_INIT;
    if (counting) MUST(PAPI_start(set));
    int steal_known = PAPIX_get_steal(&before) == PAPI_OK;
    long long virt = PAPI_get_virt_nsec(), real = PAPI_get_real_nsec();
    if (counting) MUST(PAPI_reset(set));

    run_instructions(LENGTH);

    if (counting) MUST(PAPI_stop(set, &instructions));
    real = PAPI_get_real_nsec() - real, virt = PAPI_get_virt_nsec() - virt;
    steal_known &= PAPIX_get_steal(&stolen) == PAPI_OK;

    if (counting) print_event("instructions", LENGTH, set, 0);
    print_reading("real", 0, &(PAPIX_reading_t){.value = real});
    print_reading("virtual", 0, &(PAPIX_reading_t){.value = virt});
    stolen.value -= before.value;
    if (steal_known) print_reading("stolen", 0, &stolen);
}
