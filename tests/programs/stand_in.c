/* Stands in for a VM where there is no KVM: threads called vcpuN, which the agent is told to meter.
 * usage: stand_in THREADS
 * It prints "ready", and then obeys lines on its standard input until that ends:
 *   spin MS       each thread uses that much CPU time
 *   nap US        from now on, each thread wakes once in that time, and obeys no more
 *   relay A B     forwards connections to the Unix socket A to the Unix socket B, as a VMM would
 * It prints "done" after each. */
#define _GNU_SOURCE
#include <time.h>

#include "relay.h"

static pthread_barrier_t begin, end;
static long spin_ms, nap_us;

static long cpu_us(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec * 1000000 + t.tv_nsec / 1000;
}

static void *vcpu(void *unused) {
    for (;;) {
        pthread_barrier_wait(&begin);
        for (long until = cpu_us() + spin_ms * 1000; cpu_us() < until;) {}
        pthread_barrier_wait(&end);
        while (nap_us) usleep(nap_us / 2 + random() % nap_us);
    }
    return unused;
}

int main(int argc, char **argv) {
    int threads = argc == 2 ? atoi(argv[1]) : 0;
    pthread_t thread;
    char line[4096], from[108];
    pthread_barrier_init(&begin, NULL, threads + 1);
    pthread_barrier_init(&end, NULL, threads + 1);
    for (int i = 0; i < threads; i++) {
        if (pthread_create(&thread, NULL, vcpu, NULL)) return 1;
        snprintf(line, sizeof line, "vcpu%d", i);
        pthread_setname_np(thread, line);
    }
    pthread_barrier_wait(&begin), pthread_barrier_wait(&end);
    setvbuf(stdout, NULL, _IONBF, 0);
    for (puts("ready"); fgets(line, sizeof line, stdin); puts("done")) {
        if (sscanf(line, "spin %ld", &spin_ms) == 1 || sscanf(line, "nap %ld", &nap_us) == 1) {
            pthread_barrier_wait(&begin), pthread_barrier_wait(&end);
        } else if (sscanf(line, "relay %107s %107s", from, relay_to.sun_path) == 2) {
            pthread_create(&thread, NULL, relay, (void *)listen_at(from));
        } else {
            return 2;
        }
    }
    return 0;
}
