/* Makes known calls of libc, and prints each appio event beside what it should be. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "known.h"

/* For a time, the least that it can be. WRITE_CALLS is the kernel's, which skips a bad descriptor. */
static const struct {
    const char *name;
    long long truth;
} EVENTS[] = {
    {"READ_ERR", 2}, {"READ_SHORT", 3}, {"READ_EOF", 1}, {"READ_WOULD_BLOCK", 2}, {"READ_INTERRUPTED", 0},
    {"READ_BLOCK_SIZE", 100}, {"READ_USEC", 10000}, {"WRITE_ERR", 1}, {"WRITE_BLOCK_SIZE", 50},
    {"WRITE_CALLS", 3}, {"OPEN_CALLS", 4}, {"OPEN_ERR", 1}, {"OPEN_FDS", 1}, {"SEEK_CALLS", 2},
    {"SEEK_ABS_STRIDE_SIZE", 30}, {"SELECT_USEC", 5000}, {"RECV_CALLS", 2}, {"RECV_BYTES", 20},
    {"RECV_SHORT", 1}, {"RECV_EOF", 1}, {"SOCK_READ_CALLS", 2}, {"SOCK_READ_BYTES", 50},
    {"SOCK_READ_WOULD_BLOCK", 1}, {"SOCK_WRITE_CALLS", 2}, {"SOCK_WRITE_BYTES", 70},
};
enum { COUNT = sizeof EVENTS / sizeof *EVENTS };

#define EXPECT(call, result) \
    do { \
        if ((call) != (result)) return fprintf(stderr, "%s is not %s\n", #call, #result), 1; \
    } while (0)

static char buffer[100];
static int sockets[2], late[2];

static int counting(const char *name) {
    int set = PAPI_NULL;
    MUST(PAPI_create_eventset(&set));
    if (name) MUST(PAPI_add_named_event(set, name)), MUST(PAPI_start(set));
    return set;
}

/* None of its calls is the main thread's. It is cancelled in the middle of the last. */
static void *other(void *unused) {
    int never[2];
    counting("appio:::READ_USEC");
    usleep(50000);
    if (write(late[1], "x", 1) == 1 && !pipe(never) && read(never[0], buffer, 1)) abort();
    return unused;
}

int main(void) {
    volatile size_t hundred = 100;
    pthread_t thread;
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    int set = counting(NULL);
    /* Without the component's name, as PAPI allows. */
    for (int i = 0; i < COUNT; i++) MUST(PAPI_add_named_event(set, EVENTS[i].name));
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets) || pipe(late), 0);
    MUST(PAPI_start(set));

    /* In a program that is not position-independent, this gives `read` an address of its own. */
    ssize_t (*volatile indirect)(int, void *, size_t) = read;
    int file = open("/tmp", O_TMPFILE | O_RDWR, 0600);
    EXPECT(open("/no/such/file", O_RDONLY) == -1 && errno == ENOENT, 1);
    EXPECT(close(open("/dev/null", O_RDONLY)), 0);
    EXPECT(write(file, buffer, 60), 60);
    EXPECT(writev(file, ((struct iovec[]){{buffer, 15}, {buffer, 25}}), 2), 40);
    EXPECT(write(-1, buffer, 50) == -1 && errno == EBADF, 1);
    EXPECT(lseek(file, -40, SEEK_END), 60);
    EXPECT(read(file, buffer, hundred), 40);
    EXPECT(indirect(file, buffer, 100), 0);
    EXPECT(lseek(file, 20, SEEK_SET), 20);
    EXPECT(pread(file, buffer, hundred, 0), 100);
    EXPECT(read(-1, buffer, 100), -1);
    FILE *zeros = fopen("/dev/zero", "r");
    EXPECT(fread(buffer, 4, hundred / 4, zeros), 25);
    EXPECT(fclose(zeros), 0);

    EXPECT(read(sockets[0], buffer, 100) == -1 && errno == EAGAIN, 1);
    EXPECT(write(sockets[1], buffer, 50), 50);
    EXPECT(read(sockets[0], buffer, 100), 50);
    EXPECT(send(sockets[1], buffer, 20, 0), 20);
    EXPECT(recv(sockets[0], buffer, hundred, 0), 20);
    EXPECT(close(sockets[1]), 0);
    EXPECT(recv(sockets[0], buffer, 100, 0), 0);
    EXPECT(select(0, NULL, NULL, NULL, &(struct timeval){0, 5000}), 0);

    pthread_create(&thread, NULL, other, NULL);
    EXPECT(read(late[0], buffer, 100), 1);
    MUST(PAPI_stop(set, NULL));
    EXPECT(usleep(10000) || pthread_cancel(thread) || pthread_join(thread, NULL), 0);
    for (int i = 0; i < COUNT; i++) print_event(EVENTS[i].name, EVENTS[i].truth, set, i);
}
