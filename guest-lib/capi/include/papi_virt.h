/* What vpapi adds to PAPI: where a value came from, how far it can be off, and steal.
 *
 *     PAPIX_reading_t reading = PAPIX_READING_INIT;
 *     PAPI_stop(set, values);
 *     PAPIX_get_reading(set, 0, &reading);
 *     printf("%lld from %s\n", reading.value, PAPIX_source_name(reading.source));
 */
#ifndef VPAPI_PAPI_VIRT_H
#define VPAPI_PAPI_VIRT_H

#include "papi.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define PAPIX_SOURCE_ANY 0    /* For PAPIX_set_source: the first source that can count. */
#define PAPIX_SOURCE_PMU 1    /* The PMU of a physical machine. */
#define PAPIX_SOURCE_VPMU 2   /* The PMU that a hypervisor shows this guest. */
#define PAPIX_SOURCE_BROKER 3 /* The agent on this guest's host. */
#define PAPIX_SOURCE_KERNEL 4 /* This machine's kernel. */

/* A reading is either exact, or has one or more of the other flags. */
#define PAPIX_EXACT 0x1    /* All that was counted for the measured code, and nothing else. */
#define PAPIX_BOUNDED 0x2  /* The truth lies from `low` to `high`. */
#define PAPIX_ESTIMATE 0x4 /* The value rests on scaling or on a model. */
#define PAPIX_SCALED 0x8   /* Only `share` of the time was counted. */
#define PAPIX_GAP 0x10     /* A stretch is missing, and `gap` says why. */

#define PAPIX_GAP_NONE 0
#define PAPIX_GAP_DISPLACED 1      /* Other users of the PMU took the counters. */
#define PAPIX_GAP_LOST_RECORDS 2   /* The kernel dropped records of when the thread ran. */
#define PAPIX_GAP_BROKER_LOST 3    /* The agent could not be reached, or was restarted. */
#define PAPIX_GAP_CLOCK_STEPPED 4  /* The guest's clock jumped, as when the VM is paused. */
#define PAPIX_GAP_UNPLACED 5       /* The thread ran on a vCPU that the agent did not follow. */
#define PAPIX_GAP_IMPLAUSIBLE 6    /* An impossible step was left out. */
#define PAPIX_GAP_NO_STEAL_CLOCK 7 /* This guest's kernel does not report steal. */
#define PAPIX_GAP_OTHER 255

/* Start from PAPIX_READING_INIT. Later versions add fields at the end, and write no more than
 * `size` bytes. */
typedef struct PAPIX_reading {
    unsigned int size; /* The caller's sizeof(PAPIX_reading_t). */
    int source;        /* PAPIX_SOURCE_* */
    long long value;
    long long low;      /* The truth is at least this; LLONG_MIN if nothing limits it. */
    long long high;     /* The truth is at most this; LLONG_MAX if nothing limits it. */
    double share;       /* The share of the time that was counted, from 0 to 1. */
    unsigned int flags; /* PAPIX_EXACT and its kin */
    int gap;            /* PAPIX_GAP_* */
} PAPIX_reading_t;
#define PAPIX_READING_INIT {sizeof(PAPIX_reading_t), 0, 0, 0, 0, 0.0, 0, 0}

/* The set's event number `index`, as of the last PAPI_read, PAPI_accum or PAPI_stop. */
int PAPIX_get_reading(int set, int index, PAPIX_reading_t *reading);
/* Nanoseconds that the calling thread ran, without steal. */
int PAPIX_get_virt(PAPIX_reading_t *reading);
/* Nanoseconds that the host took from the calling thread. Use the difference of two readings. */
int PAPIX_get_steal(PAPIX_reading_t *reading);

/* Returns the PAPIX_SOURCE_* that counts the set's event number `index`, or an error code. */
int PAPIX_get_source(int set, int index);
/* Makes a stopped set use this source or fail. It overrides VPAPI_SOURCE. */
int PAPIX_set_source(int set, int source);
/* Makes a stopped set subtract the library's own instructions from its counts. */
int PAPIX_leave_out_own_cost(int set, int on);

/* More events than counters, for a region that repeats. The events are packed into groups that
 * fit, and each repeat counts the next group. One thread at a time may use a rotation. */
typedef struct PAPIX_rotation PAPIX_rotation_t;
int PAPIX_rotation_create(PAPIX_rotation_t **rotation, const char *const *names, int count);
/* Returns the number of groups: every event has a value after that many repeats. */
int PAPIX_rotation_groups(PAPIX_rotation_t *rotation);
int PAPIX_rotation_begin(PAPIX_rotation_t *rotation);
int PAPIX_rotation_end(PAPIX_rotation_t *rotation);
/* The total over all repeats of event number `index`, scaled from the repeats that counted it. */
int PAPIX_rotation_reading(PAPIX_rotation_t *rotation, int index, PAPIX_reading_t *reading);
int PAPIX_rotation_destroy(PAPIX_rotation_t *rotation);

/* "pmu", "vpmu", "broker", "kernel" or "unknown". */
const char *PAPIX_source_name(int source);
/* Why the calling thread's last failed call failed, in words; "" if none has. The text holds
 * until the thread's next failure. */
const char *PAPIX_last_error(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
