/* The link: the one way into and out of the emulated host. It is a PCI device with a buffer and a
 * doorbell. Ringing sends the buffer to the process outside, and the whole machine stands still
 * until the answer is in the buffer. So input always arrives at the same instruction. */
#ifndef LAB_LINK_H
#define LAB_LINK_H

#include <stdint.h>

#define LINK_VENDOR 0x1234 /* QEMU's own, for devices that never exist as hardware */
#define LINK_DEVICE 0x7274
#define LINK_DOORBELL_BAR 0
#define LINK_BUFFER_BAR 1
#define LINK_DOORBELL_BYTES 0x10000
#define LINK_BUFFER_BYTES (1 << 20)

enum link_kind {
    LINK_DATA,  /* either way: `size` bytes for the port `argument`, or from it */
    LINK_READY, /* from the machine: it has nothing to say */
    LINK_RUN,   /* to the machine: wait `argument` nanoseconds, then run until a port has output */
    LINK_PAUSE, /* to the machine: stop, so that a snapshot can be made */
};

/* The buffer's layout, and a message's on the socket. src/link.rs is the other end. */
struct link_message {
    uint32_t kind, argument, size;
    /* So that `data` is aligned, which makes copies quick. */
    uint32_t unused;
    char data[];
};

#define LINK_MAX_DATA (LINK_BUFFER_BYTES - sizeof(struct link_message))

#endif
