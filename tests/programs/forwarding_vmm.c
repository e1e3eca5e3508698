/* The host's side of Firecracker's vsock, as its docs/vsock.md specifies, around a real KVM vCPU.
 * It listens at UDS, and connects to UDS_PORT for each connection of its guest. The guest's part
 * is played by whoever connects to GUEST. It runs only in the lab, under the name `firecracker`.
 * usage: forwarding_vmm --id NAME UDS PORT GUEST */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>

#include "relay.h"

static void *vcpu(void *unused) {
    for (;;) pause();
    return unused;
}

int main(int argc, char **argv) {
    if (access("/lab/runner", F_OK)) return fputs("this runs only inside the lab\n", stderr), 2;
    if (argc != 6) return 2;
    int vm = ioctl(open("/dev/kvm", O_RDWR), KVM_CREATE_VM, 0);
    if (ioctl(vm, KVM_CREATE_VCPU, 0) < 0) return perror("KVM"), 1;
    pthread_t thread;
    pthread_create(&thread, NULL, vcpu, NULL);
    pthread_setname_np(thread, "fc_vcpu 0");

    listen_at(argv[3]);
    snprintf(relay_to.sun_path, sizeof relay_to.sun_path, "%s_%s", argv[3], argv[4]);
    long guest = listen_at(argv[5]);
    puts("ready"), fflush(stdout);
    relay((void *)guest);
    return 1;
}
