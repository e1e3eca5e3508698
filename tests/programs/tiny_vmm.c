/* A KVM guest of a few instructions, for the amd64 lab alone. A copy with QEMU's name passes for QEMU.
 * usage: tiny_vmm -name NAME -smp VCPUS [-work INSTRUCTIONS] [-loop load|stream|cpuid|pause]
 *                 [-memory MIB] [-disk DEVICE] [OPTION VALUE]...
 * Without -work, the vCPUs spin for ever. With it, they wait for SIGUSR1 and then retire that many
 * instructions each, and the program prints their CPU time in nanoseconds and exits.
 * A thread of its own fills so much -memory, or reads the -disk for ever. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "timing.h"

/* In real mode. A division takes ten times as long in the lab, so spinning needs less emulation.
 * The emulator runs its CPUs in turn, and one can keep its turn for a tenth of a second. So the loops
 * that must run side by side hand it on with `pause`, about every 15 microseconds. */
static const unsigned char CODE[] = {
    0x66, 0x49, 0x75, 0xfc, 0xf4, /* 0: dec ecx; jnz 0; hlt */
    0xf7, 0xf3, 0xeb, 0xfc,       /* 5: div bx; jmp 5 */
    0x8b, 0x0c, 0xf7, 0xf3, 0x83, 0xc7, 0x40, /* 9: mov cx, [si]; div bx; add di, 64 */
    0x75, 0xf7, 0xf3, 0x90, 0xeb, 0xf3,       /*    jnz 9; pause; jmp 9 */
    0x8b, 0x0c, 0x8b, 0x0c, 0x83, 0xc7, 0x10, /* 22: mov cx, [si]; mov cx, [si]; add di, 16 */
    0x75, 0xf7, 0xf3, 0x90, 0xeb, 0xf3,       /*     jnz 22; pause; jmp 22 */
    0x31, 0xc0, 0x0f, 0xa2, 0xeb, 0xfa,       /* 35: xor ax, ax; cpuid; jmp 35 */
    0xf7, 0xf3, 0x83, 0xc7, 0x40,             /* 41: div bx; add di, 64 */
    0x75, 0xf9, 0xf3, 0x90, 0xeb, 0xf5,       /*     jnz 41; pause; jmp 41 */
};
/* Where each -loop begins, by its first letter. */
static const int LOOPS[] = {['l'] = 9, ['s'] = 22, ['c'] = 35, ['p'] = 41};

static long long work;
static int loop = 5;
static pthread_barrier_t begin;

static void *run(void *vcpu) {
    struct kvm_sregs segments;
    struct kvm_regs registers = {.rip = work ? 0 : loop, .rflags = 2, .rbx = 1, .rcx = work / 2};
    int fd = (long)vcpu;
    if (ioctl(fd, KVM_GET_SREGS, &segments)) exit(1);
    segments.cs.base = segments.cs.selector = 0;
    if (ioctl(fd, KVM_SET_SREGS, &segments) || ioctl(fd, KVM_SET_REGS, &registers)) exit(1);
    pthread_barrier_wait(&begin);
    while (ioctl(fd, KVM_RUN, 0)) {}
    return (void *)now(CLOCK_THREAD_CPUTIME_ID);
}

static void *fill(void *mib) {
    size_t bytes = atol(mib) << 20;
    volatile char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t at = 0; at < bytes; at += 4096) memory[at] = 1;
    return NULL;
}

static void *read_disk(void *device) {
    static _Alignas(4096) char block[4096];
    for (int disk = open(device, O_RDONLY | O_DIRECT); pread(disk, block, sizeof block, 0) > 0;) usleep(1000);
    exit(1);
}

int main(int argc, char **argv) {
    if (access("/lab/runner", F_OK)) return fputs("tiny_vmm: runs only inside the lab\n", stderr), 2;
    int vcpus = 1, number;
    for (int i = 1; i + 1 < argc; i += 2) {
        if (!strcmp(argv[i], "-smp")) vcpus = atoi(argv[i + 1]);
        if (!strcmp(argv[i], "-work")) work = atoll(argv[i + 1]);
        if (!strcmp(argv[i], "-loop")) loop = LOOPS[(int)argv[i + 1][0]];
        pthread_t helper;
        if (!strcmp(argv[i], "-memory")) pthread_create(&helper, NULL, fill, argv[i + 1]);
        if (!strcmp(argv[i], "-disk")) pthread_create(&helper, NULL, read_disk, argv[i + 1]);
    }
    sigset_t go;
    sigemptyset(&go), sigaddset(&go, SIGUSR1), sigprocmask(SIG_BLOCK, &go, NULL);
    int vm = ioctl(open("/dev/kvm", O_RDWR), KVM_CREATE_VM, 0);
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct kvm_userspace_memory_region memory = {.memory_size = 4096, .userspace_addr = (size_t)page};
    memcpy(page, CODE, sizeof CODE);
    if (ioctl(vm, KVM_SET_USER_MEMORY_REGION, &memory)) return perror("tiny_vmm"), 1;

    pthread_t threads[vcpus];
    pthread_barrier_init(&begin, NULL, vcpus + 1);
    for (int i = 0; i < vcpus; i++) {
        char name[32];
        pthread_create(&threads[i], NULL, run, (void *)(long)ioctl(vm, KVM_CREATE_VCPU, i));
        snprintf(name, sizeof name, "CPU %d/KVM", i);
        pthread_setname_np(threads[i], name);
    }
    puts("ready"), fflush(stdout);
    if (work) sigwait(&go, &number);
    pthread_barrier_wait(&begin);
    long long total = 0;
    for (void *ns; vcpus--; total += (long long)ns) pthread_join(threads[vcpus], &ns);
    printf("%lld\n", total);
}
