/* PID 1 of every machine in the lab: runs commands for the process outside, which is at
 * the other end of its standard input and output. src/wire.rs describes the messages.
 *
 * A command's streams are files in memory, so the runner sleeps from the command's start
 * to its end and disturbs no measurement. It is in C so that the images depend on this
 * folder alone, and stay cached while the Rust workspace changes. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/random.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

/* How often it looks at the output of a job that is being watched. */
enum { WATCH_MS = 5 };

enum { SPAWN, SIGNAL, PEEK, WATCH, SEED };
enum { RUNNING, EXITED };
struct request { uint32_t kind, job, argument, argc, strings_size, stdin_size; };
struct report { uint32_t kind, job, pid, status, stdout_size, stderr_size; };
struct job { uint32_t id; pid_t pid; int out, err; struct job *next; };

static struct job *jobs;
/* A job that is reported on once it has printed more than this many bytes. */
static struct job *watched;
static uint32_t watched_bytes;
static char buffer[1 << 16];

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) err(1, "calloc");
    return memory;
}

static void receive(void *to, size_t size) {
    for (size_t done = 0, n; done < size; done += n)
        if (!(n = CHECK(read(STDIN_FILENO, (char *)to + done, size - done)))) errx(1, "the port closed");
}

static void transmit(const void *from, size_t size) {
    for (size_t done = 0; done < size;)
        done += CHECK(write(STDOUT_FILENO, (char *)from + done, size - done));
}

static size_t chunk(size_t left) { return left < sizeof buffer ? left : sizeof buffer; }

static uint32_t file_size(int fd) {
    struct stat status;
    CHECK(fstat(fd, &status));
    return status.st_size;
}

/* Sends exactly `size` bytes, even if the file has shrunk since it was measured. */
static void transmit_file(int fd, size_t size) {
    for (size_t done = 0, n; done < size; done += n) {
        n = chunk(size - done);
        size_t got = CHECK(pread(fd, buffer, n, done));
        memset(buffer + got, 0, n - got);
        transmit(buffer, n);
    }
}

/* On a full machine the input is cut short, which the command notices; the port stays in step. */
static int receive_file(size_t size) {
    int fd = CHECK(memfd_create("stdin", MFD_CLOEXEC)), whole = 1;
    for (size_t done = 0, n; done < size; done += n) {
        receive(buffer, n = chunk(size - done));
        whole = whole && pwrite(fd, buffer, n, done) == (ssize_t)n;
    }
    return fd;
}

static int output_file(const char *name) {
    int fd = CHECK(memfd_create(name, MFD_CLOEXEC));
    CHECK(fcntl(fd, F_SETFL, O_APPEND));
    return fd;
}

static void report(const struct job *job, uint32_t kind, int status) {
    struct report r = {kind, job->id, job->pid, status, file_size(job->out), file_size(job->err)};
    if (job == watched) watched = NULL;
    transmit(&r, sizeof r);
    transmit_file(job->out, r.stdout_size);
    transmit_file(job->err, r.stderr_size);
}

/* In the child. The strings are the folder, `argc` arguments, then the environment. */
static _Noreturn void execute(const struct request *request, char *strings) {
    char *end = strings + request->strings_size, *next = strchr(strings, 0) + 1;
    char **argv = allocate(request->argc + 1, sizeof *argv);
    for (uint32_t i = 0; i < request->argc; i++, next = strchr(next, 0) + 1) argv[i] = next;
    clearenv();
    for (; next < end; next = strchr(next, 0) + 1) putenv(next);

    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    uid_t user = request->argument;
    if (setgroups(0, NULL) || setgid(user) || setuid(user)) err(126, "cannot become user %u", user);
    if (chdir(strings)) err(126, "cannot enter %s", strings);
    execvp(argv[0], argv);
    err(errno == ENOENT ? 127 : 126, "cannot run %s", argv[0]);
}

static void spawn(const struct request *request) {
    char *strings = allocate(request->strings_size, 1);
    receive(strings, request->strings_size);
    int in = receive_file(request->stdin_size);
    struct job *job = allocate(1, sizeof *job);
    *job = (struct job){request->job, 0, output_file("stdout"), output_file("stderr"), jobs};
    jobs = job;
    job->pid = CHECK(fork());
    /* On both sides, so that the group exists whichever runs first. */
    setpgid(job->pid, job->pid);
    if (!job->pid) {
        dup2(in, STDIN_FILENO), dup2(job->out, STDOUT_FILENO), dup2(job->err, STDERR_FILENO);
        execute(request, strings);
    }
    close(in);
    free(strings);
}

/* Stirs the kernel's random numbers, which place every program in memory. */
static void reseed(uint32_t seed) {
    int random = CHECK(open("/dev/urandom", O_WRONLY));
    CHECK(write(random, &seed, sizeof seed));
    /* A kernel that is still gathering its first entropy refuses, and uses the seed later. */
    if (ioctl(random, RNDRESEEDCRNG) && errno != ENODATA) err(1, "cannot reseed");
    close(random);
}

static void serve(void) {
    struct request request;
    receive(&request, sizeof request);
    if (request.kind == SPAWN) spawn(&request);
    if (request.kind == SEED) return reseed(request.argument);
    for (struct job *job = jobs; job; job = job->next) {
        if (job->id != request.job) continue;
        if (request.kind == SIGNAL) kill(-job->pid, request.argument);
        if (request.kind == PEEK) report(job, RUNNING, 0);
        if (request.kind == WATCH) watched = job, watched_bytes = request.argument;
    }
}

static void reap(int signals) {
    struct signalfd_siginfo info;
    CHECK(read(signals, &info, sizeof info));
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct job **link = &jobs;
        while (*link && (*link)->pid != pid) link = &(*link)->next;
        struct job *job = *link;
        if (!job) continue; /* an orphan */
        report(job, EXITED, status);
        *link = job->next;
        close(job->out), close(job->err);
        free(job);
    }
}

int main(void) {
    if (getpid() != 1 || !getenv("vpapi_lab")) errx(1, "runs only inside the lab");
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    int signals = CHECK(signalfd(-1, &children, SFD_CLOEXEC));
    for (;;) {
        struct pollfd ready[] = {{STDIN_FILENO, POLLIN, 0}, {signals, POLLIN, 0}};
        CHECK(poll(ready, 2, watched ? WATCH_MS : -1));
        if (ready[1].revents) reap(signals);
        if (ready[0].revents & POLLIN) serve();
        else if (ready[0].revents) usleep(10000); /* the other end has yet to connect */
        if (watched && file_size(watched->out) + file_size(watched->err) > watched_bytes)
            report(watched, RUNNING, 0);
    }
}
