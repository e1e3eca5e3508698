/* What one rank records between MPI_Init and MPI_Finalize. */
#ifndef VPAPI_MPI_PROFILE_H
#define VPAPI_MPI_PROFILE_H

#include <mpi.h>
#include <papi_virt.h>
#include <stdbool.h>
#include <stdio.h>

enum call {
#define CALL(Name, ...) CALL_##Name,
#include "calls.def"
    CALLS
};

enum { UNKNOWN_BYTES = -1, MAX_EVENTS = 8, NAME_BYTES = 128, CAUSE_BYTES = 256 };

/* Only `long long`, so that ranks can be summed as arrays. */
struct tally {
    long long calls, ns, bytes;
    long long unsized; /* Calls whose bytes are not in `bytes`. */
};

/* A reading, unless there is a cause why not. */
struct figure {
    char name[NAME_BYTES], cause[CAUSE_BYTES];
    PAPIX_reading_t reading;
};

enum { VIRTUAL_TIME, STEAL_TIME, FIRST_EVENT };

/* The times are those of the thread that called MPI_Init. */
struct rank {
    char host[NAME_BYTES];
    long long wall_ns, mpi_ns;
    int figure_count;
    struct figure figures[FIRST_EVENT + MAX_EVENTS];
};

struct job {
    int size;
    struct rank *ranks;
    struct tally tallies[CALLS];
};

/* profile.c. A wrapper brackets its call with `enter` and `leave`. */
void profile_start(void);
void profile_finish(void);
/* The time, or a negative number for a call that MPI makes within another. */
long long enter(void);
void leave(enum call call, long long entered, long long bytes);

/* figures.c */
void figures_start(struct rank *rank);
void figures_stop(struct rank *rank);

/* bytes.c */
long long item_bytes(long long count, MPI_Datatype type);
long long message_bytes(int count, MPI_Datatype type, int peer);
long long sum_of(const int *counts, long long length);
long long size_of(MPI_Comm comm);
int rank_in(MPI_Comm comm);
bool joins_groups(MPI_Comm comm);

/* summary.c */
extern const char *const call_names[CALLS];
/* How much longer than the others, on average, a rank was outside MPI; 0 if not notably. */
void find_delays(const struct job *job, long long *delays_ns);
void write_text(FILE *out, const struct job *job, const long long *delays_ns);

/* json.c */
void write_json(const char *path, const struct job *job, const long long *delays_ns);

#endif
