/* Counts more events than fit at once over twelve repeats of a loop, and prints the first and last.
 * usage: rotation EVENT... */
#include "known.h"

int main(int argc, char **argv) {
    enum { REPEATS = 12, LENGTH = 5000000 };
    PAPIX_rotation_t *rotation;
    PAPIX_reading_t reading = PAPIX_READING_INIT;
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    MUST(PAPIX_rotation_create(&rotation, (const char *const *)argv + 1, argc - 1));
    if (PAPIX_rotation_reading(rotation, 0, &reading) == PAPI_OK) return 2;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        MUST(PAPIX_rotation_begin(rotation));
        run_instructions(LENGTH);
        MUST(PAPIX_rotation_end(rotation));
    }
    for (int index = 0; index < argc - 1; index += argc - 2) {
        MUST(PAPIX_rotation_reading(rotation, index, &reading));
        print_reading(argv[index + 1], REPEATS * LENGTH, &reading);
    }
    return PAPIX_rotation_destroy(rotation);
}
