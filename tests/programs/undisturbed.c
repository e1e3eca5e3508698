/* Makes the system calls that a stop by ptrace would cut short, and fails if one is.
 * Meanwhile it counts its own signals, and starts threads and programs. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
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

/* Uneven pieces of a buffer, one of them empty. */
#define PIECES(buffer) (struct iovec[]){{buffer, 7}, {buffer + 7, BYTES / 2}, {buffer, 0}, {buffer + 7 + BYTES / 2, BYTES / 2 - 7}}
#define MESSAGE(buffer) &(struct msghdr){.msg_iov = PIECES(buffer), .msg_iovlen = 4}

static void *receive(void *as_message) {
    if (as_message)
        expect("recvmsg", recvmsg(pair[1], MESSAGE(received), MSG_WAITALL), BYTES);
    else
        expect("recv", recv(pair[1], received, BYTES, MSG_WAITALL), BYTES);
    return NULL;
}

/* Sends random bytes to another thread, in each way that there is. */
static void send_all(int file, int round) {
    expect("getrandom", getrandom(sent, BYTES, 0), BYTES);
    expect("pwrite", pwrite(file, sent, BYTES, 0), BYTES);
    for (int way = 0; way < 4; way++) {
        pthread_t thread;
        memset(received, 0, BYTES);
        pthread_create(&thread, NULL, receive, round % 2 ? received : NULL);
        if (way == 0) expect("write", write(pair[0], sent, BYTES), BYTES);
        if (way == 1) expect("writev", writev(pair[0], PIECES(sent), 4), BYTES);
        if (way == 2) expect("sendmsg", sendmsg(pair[0], MESSAGE(sent), MSG_NOSIGNAL), BYTES);
        if (way == 3) expect("sendfile", sendfile(pair[0], file, &(off_t){0}, BYTES), BYTES);
        pthread_join(thread, NULL);
        expect("memcmp", memcmp(sent, received, BYTES), 0);
    }
}

int main(void) {
    int zero = open("/dev/zero", O_RDONLY), file = memfd_create("sent", 0), epoll = epoll_create1(0), status;
    struct epoll_event event;
    signal(SIGUSR1, count);
    expect("socketpair", socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    for (int round = 0; round < ROUNDS; round++) {
        expect("read", read(zero, sent, BYTES), BYTES);
        expect("readv", readv(zero, PIECES(sent), 4), BYTES);
        send_all(file, round);
        expect("epoll_wait", epoll_wait(epoll, &event, 1, 1), 0);
        for (int i = 0; i < SIGNALS; i++) raise(SIGUSR1);
        if (fork() == 0) _exit(execlp("sh", "sh", "-c", "exit 7", NULL));
        wait(&status);
        expect("wait", status, 7 << 8);
    }
    expect("signals", signals, ROUNDS * SIGNALS);
    puts("undisturbed");
}
