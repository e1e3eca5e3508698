/* Marks regions, and ends in one of the ways that jobs do.
 * usage: mortal REGIONS ENDING
 *   return, _exit, finish (PAPIX_hl_finish, then _exit), pthread_exit, kill (SIGKILL a second later)
 *   nested   the regions are inside each other
 *   close    it closes all descriptors halfway, and checks that those that it opens then stay open
 *   orphan   a child does the work, and is not waited for; it marks no regions
 *   ignored  the same, with SIGCHLD ignored, so that the kernel reaps the child
 *   forever  two threads go on until it is killed, one in bursts and one inside a region. Each prints
 *            its name, how many regions it has ended, and the time, about every 10 ms */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include "neighbour.h"
#include "timing.h"

#define IS(name) !strcmp(argv[2], name)

static void mark(const char *name, long long count) {
    while (count-- > 0) MUST(PAPI_hl_region_begin(name)), MUST(PAPI_hl_region_end(name));
}

static void *go_on(void *name) {
    unsigned seed = 1;
    int in_bursts = !strcmp(name, "burst");
    if (!in_bursts) MUST(PAPI_hl_region_begin("never ended"));
    for (long long ended = 0;;) {
        int count = in_bursts ? 3000 : 3;
        mark(name, count);
        dprintf(1, "%s %lld %lld\n", (char *)name, ended += count, now(CLOCK_REALTIME));
        usleep(in_bursts ? rand_r(&seed) % 1500000 : 10000);
    }
    return NULL;
}

static void ignore(const PAPI_sample_t *sample, void *data) { (void)sample, (void)data; }

static int close_all_halfway(long long count) {
    PAPI_sample_options_t options = PAPI_SAMPLE_OPTIONS_INIT;
    PAPI_sampler_t *sampler;
    options.frequency = 100, options.handler = ignore;
    mark("step", count / 2);
    MUST(PAPI_sample_init(&sampler, "perf::TASK-CLOCK", &options));
    for (int number = 3; number < 64; number++) close(number);
    while (eventfd(0, EFD_NONBLOCK) < 63) {}
    PAPI_sample_destroy(sampler);
    mark("step", count / 2);
    MUST(PAPI_hl_stop());
    usleep(1200000); /* The collector ends. */
    char byte[8];
    for (int number = 3; number < 64; number++)
        if (fcntl(number, F_GETFD) < 0 || read(number, byte, 8) >= 0) return fprintf(stderr, "lost %d\n", number), 1;
    return 0;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    long long count = atoll(argv[1]);
    int ends[2];
    char done = 1;
    pthread_t other;
    if (IS("forever")) pthread_create(&other, NULL, go_on, "burst"), go_on("steady");
    if (IS("close")) return close_all_halfway(count);
    if (IS("ignored")) signal(SIGCHLD, SIG_IGN);
    if (IS("orphan") || IS("ignored")) {
        if (pipe(ends) || fork()) return read(ends[0], &done, 1) != 1 || (IS("ignored") && usleep(100000));
        while (now(CLOCK_THREAD_CPUTIME_ID) < count) run_instructions(1000000);
        return write(ends[1], &done, 1) != 1;
    }
    if (IS("nested")) {
        for (long long i = 0; i < count; i++) MUST(PAPI_hl_region_begin("step"));
        for (long long i = 0; i < count; i++) MUST(PAPI_hl_region_end("step"));
        return 0;
    }
    mark("step", count);
    if (IS("finish")) MUST(PAPIX_hl_finish());
    if (IS("finish") || IS("_exit")) _exit(0);
    if (IS("pthread_exit")) pthread_exit(NULL);
    if (IS("kill")) sleep(1), raise(SIGKILL);
}
