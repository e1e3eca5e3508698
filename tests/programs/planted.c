/* A job that a test can slow down in several ways, with the same command line each time.
 * usage: planted compute|memory|disk|lock|clock|flops|naps|orphans AMOUNT */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "known.h"
#include "timing.h"

static long long amount;

/* Fills 64 MiB, `amount` times. */
static void fill_memory(void) {
    enum { BYTES = 64 << 20 };
    for (long long i = 0; i < amount; i++) {
        char *array = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (array == MAP_FAILED) exit(1);
        for (size_t at = 0; at < BYTES; at += 4096) array[at] = 1;
        munmap(array, BYTES);
    }
}

static void write_disk(void) {
    static _Alignas(4096) char block[4096];
    int disk = open("/dev/vda", O_WRONLY | O_DIRECT);
    for (long long i = 0; i < amount; i++) {
        run_instructions(1000000);
        if (write(disk, block, sizeof block) != sizeof block) exit(1);
    }
}

/* Each round waits 5 ms, as for a reply. With ONE_LOCK set, the threads do that under one lock. */
static void *take_lock(void *own) {
    static pthread_mutex_t shared = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_t *lock = getenv("ONE_LOCK") ? &shared : own;
    for (long long i = 0; i < amount; i++) {
        run_instructions(100000);
        pthread_mutex_lock(lock);
        usleep(5000);
        pthread_mutex_unlock(lock);
    }
    return NULL;
}

static void contend(void) {
    static pthread_mutex_t locks[4];
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, take_lock, &locks[i]);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

/* The kernel divides CPU time into user and system time by sampling at each tick. Rounds of
 * uneven length cannot fall into step with that. */
static void read_clock(void) {
    struct timespec time;
    for (long long i = 0; i < amount; i++) {
        run_instructions(2 + 2 * (rand() % 1000));
        clock_gettime(CLOCK_MONOTONIC, &time);
    }
}

/* Prints the nanoseconds of all rounds. */
static void nap(void) {
    long long start = now(CLOCK_MONOTONIC);
    for (long long i = 0; i < amount; i++) run_instructions(10000), usleep(50);
    printf("%lld\n", now(CLOCK_MONOTONIC) - start);
}

/* Each round has 4 instructions, and 8 floating-point operations. It prints the nanoseconds of all. */
static void multiply(void) {
#if defined(__x86_64__)
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    __asm__ volatile("vzeroall; 1: vmulpd %%ymm0, %%ymm0, %%ymm1; vaddpd %%ymm0, %%ymm0, %%ymm2; dec %0; jnz 1b; vzeroupper"
                     : "+r"(amount) : : "cc", "xmm0", "xmm1", "xmm2");
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%lld\n", (end.tv_sec - start.tv_sec) * 1000000000LL + end.tv_nsec - start.tv_nsec);
#else
    abort();
#endif
}

static void *compute(void *unused) { return run_instructions(amount), unused; }

/* The main thread ends, and leaves two others running. */
static void leave_threads(void) {
    pthread_t thread;
    for (int i = 0; i < 2; i++) pthread_create(&thread, NULL, compute, NULL);
    pthread_exit(NULL);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    amount = atoll(argv[2]);
    if (!strcmp(argv[1], "memory")) fill_memory();
    else if (!strcmp(argv[1], "disk")) write_disk();
    else if (!strcmp(argv[1], "lock")) contend();
    else if (!strcmp(argv[1], "clock")) read_clock();
    else if (!strcmp(argv[1], "naps")) nap();
    else if (!strcmp(argv[1], "orphans")) leave_threads();
    else if (!strcmp(argv[1], "flops")) multiply();
    else run_instructions(amount);
}
