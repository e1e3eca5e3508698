/* Runs on the emulated host, and carries bytes between the link (link.h) and the ports. Port N is
 * the pair of FIFOs N.in and N.out in the current folder. The host's runner has one, and each
 * guest's QEMU has two.
 *
 * The machine runs only while the relay waits for a port, and the relay wakes only for a port's
 * output, so it disturbs no measurement. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "check.h"
#include "link.h"

/* They are numbered from 1. The place of port 0 in `outputs` is the console's. */
enum { PORTS = 26 };

/* Input that a port's FIFO has had no room for. */
struct chunk { struct chunk *next; size_t size, written; char data[]; };

static struct chunk *queues[PORTS];
static struct pollfd watched[2 * PORTS];
static struct pollfd *const outputs = watched, *const inputs = watched + PORTS;
static struct link_message *message;

static void *map_bar(const char *device, int bar, size_t size) {
    char path[256];
    snprintf(path, sizeof path, "%s/resource%d", device, bar);
    int fd = CHECK(open(path, O_RDWR));
    return (void *)CHECK(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
}

/* For reading and writing, so that the other end can come and go. */
static int make_fifo(int port, const char *ending) {
    char path[32];
    snprintf(path, sizeof path, "%d.%s", port, ending);
    CHECK(mkfifo(path, 0600));
    int fd = CHECK(open(path, O_RDWR | O_NONBLOCK));
    CHECK(fcntl(fd, F_SETPIPE_SZ, LINK_BUFFER_BYTES));
    return fd;
}

static void queue_input(void) {
    if (message->argument < 1 || message->argument >= PORTS) errx(1, "no port %u", message->argument);
    struct chunk *chunk = malloc(sizeof *chunk + message->size), **last = &queues[message->argument];
    if (!chunk) err(1, "malloc");
    *chunk = (struct chunk){.size = message->size};
    memcpy(chunk->data, message->data, message->size);
    while (*last) last = &(*last)->next;
    *last = chunk;
}

static void deliver_input(int port) {
    struct chunk *chunk = queues[port];
    char *rest = chunk->data + chunk->written;
    chunk->written += CHECK(write(inputs[port].fd, rest, chunk->size - chunk->written));
    if (chunk->written < chunk->size) return;
    queues[port] = chunk->next;
    free(chunk);
}

/* Waits until a port has output, and puts that in the message. A line on the console ends the wait
 * too: that is how a timeout gets the machine's attention. */
static void run(void) {
    for (;;) {
        for (int port = 1; port < PORTS; port++) inputs[port].events = queues[port] ? POLLOUT : 0;
        CHECK(poll(watched, 2 * PORTS, -1));
        for (int port = 1; port < PORTS; port++)
            if (inputs[port].revents) deliver_input(port);
        for (int port = 0; port < PORTS; port++) {
            if (!outputs[port].revents) continue;
            size_t size = CHECK(read(outputs[port].fd, message->data, LINK_MAX_DATA));
            if (port) *message = (struct link_message){LINK_DATA, port, size, 0};
            return;
        }
    }
}

/* usage: relay DEVICE, the link's folder in sysfs. It goes into the background once the ports exist. */
int main(int argc, char **argv) {
    if (argc != 2 || !getenv("vpapi_lab")) errx(1, "runs only inside the lab");
    volatile uint32_t *doorbell = map_bar(argv[1], LINK_DOORBELL_BAR, LINK_DOORBELL_BYTES);
    message = map_bar(argv[1], LINK_BUFFER_BAR, LINK_BUFFER_BYTES);
    outputs[0] = (struct pollfd){STDIN_FILENO, POLLIN, 0};
    inputs[0].fd = -1;
    for (int port = 1; port < PORTS; port++) {
        outputs[port] = (struct pollfd){make_fifo(port, "out"), POLLIN, 0};
        inputs[port].fd = make_fifo(port, "in");
    }
    if (CHECK(fork())) return 0;

    *message = (struct link_message){.kind = LINK_READY};
    for (;;) {
        __sync_synchronize();
        *doorbell = 1;
        __sync_synchronize();
        struct link_message order = *message;
        if (order.kind == LINK_DATA) queue_input();
        *message = (struct link_message){.kind = LINK_READY};
        if (order.kind != LINK_RUN) continue;
        if (order.argument) nanosleep(&(struct timespec){.tv_nsec = order.argument}, NULL);
        run();
    }
}
