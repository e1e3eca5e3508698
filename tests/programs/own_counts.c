/* Threads, children and signal handlers each see the right count. Prints "name truth value". */
#include <omp.h>
#include <pthread.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "known.h"

#define UNIT 4000000LL

static void show(const char *name, long long truth, long long value) {
    printf("%s %lld %lld\n", name, truth, value);
    fflush(stdout);
}

static int new_set(const char *event) {
    int set = PAPI_NULL;
    MUST(PAPI_create_eventset(&set));
    MUST(PAPI_add_named_event(set, event));
    return set;
}

static long long count(int set, long long instructions) {
    long long value;
    MUST(PAPI_start(set));
    run_instructions(instructions);
    MUST(PAPI_stop(set, &value));
    return value;
}

static void threads(void) {
#pragma omp parallel num_threads(8)
    {
        int set = new_set("PAPI_TOT_INS");
        long long truth = (omp_get_thread_num() + 2) * UNIT;
#pragma omp barrier
        show("thread", truth, count(set, truth));
        MUST(PAPI_unregister_thread());
    }
}

static void child(void) {
    int set = new_set("PAPI_TOT_INS"), status;
    long long value;
    MUST(PAPI_start(set));
    run_instructions(3 * UNIT);
    if (fork() == 0) {
        show("child, inherited set", 5 * UNIT, count(set, 5 * UNIT));
        MUST(PAPI_library_init(PAPI_VER_CURRENT));
        show("child, new set", 2 * UNIT, count(new_set("PAPI_TOT_INS"), 2 * UNIT));
        PAPI_shutdown();
        exit(0);
    }
    if (wait(&status) < 0 || status != 0) exit(1);
    run_instructions(4 * UNIT);
    MUST(PAPI_stop(set, &value));
    show("parent", 7 * UNIT, value);
}

static void rates(void) {
    float real, virt, ipc;
    long long value;
    MUST(PAPI_ipc(&real, &virt, &value, &ipc));
    for (int lap = 2; lap <= 3; lap++) {
        run_instructions(lap * UNIT);
        MUST(PAPI_ipc(&real, &virt, &value, &ipc));
        show("PAPI_ipc", lap * UNIT, value);
    }
    MUST(PAPI_rate_stop());
    /* The lab's CPU takes one cycle for each instruction. */
    show("instructions in 1000 cycles", 1000, ipc * 1000);
}

/* The lab's one CPU runs nothing else in user mode. */
static void whole_cpu(void) {
    int set = PAPI_NULL;
    MUST(PAPI_create_eventset(&set));
    MUST(PAPI_assign_eventset_component(set, 0));
    MUST(PAPI_set_opt(PAPI_CPU_ATTACH, &(PAPI_option_t){.cpu = {.eventset = set, .cpu_num = 0}}));
    MUST(PAPI_add_event(set, PAPI_TOT_INS));
    show("whole CPU", 6 * UNIT, count(set, 6 * UNIT));
}

static int interrupted_set;
static volatile int handled, backwards;

/* It interrupts reads of the same set, which it may be refused, and calls that take locks. */
static void on_alarm(int signal) {
    static long long last;
    long long value = last;
    int status = PAPI_read(interrupted_set, &value);
    if (status != PAPI_OK && status != PAPI_ECNFLCT) _exit(signal);
    backwards += value < last;
    handled += status == PAPI_OK;
    last = value;
}

static void signals(void) {
    long long value;
    int code;
    interrupted_set = new_set("PAPI_TOT_INS");
    MUST(PAPI_start(interrupted_set));
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1009}, {0, 1009}}, NULL);
    while (handled < 20) {
        MUST(PAPI_read(interrupted_set, &value));
        for (int i = 0; i < 100; i++) MUST(PAPI_event_name_to_code("perf::CYCLES", &code));
    }
    signal(SIGALRM, SIG_IGN);
    MUST(PAPI_stop(interrupted_set, &value));
    show("reads in a handler that went backwards", 0, backwards);
}

static void context_switches(void) {
    int set = new_set("perf::CONTEXT-SWITCHES");
    long long value;
    MUST(PAPI_start(set));
    for (int i = 0; i < 5; i++) usleep(2000);
    MUST(PAPI_stop(set, &value));
    show("five sleeps are five switches or more", 5, value < 5 ? value : 5);
}

int main(void) {
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    MUST(PAPI_thread_init(pthread_self));
    child();
    rates();
    context_switches();
    whole_cpu();
    signals();
    threads();
    return 0;
}
