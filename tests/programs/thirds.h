/* Three functions that retire 60%, 30% and 10% of some instructions. */
#ifndef THIRDS_H
#define THIRDS_H

#include "known.h"

/* Each has a section, so that the linker tells where it lies, and a frame for call chains. */
#define PART(name)                                                                \
    extern char __start_##name##_code[], __stop_##name##_code[];                  \
    __attribute__((noipa, section(#name "_code"))) void name(long long n) {       \
        void *volatile frame = __builtin_frame_address(0);                        \
        (void)frame;                                                              \
        run_instructions(n);                                                      \
    }
PART(sixty)
PART(thirty)
PART(ten)

/* 0, 1 or 2 for the three, and 3 for any other address. */
static inline int part_of(const void *address) {
    const char *at = address;
    if (at >= __start_sixty_code && at < __stop_sixty_code) return 0;
    if (at >= __start_thirty_code && at < __stop_thirty_code) return 1;
    return at >= __start_ten_code && at < __stop_ten_code ? 2 : 3;
}

/* `n` is a multiple of 100. */
__attribute__((noipa)) void thirds(long long n) {
    for (volatile int round = 0; round < 5; round++) {
        sixty(n / 50 * 6);
        thirty(n / 50 * 3);
        ten(n / 50);
    }
}

#endif
