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
#define PAPIX_SOURCE_PROGRAM 5 /* The program's own counters, or its calls of libc. */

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
#define PAPIX_GAP_STOPPED_COUNTER 8 /* A vPMU's counter stood still, or has never counted. */
#define PAPIX_GAP_UNFOLLOWED 9     /* perf did not follow all of the work, as with a set-uid program. */
#define PAPIX_GAP_THROTTLED 10     /* A signal handler reads faster than the broker answers. */
#define PAPIX_GAP_RESOURCE_LIMIT 11 /* Too little locked memory, or too few descriptors. */
#define PAPIX_GAP_SATURATED 12     /* A device's counter has stopped at its highest value. */
#define PAPIX_GAP_RESET 13         /* Another event set reset a software-defined event. */
#define PAPIX_GAP_UNDEFINED 14     /* The event is not registered, or its formula divides by zero. */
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

/* Writes the report of the high-level regions, as `exit` would. Call it before `_exit` or `exec`.
 * Later regions of this process are not stored. */
int PAPIX_hl_finish(void);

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

/* ---- Buffered samples ----
 *
 *     PAPI_sample_options_t options = PAPI_SAMPLE_OPTIONS_INIT;
 *     PAPI_sampler_t *sampler;
 *     options.frequency = 1000;
 *     options.file = "perf.data";
 *     PAPI_sample_init(&sampler, "PAPI_TOT_CYC", &options);
 *     PAPI_sample_start(sampler);
 *     work();
 *     PAPI_sample_stop(sampler);
 *     PAPI_sample_destroy(sampler);
 */

/* For the options. What cannot be had makes PAPI_sample_init fail with PAPI_ENOSUPP. */
#define PAPI_SAMPLE_CALLERS 0x1 /* Follow the frame pointers. */
#define PAPI_SAMPLE_PRECISE 0x2 /* Use PEBS or IBS. */
#define PAPI_SAMPLE_MEMORY 0x4  /* That, with data address, latency and level. */
#define PAPI_SAMPLE_INHERIT 0x8 /* Also sample the threads and processes that the caller starts. */

/* For a sample. */
#define PAPI_SAMPLE_KERNEL 0x10  /* `address` is the kernel's. */
#define PAPI_SAMPLE_EXACT 0x20   /* It is that of the very instruction, and not a later one. */
#define PAPI_SAMPLE_LOAD 0x40
#define PAPI_SAMPLE_STORE 0x80
#define PAPI_SAMPLE_REMOTE 0x100 /* `level` belongs to another node or core complex. */

#define PAPI_LEVEL_UNKNOWN 0
#define PAPI_LEVEL_L1 1
#define PAPI_LEVEL_FILL_BUFFER 2
#define PAPI_LEVEL_L2 3
#define PAPI_LEVEL_L3 4
#define PAPI_LEVEL_OTHER_CACHE 5
#define PAPI_LEVEL_RAM 6
#define PAPI_LEVEL_FAR_MEMORY 7 /* Persistent or CXL memory. */
#define PAPI_LEVEL_UNCACHED 8

/* It and its callers last until the handler returns. Later versions add fields at the end. */
typedef struct PAPI_sample {
    void *address;
    long long time;   /* Nanoseconds of CLOCK_MONOTONIC_RAW. */
    long long period; /* How many events the sample stands for. */
    int process, thread, cpu;
    unsigned int flags;   /* PAPI_SAMPLE_KERNEL and its kin */
    void *const *callers; /* `depth` return addresses, the innermost first. */
    int depth;
    int level;          /* PAPI_LEVEL_*: where the data was found. */
    void *data_address; /* NULL if the CPU did not tell. */
    long long latency;  /* Core cycles; -1 if the CPU did not tell. */
} PAPI_sample_t;

/* Runs on a thread of the library's, or in PAPI_sample_flush and PAPI_sample_stop, one call at a
 * time and never in a signal. It must not call PAPI_sample_* functions. */
typedef void (*PAPI_sample_handler_t)(const PAPI_sample_t *sample, void *data);

/* Start from PAPI_SAMPLE_OPTIONS_INIT. Set `period` or `frequency`, and `file`, `handler` or both. */
typedef struct PAPI_sample_options {
    unsigned int size;      /* The caller's sizeof(PAPI_sample_options_t). */
    unsigned int flags;     /* PAPI_SAMPLE_CALLERS and its kin */
    long long period;       /* Events between two samples. */
    long long frequency;    /* Samples in a second of running. */
    long long buffer_bytes; /* For each of the kernel's buffers; 0 for 256 KiB. */
    int source;             /* PAPIX_SOURCE_* */
    const char *file;       /* Gets a recording in perf.data format. */
    PAPI_sample_handler_t handler;
    void *data;
} PAPI_sample_options_t;
#define PAPI_SAMPLE_OPTIONS_INIT {sizeof(PAPI_sample_options_t), 0, 0, 0, 0, 0, 0, 0, 0}

/* Why an unknown number of samples may be missing. */
#define PAPI_FLAW_DISPLACED 0x1     /* Other users of the PMU took the counter. */
#define PAPI_FLAW_THROTTLED 0x2     /* The samples came too fast, and were held back. */
#define PAPI_FLAW_OVERRUN 0x4       /* A buffer was full. */
#define PAPI_FLAW_BROKER_LOST 0x8   /* The agent could not be reached, or was restarted. */
#define PAPI_FLAW_CLOCK_STEPPED 0x10 /* The guest's clock jumped, as when the VM is paused. */
#define PAPI_FLAW_UNPLACED 0x20     /* A thread ran on a vCPU that the agent did not follow. */
#define PAPI_FLAW_OTHER 0x8000

typedef struct PAPI_sample_summary {
    unsigned int size;  /* The caller's sizeof(PAPI_sample_summary_t). */
    int source;         /* PAPIX_SOURCE_* */
    long long samples;  /* Samples that were handed over. */
    long long lost;     /* Samples that were due, and were not. */
    long long doubtful; /* The broker's samples that were too close to a context switch to be sure whose. */
    unsigned int flaws; /* PAPI_FLAW_* */
} PAPI_sample_summary_t;
#define PAPI_SAMPLE_SUMMARY_INIT {sizeof(PAPI_sample_summary_t), 0, 0, 0, 0, 0}

/* Makes a stopped sampler for the calling thread. `event` is a name with one counter behind it,
 * or with PAPI_SAMPLE_MEMORY also "mem-loads" or "mem-stores". It needs no event set. */
typedef struct PAPI_sampler PAPI_sampler_t;
int PAPI_sample_init(PAPI_sampler_t **sampler, const char *event, const PAPI_sample_options_t *options);
int PAPI_sample_start(PAPI_sampler_t *sampler);
/* Hands over the samples so far. That also happens five times a second, and at a stop. */
int PAPI_sample_flush(PAPI_sampler_t *sampler);
int PAPI_sample_stop(PAPI_sampler_t *sampler);
/* The totals since PAPI_sample_init. They are complete while the sampler is stopped. */
int PAPI_sample_summary(PAPI_sampler_t *sampler, PAPI_sample_summary_t *summary);
int PAPI_sample_destroy(PAPI_sampler_t *sampler);

/* The same for the overflows or the profile of a set, from its latest start to its stop. */
int PAPIX_get_overflow_summary(int set, PAPI_sample_summary_t *summary);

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
