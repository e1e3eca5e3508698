/* Runs a command, and writes its real time in nanoseconds to a file.
 * usage: elapsed FILE COMMAND... */
#include <sys/wait.h>
#include <unistd.h>

#include "timing.h"

int main(int argc, char **argv) {
    int status;
    if (argc < 3) return 2;
    long long began = now(CLOCK_MONOTONIC);
    if (vfork() == 0) execvp(argv[2], argv + 2), _exit(127);
    if (wait(&status) < 0) return 1;
    long long ns = now(CLOCK_MONOTONIC) - began;
    FILE *file = fopen(argv[1], "w");
    return !file || fprintf(file, "%lld\n", ns) < 0 || fclose(file) || status;
}
