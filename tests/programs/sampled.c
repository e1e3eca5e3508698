/* Runs the three functions of thirds.h under some kind of sampling, and prints what came of it.
 *
 * usage: sampled INSTRUCTIONS [HOW EVENT PERIOD [FILE]]
 *
 * HOW is one of these. Without it, the program only does the work.
 *   overflow, software   PAPI_overflow, on a counter or forced into software
 *   read                 the same, while both the handler and the program keep reading the set
 *   slow                 the same, with a handler that takes longer than the period
 *   threads              the same in each of three threads, after a fork that stops its copy
 *   profil               PAPI_sprofil
 *   sample, callers      PAPI_sample_init, without or with call chains
 *   precise              the same with PAPI_SAMPLE_MEMORY
 *   choke                the same, with a small buffer and a handler that falls asleep
 */
#include <pthread.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "thirds.h"

static const char *how = "none", *event, *file;
static long long work, period, elapsed;
static _Atomic long long parts[4], wrong, counted;
static PAPI_sample_summary_t summary = PAPI_SAMPLE_SUMMARY_INIT;
static __thread int set = PAPI_NULL;

static int is(const char *name) { return !strcmp(how, name); }

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_RAW, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void timed_work(void) {
    long long start = now();
    thirds(work);
    elapsed = now() - start;
}

static void on_overflow(int handle, void *address, long long vector, void *context) {
    static __thread long long latest;
    long long values[2];
    int index = -1, count = 1;
    parts[part_of(address)]++;
    PAPI_get_overflow_event_index(handle, vector, &index, &count);
    wrong += handle != set || index != 1 || !context;
    if (is("slow")) run_instructions(3 * period);
    if (is("read")) {
        wrong += PAPI_read(handle, values) != PAPI_OK || values[1] < latest;
        latest = values[1];
    }
}

static void *count(void *unused) {
    unsigned buckets[4][64] = {{0}};
    PAPI_sprofil_t ranges[4] = {
        {buckets[0], 4 * (__stop_sixty_code - __start_sixty_code), __start_sixty_code, 131072},
        {buckets[1], 4 * (__stop_thirty_code - __start_thirty_code), __start_thirty_code, 131072},
        {buckets[2], 4 * (__stop_ten_code - __start_ten_code), __start_ten_code, 131072},
        {buckets[3], 4, NULL, 2},
    };
    long long values[2];
    int code, state;
    MUST(PAPI_create_eventset(&set));
    MUST(PAPI_add_named_event(set, "perf::MAJOR-FAULTS"));
    MUST(PAPI_event_name_to_code(event, &code));
    MUST(PAPI_add_event(set, code));
    if (is("profil"))
        MUST(PAPI_sprofil(ranges, 4, set, code, period, PAPI_PROFIL_BUCKET_32));
    else
        MUST(PAPI_overflow(set, code, period, is("software") ? PAPI_OVERFLOW_FORCE_SW : 0, on_overflow));
    MUST(PAPI_start(set));
    MUST(PAPI_state(set, &state));
    wrong += state != (PAPI_RUNNING | PAPI_OVERFLOWING | (is("profil") ? PAPI_PROFILING : 0));
    if (is("threads") && fork() == 0) {
        PAPI_shutdown();
        _exit(0);
    }
    if (is("read")) {
        do MUST(PAPI_read(set, values));
        while (values[1] < work && (run_instructions(period / 100 * 2), 1));
    } else {
        timed_work();
    }
    MUST(PAPI_stop(set, values));
    counted += values[1];
    MUST(PAPIX_get_overflow_summary(set, &summary));
    for (int bucket = 0; bucket < 4 * 64; bucket++) parts[bucket / 64] += buckets[bucket / 64][bucket % 64];

    /* Without its threshold, the set is silent again. */
    MUST(PAPI_overflow(set, code, 0, 0, NULL));
    MUST(PAPI_start(set));
    run_instructions(2 * period);
    MUST(PAPI_stop(set, NULL));
    return unused;
}

static void on_sample(const PAPI_sample_t *sample, void *data) {
    static long long latest;
    int part = part_of(sample->address);
    if (is("choke") && !latest) usleep(100000);
    parts[part]++;
    counted += sample->period;
    wrong += data != parts;
    wrong += sample->thread != getpid() || sample->time < latest || sample->time > now();
    if (is("callers") && part < 3) {
        const char *caller = sample->depth ? sample->callers[0] : NULL;
        wrong += caller < (char *)thirds || caller > (char *)thirds + 256;
    }
    latest = sample->time;
}

static void sample(void) {
    PAPI_sample_options_t options = PAPI_SAMPLE_OPTIONS_INIT;
    PAPI_sampler_t *sampler;
    options.flags = is("callers") ? PAPI_SAMPLE_CALLERS : is("precise") ? PAPI_SAMPLE_MEMORY : 0;
    options.buffer_bytes = is("choke");
    options.period = period;
    options.file = file;
    options.handler = on_sample;
    options.data = parts;
    MUST(PAPI_sample_init(&sampler, event, &options));
    run_instructions(2 * period);
    MUST(PAPI_sample_start(sampler));
    timed_work();
    MUST(PAPI_sample_stop(sampler));
    run_instructions(2 * period);
    MUST(PAPI_sample_summary(sampler, &summary));
    MUST(PAPI_sample_destroy(sampler));
}

int main(int argc, char **argv) {
    work = atoll(argv[1]);
    if (argc > 4) {
        how = argv[2], event = argv[3], period = atoll(argv[4]), file = argv[5];
        MUST(PAPI_library_init(PAPI_VER_CURRENT));
    }
    if (is("none")) {
        timed_work();
    } else if (is("sample") || is("callers") || is("precise") || is("choke")) {
        sample();
    } else if (is("threads")) {
        pthread_t threads[3];
        MUST(PAPI_thread_init(pthread_self));
        for (int index = 0; index < 3; index++) pthread_create(threads + index, NULL, count, NULL);
        for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);
    } else {
        count(NULL);
    }
    printf("{\"parts\":[%lld,%lld,%lld,%lld],\"wrong\":%lld,\"counted\":%lld,\"elapsed\":%lld,"
           "\"source\":\"%s\",\"samples\":%lld,\"lost\":%lld,\"doubtful\":%lld,\"flaws\":%u}\n",
           parts[0], parts[1], parts[2], parts[3], wrong, counted, elapsed,
           PAPIX_source_name(summary.source), summary.samples, summary.lost, summary.doubtful, summary.flaws);
    return 0;
}
