/* Makes the system calls that a stop by ptrace would cut short, and fails if one is.
 * Meanwhile it counts its own signals, and starts threads and programs. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUNDS = 150, BYTES = 1 << 20, SIGNALS = 200 };
static char sent[BYTES], received[BYTES];
static volatile sig_atomic_t signals;
static int pair[2];

static void count(int number) { signals += number == SIGUSR1; }

static void expect(const char *call, long result, long expected) {
    if (result != expected) err(1, "%s gave %ld", call, result);
}

static void *receive(void *unused) {
    expect("recv", recv(pair[1], received, BYTES, MSG_WAITALL), BYTES);
    return unused;
}

int main(void) {
    int zero = open("/dev/zero", O_RDONLY), epoll = epoll_create1(0), status;
    struct epoll_event event;
    pthread_t thread;
    signal(SIGUSR1, count);
    expect("socketpair", socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    for (int round = 0; round < ROUNDS; round++) {
        expect("read", read(zero, sent, BYTES), BYTES);
        expect("getrandom", getrandom(sent, BYTES, 0), BYTES);
        pthread_create(&thread, NULL, receive, NULL);
        expect("write", write(pair[0], sent, BYTES), BYTES);
        pthread_join(thread, NULL);
        expect("memcmp", __builtin_memcmp(sent, received, BYTES), 0);
        expect("epoll_wait", epoll_wait(epoll, &event, 1, 1), 0);
        for (int i = 0; i < SIGNALS; i++) raise(SIGUSR1);
        if (fork() == 0) _exit(execlp("sh", "sh", "-c", "exit 7", NULL));
        wait(&status);
        expect("wait", status, 7 << 8);
    }
    expect("signals", signals, ROUNDS * SIGNALS);
    puts("undisturbed");
}
