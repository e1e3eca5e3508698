/* Prints the virtual, stolen and real time of a loop, in the arm64 lab one nanosecond for each
 * of its instructions. Fails if the virtual clock ever runs backwards.
 * usage: virtual_time INSTRUCTIONS CALLS [NEIGHBOUR] */
#define _GNU_SOURCE
#include "neighbour.h"

static void print_change(const char *name, long long truth, PAPIX_reading_t before, PAPIX_reading_t after) {
    after.value -= before.value, after.low -= before.high, after.high -= before.low;
    print_reading(name, truth, &after);
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    long long length = atoll(argv[1]), calls = atoll(argv[2]);
    PAPIX_reading_t virt[2] = {PAPIX_READING_INIT, PAPIX_READING_INIT}, steal[2] = {virt[0], virt[0]};
    start_neighbour(argc > 3 ? argv[3] : "none", 1);
    MUST(PAPI_library_init(PAPI_VER_CURRENT));

    MUST(PAPIX_get_steal(&steal[0]));
    MUST(PAPIX_get_virt(&virt[0]));
    long long real = PAPI_get_real_nsec(), first = PAPI_get_virt_nsec(), latest = first;
    for (long long call = 0; call < calls; call++) {
        run_instructions(length / calls);
        long long now = PAPI_get_virt_nsec();
        if (now < latest) return fprintf(stderr, "virtual time fell from %lld to %lld\n", latest, now), 1;
        latest = now;
    }
    real = PAPI_get_real_nsec() - real;
    MUST(PAPIX_get_virt(&virt[1]));
    MUST(PAPIX_get_steal(&steal[1]));

    virt[0].value = first, virt[1].value = latest;
    print_change("virtual", length, virt[0], virt[1]);
    print_change("stolen", real - length, steal[0], steal[1]);
    print_reading("real", length, &(PAPIX_reading_t){.value = real, .source = PAPIX_SOURCE_KERNEL});
}
