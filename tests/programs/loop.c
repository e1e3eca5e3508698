/* A filter of known length that knows nothing of PAPI: it copies a line if there is one, and loops.
 * usage: loop INSTRUCTIONS [THREADS] */
#include <pthread.h>

#include "known.h"

static void *work(void *instructions) {
    run_instructions(atoll(instructions));
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[8];
    char line[80];
    int others = argc > 2 ? atoi(argv[2]) - 1 : 0;
    if (argc < 2 || others > 8) return 2;
    if (fgets(line, sizeof line, stdin) && (fputs(line, stdout) < 0 || fflush(stdout))) return 1;
    for (int i = 0; i < others; i++) pthread_create(&threads[i], NULL, work, argv[1]);
    work(argv[1]);
    for (int i = 0; i < others; i++) pthread_join(threads[i], NULL);
}
