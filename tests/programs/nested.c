/* Spends its time in known places, for the tests of names and callers.
 *
 * usage: nested TURNS [threads | jit] */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static long turns;

static inline __attribute__((always_inline)) void count_to(long end) {
    for (volatile long turn = 0; turn < end; turn++) {} /* the hot line */
}

__attribute__((noipa)) static void innermost(long end) { count_to(end); }

__attribute__((noipa)) void middle(long end) {
    innermost(end);
    __asm__ volatile("");
}

__attribute__((noipa)) void *helper(void *unused) {
    pthread_setname_np(pthread_self(), "helper");
    count_to(turns / 2);
    return unused;
}

/* The same loop in memory that belongs to no file, named as a JIT compiler would name it. */
static void jit(void) {
    char path[64];
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx 80 compiled code\n", (unsigned long)memcpy(page, innermost, 0x80));
    fclose(map);
    __builtin___clear_cache(page, (char *)page + 0x80);
    ((void (*)(long))page)(turns);
    puts(path);
}

int main(int argc, char **argv) {
    pthread_t thread;
    turns = atol(argv[1]);
    if (argc > 2 && !strcmp(argv[2], "jit")) return jit(), 0;
    if (argc > 2) pthread_create(&thread, NULL, helper, NULL);
    middle(turns);
    if (argc > 2) pthread_join(thread, NULL);
    return 0;
}
