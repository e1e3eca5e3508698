/* Prints what the PMU counts for a loop of 10^8 instructions. */
#include <err.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    struct perf_event_attr attr = {.size = sizeof attr, .type = PERF_TYPE_HARDWARE,
                                   .config = PERF_COUNT_HW_INSTRUCTIONS, .exclude_kernel = 1};
    long fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0), before, after, rounds = 50000000;
    if (fd < 0) err(1, "perf_event_open");
    if (read(fd, &before, sizeof before) < 0) err(1, "read");
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(rounds) : : "cc");
    if (read(fd, &after, sizeof after) < 0) err(1, "read");
    printf("%ld", after - before);
}
