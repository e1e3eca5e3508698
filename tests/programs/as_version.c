/* Acts as a program built for another version of PAPI, and prints what that would see.
 * usage: as_version VERSION_IN_HEX OFFSET_OF_CmpIdx PAPI_PRESET_ENUM_AVAIL */
#include <string.h>

#include "known.h"

int main(int argc, char **argv) {
    static _Alignas(8) char info[32768];
    if (argc != 4) return 2;
    int soname = PAPI_get_opt(PAPI_LIB_VERSION, NULL), version = strtol(argv[1], NULL, 16);
    if (PAPI_library_init(version) != version) return 3;

    size_t written = sizeof info;
    memset(info, 0x55, sizeof info);
    MUST(PAPI_get_event_info(PAPI_TOT_INS, (PAPI_event_info_t *)info));
    while (info[written - 1] == 0x55) written--;

    int index, code = PAPI_PRESET_MASK;
    memcpy(&index, (const char *)PAPI_get_component_info(1) + atoi(argv[2]), sizeof index);
    while (PAPI_enum_event(&code, atoi(argv[3])) == PAPI_OK) MUST(PAPI_query_event(code));

    printf("soname %08x, event info %zu, component %d\n", soname, written, index);
    return 0;
}
