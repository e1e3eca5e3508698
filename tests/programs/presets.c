/* Prints each preset that the library defines as "NAME FORMULA TYPE:CONFIG...", with the
 * encodings that libpfm4 gives its native events. It is for PAPI's own library. */
#include <dlfcn.h>
#include <linux/perf_event.h>
#include <papi.h>
#include <stdio.h>
#include <string.h>

/* The start of libpfm4's pfm_perf_encode_arg_t. A size of 0 asks for its first layout. */
struct request {
    struct perf_event_attr *attr;
    long rest[4];
};
enum { USER_MODE = 8, FOR_PERF_EVENT = 1 };

int main(void) {
    if (PAPI_library_init(PAPI_VER_CURRENT) != PAPI_VER_CURRENT) return 1;
    void *libpfm = dlopen("libpfm.so.4", RTLD_NOW);
    if (!libpfm) return 2;
    int (*initialize)(void) = dlsym(libpfm, "pfm_initialize");
    int (*encode)(const char *, int, int, struct request *) = dlsym(libpfm, "pfm_get_os_event_encoding");
    if (initialize() != 0) return 3;

    for (int number = 0; number < PAPI_MAX_PRESET_EVENTS; number++) {
        static PAPI_event_info_t info;
        if (PAPI_get_event_info(PAPI_PRESET_MASK | number, &info) != PAPI_OK || info.count == 0) continue;
        printf("%s %s", info.symbol, strcmp(info.derived, "DERIVED_POSTFIX") ? info.derived : info.postfix);
        for (unsigned i = 0; i < info.count; i++) {
            struct perf_event_attr attr = {.size = sizeof attr};
            if (encode(info.name[i], USER_MODE, FOR_PERF_EVENT, &(struct request){.attr = &attr}) != 0) return 4;
            printf(" %u:%llx", attr.type, attr.config);
        }
        printf("\n");
    }
    return 0;
}
