/* Treats the library badly, and then prints the count of a loop of known length.
 * usage: rough signals | close | exhaust | exit | exit-in-handler */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include "known.h"

enum { LENGTH = 20000000, DESCRIPTORS = 64 };
#define EXPECT(truth) if (!(truth)) fprintf(stderr, "not so: %s\n", #truth), exit(1)

static int set = PAPI_NULL;
static long long value;

static void ignore(int signal) { (void)signal; }
static void leave(int signal) { exit(signal != SIGALRM); }

static void every(int microseconds, void (*handler)(int)) {
    /* Without SA_RESTART, so that system calls are interrupted. */
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

static int start(void) {
    int status = PAPI_add_event(set, PAPI_TOT_INS);
    return status == PAPI_OK ? PAPI_start(set) : status;
}

/* Closes the library's descriptors, and puts a pipe of its own at their numbers. */
static void close_them(void) {
    int ends[2];
    char letters[8];
    MUST(start());
    for (int number = 3; number < DESCRIPTORS; number++) close(number);
    EXPECT(pipe2(ends, O_NONBLOCK) == 0 && write(ends[1], "mine", 4) == 4);
    for (int number = 5; number < DESCRIPTORS; number++) dup2(ends[number % 2], number);

    run_instructions(LENGTH);
    PAPIX_reading_t reading = PAPIX_READING_INIT;
    if (PAPI_stop(set, &value) == PAPI_OK) {
        MUST(PAPIX_get_reading(set, 0, &reading));
        EXPECT(reading.gap || (value >= LENGTH && value < LENGTH + LENGTH / 100));
    }
    MUST(PAPI_cleanup_eventset(set));
    for (int number = 3; number < DESCRIPTORS; number++) EXPECT(fcntl(number, F_GETFD) >= 0);
    EXPECT(read(ends[0], letters, sizeof letters) == 4 && !memcmp(letters, "mine", 4));
}

/* Tries to count with no free descriptor, then one, and so on. */
static void exhaust_them(void) {
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS});
    while (dup(2) >= 0) {}
    EXPECT(start() < 0 && strlen(PAPIX_last_error()) > 0);
    for (int number = DESCRIPTORS - 1; number > DESCRIPTORS - 12; number--) {
        MUST(PAPI_cleanup_eventset(set));
        close(number);
        if (start() == PAPI_OK) MUST(PAPI_stop(set, &value));
    }
    MUST(PAPI_cleanup_eventset(set));
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    if (!strncmp(argv[1], "exit", 4)) {
        MUST(PAPI_hl_region_begin("whole"));
        MUST(PAPI_hl_region_end("whole"));
        MUST(PAPI_hl_region_begin("cut short"));
        if (!argv[1][4]) exit(0);
        for (every(1000, leave);;) pause();
    }
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    MUST(PAPI_create_eventset(&set));
    int signals = !strcmp(argv[1], "signals");
    if (signals) every(150, ignore);
    else if (!strcmp(argv[1], "close")) close_them();
    else exhaust_them();

    MUST(start());
    for (int piece = 0; piece < 20; piece++) {
        run_instructions(LENGTH / 20);
        if (signals) MUST(PAPI_read(set, &value));
    }
    MUST(PAPI_stop(set, &value));
    every(0, ignore);
    print_event("PAPI_TOT_INS", LENGTH, set, 0);
}
