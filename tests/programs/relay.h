/* Forwards Unix-socket connections, as a VMM does for its guest. */
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static struct sockaddr_un relay_to = {.sun_family = AF_UNIX};

static long listen_at(const char *path) {
    struct sockaddr_un at = {.sun_family = AF_UNIX};
    snprintf(at.sun_path, sizeof at.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(fd, (void *)&at, sizeof at) || listen(fd, 16)) perror(path), exit(1);
    return fd;
}

static void *forward(void *accepted) {
    struct pollfd ends[] = {{(long)accepted, POLLIN, 0}, {socket(AF_UNIX, SOCK_STREAM, 0), POLLIN, 0}};
    char bytes[4096];
    int open = connect(ends[1].fd, (void *)&relay_to, sizeof relay_to) == 0;
    while (open && poll(ends, 2, -1) > 0) {
        int i = !ends[0].revents;
        ssize_t n = read(ends[i].fd, bytes, sizeof bytes);
        open = n > 0 && send(ends[!i].fd, bytes, n, MSG_NOSIGNAL) == n;
    }
    close(ends[0].fd), close(ends[1].fd);
    return NULL;
}

/* Forwards each connection to `listener` to `relay_to`, for ever. */
static void *relay(void *listener) {
    pthread_t thread;
    for (long fd; (fd = accept((long)listener, NULL, NULL)) >= 0; pthread_detach(thread))
        pthread_create(&thread, NULL, forward, (void *)fd);
    return NULL;
}
