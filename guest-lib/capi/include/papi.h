/* vpapi's libpapi: the interface of PAPI. papi_virt.h has what vpapi adds to it.
 *
 *     int set = PAPI_NULL;
 *     long long count;
 *     PAPI_library_init(PAPI_VER_CURRENT);
 *     PAPI_create_eventset(&set);
 *     PAPI_add_event(set, PAPI_TOT_INS);
 *     PAPI_start(set);
 *     work();
 *     PAPI_stop(set, &count);
 *
 * Unless its comment says otherwise, a function returns PAPI_OK or a negative error code. */
#ifndef VPAPI_PAPI_H
#define VPAPI_PAPI_H
#define _PAPI

#include <limits.h>
#include <signal.h>
#include <sys/types.h>

#define PAPI_VERSION_NUMBER(major, minor, revision, increment) \
    ((major) << 24 | (minor) << 16 | (revision) << 8 | (increment))
/* Build systems read the next line as text, so it stays in this file and has no spaces in its list. */
#define PAPI_VERSION PAPI_VERSION_NUMBER(7,0,0,0)
#define PAPI_VER_CURRENT (PAPI_VERSION & 0xffff0000)
#define PAPIX_SINCE(major, minor) (PAPI_VERSION >= PAPI_VERSION_NUMBER(major, minor, 0, 0))

#include "papiStdEventDefs.h"
#include "papi_constants.h"
#include "papi_types.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- The library ---- */

/* Pass PAPI_VER_CURRENT. Returns it on success. */
int PAPI_library_init(int version);
/* Returns PAPI_NOT_INITED, or a sum of the other PAPI_*_INITED bits. */
int PAPI_is_initialized(void);
/* Stops and destroys every event set. */
void PAPI_shutdown(void);
/* Returns NULL for a number that is no error code. */
char *PAPI_strerror(int code);
#define PAPI_descr_error(code) PAPI_strerror(code)
/* Prints the calling thread's last error, with its cause, on standard error. */
void PAPI_perror(const char *prefix);
int PAPI_set_debug(int level);

/* ---- Events ---- */

/* Succeed exactly when the event could be added to an empty set. */
int PAPI_query_event(int code);
int PAPI_query_named_event(const char *name);
int PAPI_event_name_to_code(const char *name, int *code);
/* `name` has room for PAPI_MAX_STR_LEN bytes. */
int PAPI_event_code_to_name(int code, char *name);
int PAPI_get_event_info(int code, PAPI_event_info_t *info);
/* Step `*code` to the next event. Start from PAPI_PRESET_MASK or PAPI_NATIVE_MASK, with
 * PAPI_ENUM_FIRST. They fail at the end of the list. */
int PAPI_enum_event(int *code, int modifier);
int PAPI_enum_cmp_event(int *code, int modifier, int component);

/* ---- Event sets ---- */

/* `*set` must be PAPI_NULL. */
int PAPI_create_eventset(int *set);
/* Takes out every event, and restores the default options. */
int PAPI_cleanup_eventset(int set);
/* The set must be empty. `*set` becomes PAPI_NULL. */
int PAPI_destroy_eventset(int *set);
int PAPI_add_event(int set, int code);
int PAPI_add_named_event(int set, const char *name);
int PAPI_remove_event(int set, int code);
int PAPI_remove_named_event(int set, const char *name);
/* A positive result is the number of events that were done before one failed. */
int PAPI_add_events(int set, int *codes, int count);
int PAPI_remove_events(int set, int *codes, int count);
/* Returns the number of events. */
int PAPI_num_events(int set);
/* `*count` is the room in `codes`, and becomes the number written. With no room, it becomes the
 * number of events. */
int PAPI_list_events(int set, int *codes, int *count);
/* `*state` becomes a sum of PAPI_STOPPED, PAPI_RUNNING and their kin. */
int PAPI_state(int set, int *state);

/* ---- Counting. `values` has one element for each event, in the order of adding. ---- */

int PAPI_start(int set);
/* Safe in a signal handler. A stopped set gives the values that it stopped with. */
int PAPI_read(int set, long long *values);
/* Also stores PAPI_get_real_cyc(). */
int PAPI_read_ts(int set, long long *values, long long *cycles);
/* Adds the counts to `values`, and counts on from zero. */
int PAPI_accum(int set, long long *values);
int PAPI_reset(int set);
int PAPI_write(int set, long long *values);
/* `values` may be NULL. */
int PAPI_stop(int set, long long *values);

/* ---- Options. A set needs an event or a component before it takes one. ---- */

int PAPI_get_opt(int option, PAPI_option_t *value);
int PAPI_get_cmp_opt(int option, PAPI_option_t *value, int component);
int PAPI_set_opt(int option, PAPI_option_t *value);
/* These four set the default for later event sets. */
int PAPI_set_domain(int domain);
int PAPI_set_cmp_domain(int domain, int component);
int PAPI_set_granularity(int granularity);
int PAPI_set_cmp_granularity(int granularity, int component);
int PAPI_multiplex_init(void);
int PAPI_set_multiplex(int set);
/* Returns 1 or 0. */
int PAPI_get_multiplex(int set);
/* Counts another thread or process, by its kernel id. */
int PAPI_attach(int set, unsigned long tid);
int PAPI_detach(int set);

/* ---- Components. Number 0 is the CPU's. ---- */

/* These six return a count or a component's number. */
int PAPI_num_components(void);
int PAPI_num_hwctrs(void);
int PAPI_num_cmp_hwctrs(int component);
int PAPI_get_component_index(const char *name);
int PAPI_get_event_component(int code);
int PAPI_get_eventset_component(int set);
#define PAPI_COMPONENT_INDEX(code) PAPI_get_event_component(code)
const PAPI_component_info_t *PAPI_get_component_info(int component);
int PAPI_assign_eventset_component(int set, int component);
/* Only before PAPI_library_init. */
int PAPI_disable_component(int component);
int PAPI_disable_component_by_name(const char *name);

/* ---- Timers. Virtual time is the time that the calling thread ran, without steal. ---- */

long long PAPI_get_real_cyc(void);
long long PAPI_get_real_nsec(void);
long long PAPI_get_real_usec(void);
long long PAPI_get_virt_cyc(void);
long long PAPI_get_virt_nsec(void);
long long PAPI_get_virt_usec(void);

/* ---- Threads ---- */

int PAPI_thread_init(unsigned long (*identify)(void));
/* Returns what the function given to PAPI_thread_init returns. */
unsigned long PAPI_thread_id(void);
int PAPI_register_thread(void);
/* Also destroys the event sets that the thread created. */
int PAPI_unregister_thread(void);
int PAPI_list_threads(unsigned long *ids, int *count);
int PAPI_set_thr_specific(int tag, void *pointer);
/* With PAPI_TLS_ALL_THREADS in `tag`, `pointer` is a PAPI_all_thr_spec_t *. */
int PAPI_get_thr_specific(int tag, void **pointer);
int PAPI_lock(int lock);
int PAPI_unlock(int lock);

/* ---- The machine and the process. The library owns what these point to. ---- */

const PAPI_hw_info_t *PAPI_get_hardware_info(void);
const PAPI_exe_info_t *PAPI_get_executable_info(void);
/* The list holds until the next call. */
const PAPI_shlib_info_t *PAPI_get_shared_lib_info(void);
int PAPI_get_dmem_info(PAPI_dmem_info_t *info);
#if PAPIX_SINCE(7, 0)
int PAPI_enum_dev_type(int modifier, void **type);
int PAPI_get_dev_type_attr(void *type, PAPI_dev_type_attr_e attribute, void *value);
int PAPI_get_dev_attr(void *type, int id, PAPI_dev_attr_e attribute, void *value);
#endif

/* ---- Rates. The first call starts counting; each later one reports on the time since the call
 * before. Times are in seconds. ---- */

int PAPI_ipc(float *real, float *virt, long long *instructions, float *per_cycle);
int PAPI_epc(int code, float *real, float *virt, long long *reference_cycles, long long *cycles,
             long long *events, float *per_cycle);
int PAPI_flips_rate(int code, float *real, float *virt, long long *count, float *per_usec);
int PAPI_flops_rate(int code, float *real, float *virt, long long *count, float *per_usec);
int PAPI_rate_stop(void);

/* ---- Regions. They count PAPI_EVENTS, and are written to papi_hl_output/ at exit. ---- */

int PAPI_hl_region_begin(const char *name);
int PAPI_hl_read(const char *name);
int PAPI_hl_region_end(const char *name);
/* Releases the calling thread's counters until its next region. */
int PAPI_hl_stop(void);

/* ---- Sampling ---- */

int PAPI_overflow(int set, int code, int threshold, int flags, PAPI_overflow_handler_t handler);
int PAPI_get_overflow_event_index(int set, long long overflow_vector, int *indices, int *count);
int PAPI_profil(void *buckets, unsigned size, vptr_t offset, unsigned scale, int set, int code,
                int threshold, int flags);
int PAPI_sprofil(PAPI_sprofil_t *ranges, int count, int set, int code, int threshold, int flags);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
