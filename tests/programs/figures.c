/* Counts PAPI events around a shell command, or around a loop of known length.
 * usage: figures COMMAND|INSTRUCTIONS EVENT...
 * Prints each event's name and count, or why it was refused. */
#include "known.h"

enum { MOST = 16 };

int main(int argc, char **argv) {
    int set = PAPI_NULL, added = 0;
    const char *names[MOST];
    long long counts[MOST];
    if (argc < 2 || argc > 2 + MOST) return 2;
    if (argc > 2 && (PAPI_library_init(PAPI_VER_CURRENT) != PAPI_VER_CURRENT || PAPI_create_eventset(&set))) return 1;
    for (int i = 2; i < argc; i++) {
        int status = PAPI_add_named_event(set, argv[i]);
        if (status == PAPI_OK) names[added++] = argv[i];
        else printf("%s refused: %s: %s\n", argv[i], PAPI_strerror(status), PAPIX_last_error());
    }
    if (added && PAPI_start(set)) return PAPI_perror("PAPI_start"), 1;
    unsigned long instructions = strtoul(argv[1], NULL, 10);
    if (instructions) run_instructions(instructions);
    else if (system(argv[1])) return 1;
    if (added && PAPI_stop(set, counts)) return PAPI_perror("PAPI_stop"), 1;
    for (int i = 0; i < added; i++) printf("%s %lld\n", names[i], counts[i]);
    return 0;
}
