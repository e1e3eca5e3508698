/* The summary for programs. It has only whole numbers, which no locale changes. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "profile.h"

/* Bytes beyond ASCII are read as Latin-1, since a name may be cut short or in any encoding. */
static void write_string(FILE *out, const char *text) {
    fputc('"', out);
    for (; *text; text++) {
        if (*text >= ' ' && *text <= '~' && !strchr("\"\\", *text)) fputc(*text, out);
        else fprintf(out, "\\u%04x", (unsigned char)*text);
    }
    fputc('"', out);
}

static void write_figure(FILE *out, const struct figure *figure) {
    const PAPIX_reading_t *reading = &figure->reading;
    write_string(out, figure->name);
    if (*figure->cause) {
        fputs(": {\"unknown\": ", out), write_string(out, figure->cause), fputc('}', out);
        return;
    }
    fprintf(out, ": {\"value\": %lld, \"source\": \"%s\"", reading->value, PAPIX_source_name(reading->source));
    if (reading->flags & PAPIX_BOUNDED) {
        if (reading->low != LLONG_MIN) fprintf(out, ", \"low\": %lld", reading->low);
        if (reading->high != LLONG_MAX) fprintf(out, ", \"high\": %lld", reading->high);
    }
    if (reading->flags & (PAPIX_ESTIMATE | PAPIX_SCALED)) fputs(", \"estimate\": true", out);
    if (reading->flags & PAPIX_GAP) fprintf(out, ", \"gap\": %d", reading->gap);
    fputc('}', out);
}

static void write_sizes(FILE *out, const struct tally *tally) {
    const char *comma = "";
    fputs(", \"sizes\": [", out);
    for (int i = 1; i < SIZES; i++) {
        if (!tally->sizes[i]) continue;
        fprintf(out, "%s{\"from_bytes\": %lld, \"calls\": %lld}", comma, 1LL << (i - 1), tally->sizes[i]);
        comma = ", ";
    }
    fputc(']', out);
}

static void write_job(FILE *out, const struct job *job, const long long *delays_ns) {
    const char *comma = "";
    fputs("{\"format\": \"vpapi-mpi\", \"version\": 1,\n\"functions\": {", out);
    for (int i = 0; i < CALLS; i++) {
        const struct tally *tally = &job->tallies[i];
        if (tally->calls == 0) continue;
        fprintf(out, "%s\n  \"%s\": {\"calls\": %lld, \"ns\": %lld, \"bytes\": ", comma, call_names[i], tally->calls, tally->ns);
        if (tally->unsized) fputs("null", out);
        else fprintf(out, "%lld", tally->bytes);
        write_sizes(out, tally);
        fputc('}', out);
        comma = ",";
    }
    fputs("},\n\"sites\": [", out);
    for (int i = 0; i < job->site_count; i++) {
        const struct site *site = &job->sites[i];
        fprintf(out, "%s\n  {\"function\": \"%s\", \"file\": ", i ? "," : "", call_names[site->call]);
        write_string(out, site_file(site));
        fputs(", \"path\": ", out);
        write_string(out, site->path);
        fprintf(out, ", \"address\": %lld, \"calls\": %lld, \"ns\": %lld}", site->address, site->calls, site->ns);
    }
    fputs("],\n\"ranks\": [", out);
    for (int i = 0; i < job->size; i++) {
        const struct rank *rank = &job->ranks[i];
        fprintf(out, "%s\n  {\"rank\": %d, \"wall_ns\": %lld, \"mpi_ns\": %lld, \"host\": ", i ? "," : "", i, rank->wall_ns, rank->mpi_ns);
        write_string(out, rank->host);
        fputs(", \"values\": {", out);
        for (int j = 0; j < rank->figure_count; j++) fputs(j ? ", " : "", out), write_figure(out, &rank->figures[j]);
        fputs("}}", out);
    }
    fputs("],\n\"waited_for\": [", out);
    comma = "";
    for (int i = 0; i < job->size; i++) {
        if (!delays_ns[i]) continue;
        fprintf(out, "%s{\"rank\": %d, \"delay_ns\": %lld}", comma, i, delays_ns[i]);
        comma = ", ";
    }
    fputc(']', out);
    if (job->unseen) fputs(",\n\"unseen\": ", out), write_string(out, job->unseen);
    fputs("}\n", out);
}

static void complain(const char *path, const char *cause) {
    fputs("vpapi-mpi: cannot write ", stderr), write_plain(stderr, 0, path), fprintf(stderr, ": %s\n", cause);
}

/* `path`, with a dot and `infix` before its extension. */
static void with_infix(char result[PATH_MAX], const char *path, const char *infix) {
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path, *extension = strrchr(name, '.');
    if (!extension || extension == name) extension = name + strlen(name);
    snprintf(result, PATH_MAX, "%.*s.%s%s", (int)(extension - path), path, infix, extension);
}

/* Keeps the summary of a requeued Slurm job's earlier attempt, if there is one. */
static void keep_earlier_attempt(const char *path) {
    char infix[32], aside[PATH_MAX];
    const char *restarts = getenv("SLURM_RESTART_COUNT");
    if (!restarts || atoi(restarts) <= 0) return;
    snprintf(infix, sizeof infix, "before-restart%d", atoi(restarts));
    with_infix(aside, path, infix);
    if (access(aside, F_OK) != 0) rename(path, aside);
}

/* The file appears whole or not at all. */
void write_json(const char *path, bool is_spawned, const struct job *job, const long long *delays_ns) {
    char draft[PATH_MAX + 32], infix[NAME_BYTES + 32], beside[PATH_MAX];
    struct stat old;
    if (stat(path, &old) == 0 && !S_ISREG(old.st_mode)) {
        complain(path, "it is not a regular file");
        return;
    }
    if (is_spawned) {
        snprintf(infix, sizeof infix, "spawned-%s-%d", job->ranks->host, (int)getpid());
        with_infix(beside, path, infix);
        path = beside;
    }
    keep_earlier_attempt(path);
    snprintf(draft, sizeof draft, "%s.%d.new", path, (int)getpid());
    FILE *out = fopen(draft, "wx");
    if (out) {
        write_job(out, job, delays_ns);
        bool is_written = !ferror(out);
        if (fclose(out) == 0 && is_written && rename(draft, path) == 0) return;
    }
    complain(path, strerror(errno));
    if (out) unlink(draft);
}
