/* Runs a command as systemd's User= and AmbientCapabilities= would.
 * usage: confine UID CAPABILITY_MASK COMMAND... */
#define _GNU_SOURCE
#include <grp.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    uid_t id = atoi(argv[1]);
    unsigned long long mask = strtoull(argv[2], NULL, 0);
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[] = {{mask, mask, mask}, {mask >> 32, mask >> 32, mask >> 32}};
    int failed = prctl(PR_SET_KEEPCAPS, 1) || setgroups(0, NULL) || setgid(id) || setuid(id) ||
                 syscall(SYS_capset, &header, sets) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    for (long capability = 0; capability < 64 && !failed; capability++)
        if (mask >> capability & 1) failed = prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0);
    if (!failed) execvp(argv[3], argv + 3);
    perror("confine");
    return 125;
}
