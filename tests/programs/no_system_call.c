/* Reads two counters under a seccomp filter that kills the process for any system call but
 * `write` and `exit_group`. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "known.h"

int main(void) {
    static char buffer[1024];
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    int set = PAPI_NULL;
    long long values[2];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    MUST(PAPI_library_init(PAPI_VER_CURRENT));
    MUST(PAPI_create_eventset(&set));
    MUST(PAPI_add_event(set, PAPI_TOT_INS));
    MUST(PAPI_add_event(set, PAPI_TOT_CYC));
    MUST(PAPI_start(set));
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) return 2;

    MUST(PAPI_reset(set));
    for (int i = 0; i < 100; i++) {
        run_instructions(1000000);
        MUST(PAPI_read(set, values));
    }
    print_event("PAPI_TOT_INS", 100000000, set, 0);
    _exit(0);
}
