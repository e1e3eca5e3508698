/* What one rank records between MPI_Init and MPI_Finalize. */
#ifndef VPAPI_MPI_PROFILE_H
#define VPAPI_MPI_PROFILE_H

#include <mpi.h>
#include <papi_virt.h>
#include <stdbool.h>
#include <stdio.h>

#define EXPORT __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)

/* vpapi-mpi-build makes calls.def from the MPI's own header. */
enum call {
#define CALL(Name) CALL_##Name,
#define C_CALL(...)
#define FORTRAN_CALL(...)
#include <calls.def>
    CALLS
};

enum { UNKNOWN_BYTES = -1, MAX_EVENTS = 8, NAME_BYTES = 128, CAUSE_BYTES = 256 };
/* Size class N has the messages of less than 2^N bytes that no lower class has. The last has the rest. */
enum { SIZES = 41 };
/* How many of its costliest call sites a rank reports. */
enum { RANK_SITES = 16 };

/* Only `long long`, so that ranks can be summed as arrays. */
struct tally {
    long long calls, ns, bytes;
    long long unsized; /* Calls whose bytes are not in `bytes`. */
    long long sizes[SIZES];
};

/* A place in the program that calls MPI. */
struct site {
    char path[NAME_BYTES];
    long long address; /* In that file, as addr2line takes it. */
    long long call, calls, ns;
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
    long long others_mpi_ns; /* The time in MPI of all its other threads. */
    int figure_count;
    struct figure figures[FIRST_EVENT + MAX_EVENTS];
    struct site sites[RANK_SITES];
};

struct job {
    int size;
    struct rank *ranks;
    struct tally tallies[CALLS];
    int site_count;
    const char *unseen; /* Why ranks may have waited where the profiler did not see it, or null. */
    struct site sites[RANK_SITES];
};

/* profile.c. A wrapper brackets its call with `enter` and `leave`. */
void profile_start(void);
void profile_finish(void);
/* The time, or a negative number for a call that MPI makes within another. */
long long enter(void);
void leave(enum call call, long long entered, long long bytes, void *caller);

/* sites.c */
void sites_add(void *caller, enum call call, long long ns);
void sites_finish(struct rank *rank);
/* The last part of its path. */
const char *site_file(const struct site *site);
/* Sums the ranks' sites into the job's. */
void sites_merge(struct job *job);

/* figures.c */
void figures_start(struct rank *rank);
/* `rank` must have its real time. */
void figures_stop(struct rank *rank);

/* bytes.c */
long long item_bytes(long long count, MPI_Datatype type);
/* Each of `counts` is an `int` or an `MPI_Count`, of `width` bytes. */
long long sum_of(const void *counts, size_t width, long long length);
long long size_of(MPI_Comm comm);
int rank_in(MPI_Comm comm);
bool joins_groups(MPI_Comm comm);

/* summary.c */
extern const char *const call_names[CALLS];
const char *find_unseen_waiting(const struct job *job);
/* Writes other people's text so that it cannot steer the terminal. */
void write_plain(FILE *out, int width, const char *text);
/* How much longer than the others, on average, a rank was outside MPI; 0 if not notably. */
void find_delays(const struct job *job, long long *delays_ns);
void write_text(FILE *out, const struct job *job, const long long *delays_ns);

/* json.c */
/* A job that MPI_Comm_spawn has started writes beside `path`. */
void write_json(const char *path, bool is_spawned, const struct job *job, const long long *delays_ns);

#endif
