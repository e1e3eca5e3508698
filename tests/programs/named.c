/* One region for each argument, which sleeps for NAP_MS milliseconds. */
#include <papi.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        if (PAPI_hl_region_begin(argv[i]) != PAPI_OK) return 1;
        usleep(1000 * atoi(getenv("NAP_MS")));
        if (PAPI_hl_region_end(argv[i]) != PAPI_OK) return 1;
    }
}
