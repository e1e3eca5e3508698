/* Which ranks the others waited for, and the summary for people. */
#include <stdlib.h>
#include <string.h>

#include "profile.h"

const char *const call_names[CALLS] = {
#define CALL(Name) "MPI_" #Name,
#define C_CALL(...)
#define FORTRAN_CALL(...)
#include <calls.def>
};

/* A delay is notable from this part of the job's time on. */
static const double NOTABLE = 0.1;
/* A larger job's table has these first ranks, and as many that were waited for. */
enum { ROWS = 32 };
enum { SITE_ROWS = 5 };

static long long outside_ns(const struct rank *rank) { return rank->wall_ns - rank->mpi_ns; }

const char *find_unseen_waiting(const struct job *job) {
    int version = 0, subversion = 0;
    long long calls = 0;
    PMPI_Get_version(&version, &subversion);
    if (version > MPI_VERSION) return "the profiler was built for an older MPI; run vpapi-mpi-build again";
    for (int i = 0; i < CALLS; i++) calls += job->tallies[i].calls;
    if (calls == 0 && job->size > 1) return "the profiler saw no call, so the program makes none or goes round it";
    for (int i = 0; i < job->size; i++) {
        const struct rank *rank = &job->ranks[i];
        if (rank->others_mpi_ns > NOTABLE * rank->wall_ns) return "ranks wait in other threads than the one that called MPI_Init";
    }
    return NULL;
}

/* All ranks start and end together, so one's extra time outside MPI is the others' extra time in it. */
void find_delays(const struct job *job, long long *delays_ns) {
    double total = 0;
    for (int i = 0; i < job->size; i++) total += outside_ns(&job->ranks[i]);
    for (int i = 0; i < job->size && job->size > 1; i++) {
        double own = outside_ns(&job->ranks[i]), delay = own - (total - own) / (job->size - 1);
        delays_ns[i] = delay > NOTABLE * job->ranks[i].wall_ns ? delay : 0;
    }
}

void write_plain(FILE *out, int width, const char *text) {
    for (int padding = width - strlen(text); padding > 0; padding--) fputc(' ', out);
    for (; *text; text++) fputc(*text >= ' ' && *text <= '~' ? *text : '?', out);
}

static int by_time(const void *a, const void *b) {
    long long first = (*(const struct tally *const *)a)->ns, second = (*(const struct tally *const *)b)->ns;
    return (first < second) - (first > second);
}

static void write_calls(FILE *out, const struct job *job) {
    const struct tally *order[CALLS];
    for (int i = 0; i < CALLS; i++) order[i] = &job->tallies[i];
    qsort(order, CALLS, sizeof *order, by_time);
    fprintf(out, "  %-26s %12s %12s %16s  %s\n", "function", "calls", "seconds", "bytes sent", "commonest size");
    for (int i = 0; i < CALLS; i++) {
        const struct tally *tally = order[i];
        if (tally->calls == 0) continue;
        fprintf(out, "  %-26s %12lld %12.3f ", call_names[tally - job->tallies], tally->calls, tally->ns / 1e9);
        if (tally->unsized) fprintf(out, "%16s", "unknown");
        else fprintf(out, "%16lld", tally->bytes);
        int size = 0;
        for (int j = 1; j < SIZES; j++) size = tally->sizes[j] > tally->sizes[size] ? j : size;
        if (size) fprintf(out, "  %lld to %lld", 1LL << (size - 1), (1LL << size) - 1);
        fputc('\n', out);
    }
}

static void write_sites(FILE *out, const struct job *job) {
    fprintf(out, "  %-26s %12s %12s  %s\n", "costliest call sites", "calls", "seconds", "for addr2line");
    for (int i = 0; i < job->site_count && i < SITE_ROWS; i++) {
        const struct site *site = &job->sites[i];
        fprintf(out, "  %-26s %12lld %12.3f  ", call_names[site->call], site->calls, site->ns / 1e9);
        write_plain(out, 0, site_file(site)), fprintf(out, " %#llx\n", site->address);
    }
}

static void write_figure(FILE *out, const struct figure *figure, bool is_time) {
    char text[48] = "unknown";
    const PAPIX_reading_t *reading = &figure->reading;
    const char *doubt = reading->flags & PAPIX_EXACT ? "" : "~";
    if (!*figure->cause && is_time) snprintf(text, sizeof text, "%s%.3f", doubt, reading->value / 1e9);
    else if (!*figure->cause) snprintf(text, sizeof text, "%s%lld %s", doubt, reading->value, PAPIX_source_name(reading->source));
    fprintf(out, " %*s", is_time ? 10 : 22, text);
}

static void write_ranks(FILE *out, const struct job *job, const long long *delays_ns) {
    const struct rank *first = job->ranks;
    int shown = 0;
    fprintf(out, "  %6s %10s %10s %10s %10s", "rank", "in MPI s", "outside s", "virtual s", "steal s");
    for (int i = FIRST_EVENT; i < first->figure_count; i++) fputc(' ', out), write_plain(out, 22, first->figures[i].name);
    fputs("  host\n", out);
    for (int i = 0; i < job->size && shown < 2 * ROWS; i++) {
        const struct rank *rank = &job->ranks[i];
        if (i >= ROWS && !delays_ns[i]) continue;
        shown++;
        fprintf(out, "  %6d %10.3f %10.3f", i, rank->mpi_ns / 1e9, outside_ns(rank) / 1e9);
        for (int j = 0; j < rank->figure_count; j++) write_figure(out, &rank->figures[j], j < FIRST_EVENT);
        fputs("  ", out), write_plain(out, 0, rank->host), fputc('\n', out);
    }
    if (shown < job->size) fprintf(out, "  and %d more ranks, which VPAPI_MPI_OUTPUT=FILE keeps\n", job->size - shown);
}

/* For each figure, the cause of the first rank that lacks it. */
static void write_causes(FILE *out, const struct job *job) {
    fputs("  ~ not exact\n", out);
    for (int i = 0; i < FIRST_EVENT + MAX_EVENTS; i++) {
        for (int j = 0; j < job->size; j++) {
            const struct figure *figure = &job->ranks[j].figures[i];
            if (!*figure->cause) continue;
            fputs("  ", out), write_plain(out, 0, figure->name);
            fputs(" is unknown: ", out), write_plain(out, 0, figure->cause), fputc('\n', out);
            break;
        }
    }
}

static void write_delays(FILE *out, const struct job *job, const long long *delays_ns) {
    int named = 0;
    if (job->unseen) {
        fprintf(out, "Who waited for whom is unknown: %s.\n", job->unseen);
        return;
    }
    for (int i = 0; i < job->size; i++) {
        if (!delays_ns[i] || ++named > ROWS) continue;
        fprintf(out, "The others waited for rank %d: it was outside MPI for %.3f s longer than they were.\n", i,
                delays_ns[i] / 1e9);
    }
    if (named > ROWS) fprintf(out, "They also waited for %d more ranks.\n", named - ROWS);
    if (named == 0) fprintf(out, "No rank was outside MPI for longer than the others by over %.0f%% of the time.\n", 100 * NOTABLE);
}

void write_text(FILE *out, const struct job *job, const long long *delays_ns) {
    fprintf(out, "\nvpapi-mpi: %d ranks, %.3f s from MPI_Init to MPI_Finalize\n\n", job->size, job->ranks->wall_ns / 1e9);
    write_calls(out, job);
    fputc('\n', out);
    write_sites(out, job);
    fputc('\n', out);
    write_ranks(out, job, delays_ns);
    write_causes(out, job);
    fputc('\n', out);
    write_delays(out, job, delays_ns);
}
