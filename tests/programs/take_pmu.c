/* Takes every counter of CPU 0 with pinned events, until it is killed. */
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    struct perf_event_attr event = {.size = sizeof event, .config = PERF_COUNT_HW_CPU_CYCLES, .pinned = 1};
    for (int i = 0; i < 32; i++)
        if (syscall(SYS_perf_event_open, &event, -1, 0, -1, 0) < 0) return perror("perf_event_open"), 1;
    fputs("taken\n", stderr);
    pause();
}
