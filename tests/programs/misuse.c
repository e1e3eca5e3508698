/* Calls PAPI wrongly in many ways and prints each result, to be compared between libraries.
 * With an argument, it makes the calls that crash PAPI's own library, and those with unknown
 * names, for which PAPI documents PAPI_ENOEVNT and returns what its last component says. */
#include <papi.h>
#include <stdio.h>

#define SHOW(call) printf("%d %s\n", (int)(call), #call)
#define EVENT "perf::TASK-CLOCK"
#define OTHER "perf::PAGE-FAULTS"

static long long values[4];
static int code, number, state;

static void use_handle(int set) {
    SHOW(PAPI_start(set));
    SHOW(PAPI_read(set, values));
    SHOW(PAPI_read_ts(set, values, values + 3));
    SHOW(PAPI_accum(set, values));
    SHOW(PAPI_reset(set));
    SHOW(PAPI_stop(set, values));
    SHOW(PAPI_state(set, &state));
    SHOW(PAPI_num_events(set));
    SHOW(PAPI_get_eventset_component(set));
    SHOW(PAPI_set_multiplex(set));
    SHOW(PAPI_get_multiplex(set));
    SHOW(PAPI_attach(set, 1));
    SHOW(PAPI_detach(set));
    SHOW(PAPI_add_event(set, 0));
    SHOW(PAPI_overflow(set, code, 1, 0, NULL));
    SHOW(PAPI_cleanup_eventset(set));
}

static void before_init(void) {
    int set = PAPI_NULL;
    SHOW(PAPI_is_initialized());
    SHOW(PAPI_create_eventset(&set));
    SHOW(PAPI_event_name_to_code(EVENT, &code));
    SHOW(PAPI_query_named_event(EVENT));
    SHOW(PAPI_register_thread());
    SHOW(PAPI_set_domain(PAPI_DOM_USER));
    SHOW(PAPI_set_thr_specific(PAPI_USR1_TLS, &set));
    SHOW(PAPI_get_opt(PAPI_CLOCKRATE, NULL));
    SHOW(PAPI_get_opt(PAPI_LIB_VERSION, NULL));
    SHOW(PAPI_get_hardware_info() == NULL);
    SHOW(PAPI_library_init(0x05000000));
    SHOW(PAPI_hl_region_end("none"));
    SHOW(PAPI_hl_read("none"));
    SHOW(PAPI_hl_stop());
    SHOW(PAPI_rate_stop());
}

static void without_a_set(void) {
    char name[PAPI_MAX_STR_LEN];
    float real;
    PAPI_event_info_t info;
    PAPI_option_t option = {0};
    SHOW(PAPI_event_name_to_code(NULL, &number));
    SHOW(PAPI_event_name_to_code(EVENT, NULL));
    SHOW(PAPI_event_name_to_code("nowhere:::event", &number));
    SHOW(PAPI_query_named_event(NULL));
    SHOW(PAPI_query_event(0));
    SHOW(PAPI_query_event(PAPI_PRESET_MASK | 5000));
    SHOW(PAPI_query_event(PAPI_CA_ITV));
    SHOW(PAPI_event_code_to_name(code, NULL));
    SHOW(PAPI_event_code_to_name(0, name));
    SHOW(PAPI_event_code_to_name(PAPI_PRESET_MASK | 120, name));
    SHOW(PAPI_event_code_to_name(PAPI_NATIVE_MASK | 999999, name));
    SHOW(PAPI_get_event_info(code, NULL));
    SHOW(PAPI_get_event_info(0, &info));
    SHOW(PAPI_get_event_info(PAPI_PRESET_MASK | 5000, &info));
    SHOW(PAPI_get_event_component(PAPI_NATIVE_MASK | 999999));
    SHOW(PAPI_enum_cmp_event(&code, PAPI_ENUM_FIRST, 99));
    SHOW(PAPI_get_component_index("nowhere"));
    SHOW(PAPI_get_component_info(-1) == NULL);
    SHOW(PAPI_num_cmp_hwctrs(99));
    SHOW(PAPI_disable_component(0));
    SHOW(PAPI_set_debug(9));
    SHOW(PAPI_set_domain(0));
    SHOW(PAPI_set_domain(PAPI_DOM_OTHER));
    SHOW(PAPI_set_cmp_domain(PAPI_DOM_USER, 99));
    SHOW(PAPI_set_granularity(PAPI_GRN_PROCG));
    SHOW(PAPI_set_opt(PAPI_DOMAIN, NULL));
    SHOW(PAPI_set_opt(999, &option));
    SHOW(PAPI_get_opt(999, &option));
    SHOW(PAPI_get_opt(PAPI_HWINFO, NULL));
    SHOW(PAPI_get_dmem_info(NULL));
    SHOW(PAPI_thread_id());
    SHOW(PAPI_list_threads(NULL, NULL));
    SHOW(PAPI_set_thr_specific(9, NULL));
    SHOW(PAPI_lock(-1));
    SHOW(PAPI_unlock(99));
    SHOW(PAPI_strerror(1) == NULL);
    SHOW(PAPI_strerror(-999) == NULL);
    SHOW(PAPI_ipc(NULL, NULL, NULL, NULL));
    SHOW(PAPI_flops_rate(PAPI_TOT_INS, &real, &real, values, &real));
}

static void with_a_set(void) {
    int set = PAPI_NULL, second = PAPI_NULL, taken = 7, pair[2] = {code, 0};
    SHOW(PAPI_create_eventset(NULL));
    SHOW(PAPI_create_eventset(&taken));
    SHOW(PAPI_create_eventset(&set));
    use_handle(set); /* Empty, and without a component. */
    SHOW(PAPI_assign_eventset_component(set, 99));
    SHOW(PAPI_assign_eventset_component(set, 0));
    SHOW(PAPI_assign_eventset_component(set, 0));
    SHOW(PAPI_start(set));
    SHOW(PAPI_add_named_event(set, NULL));
    SHOW(PAPI_add_event(set, PAPI_CA_ITV));
    SHOW(PAPI_add_events(set, NULL, 1));
    SHOW(PAPI_add_events(set, pair, 0));
    SHOW(PAPI_add_events(set, pair, 2));
    SHOW(PAPI_remove_named_event(set, OTHER));
    SHOW(PAPI_stop(set, values));
    SHOW(PAPI_read(set, values));
    SHOW(PAPI_read(set, NULL));
    SHOW(PAPI_accum(set, NULL));
    SHOW(PAPI_write(set, NULL));
    SHOW(PAPI_state(set, NULL));
    SHOW(PAPI_detach(set));
    SHOW(PAPI_destroy_eventset(&set));
    SHOW(PAPI_destroy_eventset(NULL));
    SHOW((number = -1, PAPI_list_events(set, pair, &number)));
    SHOW((number = 1, PAPI_list_events(set, NULL, &number)));

    SHOW(PAPI_start(set));
    SHOW(PAPI_start(set));
    SHOW(PAPI_add_named_event(set, OTHER));
    SHOW(PAPI_remove_event(set, code));
    SHOW(PAPI_set_multiplex(set));
    SHOW(PAPI_attach(set, 1));
    SHOW(PAPI_cleanup_eventset(set));
    SHOW(PAPI_destroy_eventset(&set));
    SHOW((PAPI_state(set, &state), state));
    SHOW(PAPI_create_eventset(&second));
    SHOW(PAPI_add_named_event(second, OTHER));
    SHOW(PAPI_start(second));
    SHOW(PAPI_stop(set, NULL));
    SHOW(PAPI_start(second));
    SHOW(PAPI_stop(second, values + 1));
    SHOW((PAPI_read(second, values), values[0] == values[1]));

    int stale = set;
    SHOW(PAPI_cleanup_eventset(set));
    SHOW(PAPI_destroy_eventset(&set));
    SHOW(set);
    use_handle(stale);
    use_handle(PAPI_NULL);
    use_handle(1 << 30);
}

static void beyond_upstream(void) {
    int set = PAPI_NULL;
    PAPI_create_eventset(&set);
    SHOW(PAPI_event_name_to_code("no such event", &number));
    SHOW(PAPI_event_name_to_code("", &number));
    SHOW(PAPI_query_named_event("no such event"));
    SHOW(PAPI_add_named_event(set, "no such event"));
    SHOW(PAPI_remove_event(set, code));
    PAPI_add_event(set, code);
    SHOW(PAPI_enum_event(NULL, PAPI_ENUM_FIRST));
    SHOW(PAPI_enum_cmp_event(NULL, PAPI_ENUM_FIRST, 0));
    SHOW(PAPI_list_events(set, NULL, NULL));
    SHOW(PAPI_read_ts(set, values, NULL));
    SHOW(PAPI_get_thr_specific(PAPI_USR1_TLS, NULL));
    SHOW(PAPI_get_thr_specific(PAPI_USR1_TLS | PAPI_TLS_ALL_THREADS, NULL));
    SHOW(PAPI_get_component_index(NULL));
    SHOW(PAPI_thread_init(NULL));
    SHOW(PAPI_enum_dev_type(PAPI_DEV_TYPE_ENUM__ALL, NULL));
    SHOW(PAPI_get_dev_type_attr(NULL, PAPI_DEV_TYPE_ATTR__INT_COUNT, &number));
    SHOW(PAPI_hl_region_begin(NULL));
    SHOW(PAPI_hl_read(NULL));
    SHOW(PAPI_hl_region_end(NULL));
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc == 1) before_init();
    if (PAPI_library_init(PAPI_VER_CURRENT) != PAPI_VER_CURRENT) return 1;
    if (PAPI_event_name_to_code(EVENT, &code) != PAPI_OK) return 2;
    if (argc > 1) {
        beyond_upstream();
        return 0;
    }
    without_a_set();
    with_a_set();
    PAPI_shutdown();
    SHOW(PAPI_is_initialized());
    return 0;
}
