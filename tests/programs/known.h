/* Work of known size, and readings as lines of JSON. */
#ifndef KNOWN_H
#define KNOWN_H

#include <papi_virt.h>
#include <stdio.h>
#include <stdlib.h>

/* Retires `n` instructions, half of them branches. `n` is even and at least 2. */
static inline void run_instructions(long long n) {
    n /= 2;
#if defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(n) : : "cc");
#else
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(n) : : "cc");
#endif
}

/* Runs the instruction that marks are made of. */
static inline void cause_exit(void) {
#if defined(__aarch64__)
    __asm__ volatile("mrs x0, ctr_el0" : : : "x0");
#else
    __asm__ volatile("xor %%eax, %%eax; cpuid" : : : "eax", "ebx", "ecx", "edx");
#endif
}

/* Ends the program with the cause if a PAPI call fails. */
#define MUST(call) must(#call, (call))
static inline int must(const char *call, int status) {
    if (__builtin_expect(status < 0, 0)) {
        fprintf(stderr, "%s: %s: %s\n", call, PAPI_strerror(status), PAPIX_last_error());
        exit(1);
    }
    return status;
}

static inline void print_reading(const char *name, long long truth, const PAPIX_reading_t *r) {
    printf("{\"name\":\"%s\",\"truth\":%lld,\"value\":%lld,\"low\":%lld,\"high\":%lld,"
           "\"source\":\"%s\",\"flags\":%u,\"share\":%f,\"gap\":%d}\n",
           name, truth, r->value, r->low, r->high, PAPIX_source_name(r->source), r->flags, r->share, r->gap);
    fflush(stdout);
}

/* Prints the latest reading of a set's event. */
static inline void print_event(const char *name, long long truth, int set, int index) {
    PAPIX_reading_t reading = PAPIX_READING_INIT;
    MUST(PAPIX_get_reading(set, index, &reading));
    print_reading(name, truth, &reading);
}

#endif
