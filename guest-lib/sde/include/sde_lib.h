/* Software-defined events: counters of your own, which any PAPI tool can read. Link with -lsde.
 *
 *     static long long iterations;
 *     papi_handle_t library = papi_sde_init("SOLVER");
 *     papi_sde_register_counter(library, "ITERS", PAPI_SDE_RO | PAPI_SDE_DELTA,
 *                               PAPI_SDE_long_long, &iterations);
 *
 * A tool then counts the event sde:::SOLVER::ITERS. Unless its comment says otherwise, a function
 * returns SDE_OK or a negative code, and PAPI_VERBOSE=1 prints the cause. All are thread-safe. */
#ifndef PAPI_SDE_LIB_H
#define PAPI_SDE_LIB_H

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define PAPI_SDE_VERSION_NUMBER(major, minor) ((major) << 16 | (minor))
#define PAPI_SDE_VERSION PAPI_SDE_VERSION_NUMBER(1,0)

/* A mode is the sum of one of each pair. A DELTA is counted from PAPI_start, and an INSTANT is
 * read as it stands. PAPI_write needs RW. */
#define PAPI_SDE_RO 0x00
#define PAPI_SDE_RW 0x01
#define PAPI_SDE_DELTA 0x00
#define PAPI_SDE_INSTANT 0x10

/* A counter's type. A tool reads the last two as the bits of a double. */
#define PAPI_SDE_long_long 0
#define PAPI_SDE_int 1
#define PAPI_SDE_double 2
#define PAPI_SDE_float 3

/* How a group combines its members. */
#define PAPI_SDE_SUM 0
#define PAPI_SDE_MAX 1
#define PAPI_SDE_MIN 2

#define SDE_OK 0
#define SDE_EINVAL (-1)
#define SDE_ENOMEM (-2)
#define SDE_ECMP (-4)
#define SDE_ENOEVNT (-7)
#define SDE_EMISC (-14)

/* For a tool: these turn a variable that PAPI_read has filled into what it holds. */
#define GET_FLOAT_SDE(value) (*(float *)&(value))
#define GET_DOUBLE_SDE(value) (*(double *)&(value))
#define GET_SDE_RECORDER_ADDRESS(value, type) ((type *)(value))

/* Other names of functions, and of the members of papi_sde_fptr_struct_t. */
#define papi_sde_register_fp_counter papi_sde_register_counter_cb
#define papi_sde_destroy_counter papi_sde_unregister_counter
#define papi_sde_destroy_counting_set papi_sde_unregister_counter
#define register_fp_counter register_counter_cb
#define destroy_counter unregister_counter
#define destroy_counting_set unregister_counter

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef void *papi_handle_t;
typedef long long (*papi_sde_fptr_t)(void *argument);
typedef int (*papi_sde_cmpr_fptr_t)(void *);

/* A counting set reads as the address of such a list. The reader frees each node and its `ptr`. */
typedef struct cset_list_object_s {
    uint32_t count;
    uint32_t type_id;
    size_t type_size;
    void *ptr;
    struct cset_list_object_s *next;
} cset_list_object_t;

/* ---- A library and its events ---- */

/* Returns the same handle for the same name. */
papi_handle_t papi_sde_init(const char *library_name);
/* Unregisters all of the library's events. */
int papi_sde_shutdown(papi_handle_t library);
int papi_sde_unregister_counter(papi_handle_t library, const char *name);
int papi_sde_describe_counter(papi_handle_t library, const char *name, const char *description);
/* A group is an event too. It is made when it gets its first member. */
int papi_sde_add_counter_to_group(papi_handle_t library, const char *name, const char *group,
                                  uint32_t operation);
/* Returns the handle of a created counter, a recorder or a counting set, or NULL. */
void *papi_sde_get_counter_handle(papi_handle_t library, const char *name);

/* ---- Your own variables and functions. They must last until they are unregistered. A name
 * that is registered already keeps its meaning. ---- */

int papi_sde_register_counter(papi_handle_t library, const char *name, int mode, int type,
                              void *counter);
/* The callback may call papi_sde_inc_counter, and no other of these functions. */
int papi_sde_register_counter_cb(papi_handle_t library, const char *name, int mode, int type,
                                 papi_sde_fptr_t callback, void *argument);

/* ---- Counters that libsde keeps. Each increment is atomic, and can overflow at once. ---- */

int papi_sde_create_counter(papi_handle_t library, const char *name, int mode, void **counter);
int papi_sde_inc_counter(void *counter, long long increment);
int papi_sde_reset_counter(void *counter);

/* ---- Recorders. NAME reads as the address of a copy of the values, and NAME:CNT as their number.
 * With `compare`, NAME:MIN, :Q1, :MED, :Q3 and :MAX read as the address of a copy of that value.
 * The reader frees the copies. ---- */

int papi_sde_create_recorder(papi_handle_t library, const char *name, size_t size,
                             int (*compare)(const void *, const void *), void **recorder);
int papi_sde_record(void *recorder, size_t size, const void *value);
int papi_sde_reset_recorder(void *recorder);
int papi_sde_compare_long_long(const void *a, const void *b);
int papi_sde_compare_int(const void *a, const void *b);
int papi_sde_compare_double(const void *a, const void *b);
int papi_sde_compare_float(const void *a, const void *b);

/* ---- Counting sets. Elements are the same if their type and first `key_size` bytes are.
 * PAPI_start and PAPI_reset empty the set. ---- */

int papi_sde_create_counting_set(papi_handle_t library, const char *name, void **set);
int papi_sde_counting_set_insert(void *set, size_t size, size_t key_size, const void *element,
                                 uint32_t type_id);
int papi_sde_counting_set_remove(void *set, size_t key_size, const void *element, uint32_t type_id);

/* ---- Listing events without running the program: papi_native_avail -sde FILE ---- */

typedef struct papi_sde_fptr_struct_s {
    papi_handle_t (*init)(const char *);
    int (*shutdown)(papi_handle_t);
    int (*register_counter)(papi_handle_t, const char *, int, int, void *);
    int (*register_counter_cb)(papi_handle_t, const char *, int, int, papi_sde_fptr_t, void *);
    int (*unregister_counter)(papi_handle_t, const char *);
    int (*describe_counter)(papi_handle_t, const char *, const char *);
    int (*add_counter_to_group)(papi_handle_t, const char *, const char *, uint32_t);
    int (*create_counter)(papi_handle_t, const char *, int, void **);
    int (*inc_counter)(void *, long long);
    int (*create_recorder)(papi_handle_t, const char *, size_t, int (*)(const void *, const void *),
                           void **);
    int (*create_counting_set)(papi_handle_t, const char *, void **);
    int (*counting_set_insert)(void *, size_t, size_t, const void *, uint32_t);
    int (*counting_set_remove)(void *, size_t, const void *, uint32_t);
    int (*record)(void *, size_t, const void *);
    int (*reset_recorder)(void *);
    int (*reset_counter)(void *);
    void *(*get_counter_handle)(papi_handle_t, const char *);
} papi_sde_fptr_struct_t;

/* Your library defines this, and registers its events through `functions`. */
papi_handle_t papi_sde_hook_list_events(papi_sde_fptr_struct_t *functions);

#define POPULATE_SDE_FPTR_STRUCT(functions) \
    do { \
        papi_sde_fptr_struct_t papi_sde_all = { \
            papi_sde_init, papi_sde_shutdown, papi_sde_register_counter, \
            papi_sde_register_counter_cb, papi_sde_unregister_counter, papi_sde_describe_counter, \
            papi_sde_add_counter_to_group, papi_sde_create_counter, papi_sde_inc_counter, \
            papi_sde_create_recorder, papi_sde_create_counting_set, papi_sde_counting_set_insert, \
            papi_sde_counting_set_remove, papi_sde_record, papi_sde_reset_recorder, \
            papi_sde_reset_counter, papi_sde_get_counter_handle}; \
        (functions) = papi_sde_all; \
    } while (0)

/* ---- Messages on standard error, in the manner of printf ---- */

extern int _sde_be_verbose, _sde_debug;
#define SDE_ERROR(...) \
    ((void)(_sde_be_verbose && fprintf(stderr, __VA_ARGS__) >= 0 && fputc('\n', stderr)))
#define SDEDBG(...) ((void)(_sde_debug && fprintf(stderr, __VA_ARGS__)))

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
