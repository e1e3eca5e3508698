/* Defines events of each kind, counts them, and prints what it read.
 * usage: sde [careful]    With an argument, it tries what only vpapi's libraries get right. */
#include <papi_virt.h>
#include <pthread.h>
#include <sde_lib.h>
#include <stdlib.h>
#include <string.h>

#define MUST(call) ((call) < 0 ? (printf("%s failed\n", #call), exit(1)) : (void)0)

static papi_handle_t library;
static void *created;
static int overflows;

static long long twice(void *number) { return 2 * *(int *)number; }

static void on_overflow(int set, void *address, long long vector, void *context) {
    (void)set, (void)address, (void)vector, (void)context, overflows++;
}

static int started(const char *names) {
    int set = PAPI_NULL;
    char list[256], full[128];
    MUST(PAPI_create_eventset(&set));
    for (char *name = strtok(strcpy(list, names), " "); name; name = strtok(NULL, " ")) {
        snprintf(full, sizeof full, "sde:::LIB::%s", name);
        MUST(PAPI_add_named_event(set, full));
    }
    MUST(PAPI_start(set));
    return set;
}

static void counters(void) {
    static long long steps = 1000;
    static int level = 5;
    static double residual = 1.5;
    long long values[6];
    MUST(papi_sde_register_counter(library, "STEPS", PAPI_SDE_DELTA, PAPI_SDE_long_long, &steps));
    MUST(papi_sde_register_counter(library, "LEVEL", PAPI_SDE_INSTANT | PAPI_SDE_RW, PAPI_SDE_int, &level));
    MUST(papi_sde_register_counter(library, "RESIDUAL", PAPI_SDE_DELTA, PAPI_SDE_double, &residual));
    MUST(papi_sde_register_counter_cb(library, "TWICE", PAPI_SDE_INSTANT, PAPI_SDE_long_long, twice, &level));
    MUST(papi_sde_add_counter_to_group(library, "STEPS", "BOTH", PAPI_SDE_SUM));
    MUST(papi_sde_add_counter_to_group(library, "CREATED", "BOTH", PAPI_SDE_SUM));
    int set = started("STEPS LEVEL RESIDUAL TWICE CREATED BOTH");
    steps += 42, level = -3, residual -= 2;
    MUST(papi_sde_inc_counter(created, 8));
    MUST(PAPI_stop(set, values));
    memcpy(&residual, &values[2], sizeof residual);
    printf("counters %lld %lld %g %lld %lld %lld\n", values[0], values[1], residual, values[3], values[4], values[5]);

    set = started("LEVEL");
    MUST(PAPI_write(set, (long long[]){9}));
    MUST(PAPI_stop(set, values));
    printf("written %d %lld\n", level, values[0]);
}

static void collections(void) {
    void *recorder, *multiset;
    long long values[4];
    MUST(papi_sde_create_recorder(library, "TIMES", sizeof(int), papi_sde_compare_int, &recorder));
    MUST(papi_sde_create_counting_set(library, "SEEN", &multiset));
    int set = started("TIMES:CNT TIMES:MED TIMES SEEN");
    for (int i = 0; i < 9; i++) {
        MUST(papi_sde_record(recorder, sizeof i, &(int){i * 4 % 9 + 10}));
        MUST(papi_sde_counting_set_insert(multiset, sizeof i, sizeof i, &(int){i == 0 ? 1 : 7}, 3));
    }
    MUST(papi_sde_counting_set_remove(multiset, sizeof(int), &(int){1}, 3));
    MUST(PAPI_stop(set, values));
    printf("recorder %lld %d %d\n", values[0], *(int *)values[1], ((int *)values[2])[1]);
    for (cset_list_object_t *seen = (cset_list_object_t *)values[3]; seen; seen = seen->next)
        if (seen->count) printf("set %d %u %u\n", *(int *)seen->ptr, seen->count, seen->type_id);
}

static void overflow(void) {
    int set = started("CREATED"), code;
    MUST(PAPI_stop(set, &(long long){0}));
    MUST(PAPI_event_name_to_code("sde:::LIB::CREATED", &code));
    MUST(papi_sde_reset_counter(created));
    MUST(PAPI_overflow(set, code, 10, PAPI_OVERFLOW_HARDWARE, on_overflow));
    MUST(PAPI_start(set));
    for (int i = 0; i < 55; i++) MUST(papi_sde_inc_counter(created, 1));
    MUST(PAPI_stop(set, &(long long){0}));
    printf("overflows %d\n", overflows);
}

static long long reenter(void *unused) { return (void)unused, papi_sde_unregister_counter(library, "STEPS"); }

static void *add_and_reset(void *unused) {
    for (int i = 0; i < 100000; i++) papi_sde_inc_counter(created, 1);
    MUST(PAPI_stop(started("STEPS"), NULL));
    return unused;
}

static void careful(void) {
    /* Weak, so that the program also loads on PAPI's libpapi. */
    extern __typeof__(PAPIX_get_reading) PAPIX_get_reading __attribute__((weak));
    pthread_t threads[2];
    long long values[4];
    MUST(papi_sde_register_counter_cb(library, "REENTER", PAPI_SDE_INSTANT, PAPI_SDE_long_long, reenter, NULL));
    int set = started("CREATED STEPS MISSPELT REENTER");
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, add_and_reset, NULL);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    MUST(PAPI_stop(set, values));
    for (int i = 0; i < 4; i++) {
        PAPIX_reading_t reading = PAPIX_READING_INIT;
        MUST(PAPIX_get_reading(set, i, &reading));
        printf("%lld from %d, gap %d\n", values[i], reading.source, reading.gap);
    }
    printf("cycle %d\n", papi_sde_add_counter_to_group(library, "BOTH", "BOTH", PAPI_SDE_SUM));
    printf("read-only %d\n", PAPI_write(started("STEPS"), values));
    int code = PAPI_NATIVE_MASK, component = PAPI_get_component_index("sde"), listed = 0;
    MUST(papi_sde_unregister_counter(library, "TIMES"));
    for (int step = PAPI_ENUM_FIRST; !PAPI_enum_cmp_event(&code, step, component); step = PAPI_ENUM_EVENTS) listed++;
    printf("listed %d\n", listed);
}

int main(int argc, char **argv) {
    (void)argv;
    library = papi_sde_init("LIB");
    MUST(papi_sde_create_counter(library, "CREATED", PAPI_SDE_DELTA, &created));
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    counters(), collections(), overflow();
    if (argc > 1) careful();
    return 0;
}
