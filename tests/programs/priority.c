/* Puts every thread of a process before all ordinary ones, or behind them.
 * usage: priority first|last PID */
#define _GNU_SOURCE
#include <dirent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    char path[64];
    if (argc != 3) return 2;
    int first = strcmp(argv[1], "first") == 0;
    snprintf(path, sizeof path, "/proc/%d/task", atoi(argv[2]));
    DIR *tasks = opendir(path);
    if (!tasks) return perror(path), 1;
    for (struct dirent *task; (task = readdir(tasks));) {
        int id = atoi(task->d_name);
        if (id && sched_setscheduler(id, first ? SCHED_FIFO : SCHED_IDLE, &(struct sched_param){first})) return perror(path), 1;
    }
}
