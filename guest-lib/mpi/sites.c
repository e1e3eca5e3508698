/* The time in MPI, by the place in the program that called it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "profile.h"

/* A hash table by return address. A site that finds no place within PROBES is left out. */
enum { PLACES = 1024, PROBES = 32 };
static struct place {
    void *caller;
    long long call, calls, ns;
} places[PLACES];

void sites_add(void *caller, enum call call, long long ns) {
    for (int i = 0; i < PROBES; i++) {
        struct place *place = &places[((uintptr_t)caller / 4 + i) % PLACES];
        void *owner = __atomic_load_n(&place->caller, __ATOMIC_RELAXED);
        if (!owner && __atomic_compare_exchange_n(&place->caller, &owner, caller, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
            owner = caller;
            place->call = call;
        }
        if (owner != caller) continue;
        __atomic_fetch_add(&place->calls, 1, __ATOMIC_RELAXED);
        __atomic_fetch_add(&place->ns, ns, __ATOMIC_RELAXED);
        return;
    }
}

static int costliest_place_first(const void *a, const void *b) {
    const struct place *first = a, *second = b;
    return (first->ns < second->ns) - (first->ns > second->ns);
}

void sites_finish(struct rank *rank) {
    qsort(places, PLACES, sizeof *places, costliest_place_first);
    for (int i = 0; i < RANK_SITES && places[i].calls; i++) {
        struct site *site = &rank->sites[i];
        struct link_map *object;
        Dl_info symbol;
        const char *path = "?";
        /* One byte back is still in the call's own instruction, and so on its source line. */
        *site = (struct site){.address = (uintptr_t)places[i].caller - 1, places[i].call, places[i].calls, places[i].ns};
        if (dladdr1(places[i].caller, &symbol, (void **)&object, RTLD_DL_LINKMAP)) {
            site->address -= object->l_addr;
            path = *object->l_name ? object->l_name : (const char *)getauxval(AT_EXECFN);
        }
        char *whole = realpath(path, NULL);
        snprintf(site->path, sizeof site->path, "%s", whole && strlen(whole) < sizeof site->path ? whole : basename(path));
        free(whole);
    }
}

const char *site_file(const struct site *site) { return basename(site->path); }

static int by_place(const void *a, const void *b) {
    const struct site *first = a, *second = b;
    int order = strcmp(site_file(first), site_file(second));
    return order ? order : (first->address > second->address) - (first->address < second->address);
}

static int costliest_site_first(const void *a, const void *b) {
    const struct site *first = a, *second = b;
    return (first->ns < second->ns) - (first->ns > second->ns);
}

void sites_merge(struct job *job) {
    size_t total = (size_t)job->size * RANK_SITES, count = 0;
    struct site *all = calloc(total, sizeof *all);
    if (!all) return;
    for (int i = 0; i < job->size; i++) memcpy(all + (size_t)i * RANK_SITES, job->ranks[i].sites, sizeof job->sites);
    qsort(all, total, sizeof *all, by_place);
    for (size_t i = 0; i < total; i++) {
        if (!all[i].calls) continue;
        if (count && by_place(&all[count - 1], &all[i]) == 0) {
            all[count - 1].calls += all[i].calls;
            all[count - 1].ns += all[i].ns;
        } else {
            all[count++] = all[i];
        }
    }
    qsort(all, count, sizeof *all, costliest_site_first);
    job->site_count = count < RANK_SITES ? count : RANK_SITES;
    memcpy(job->sites, all, job->site_count * sizeof *all);
    free(all);
}
