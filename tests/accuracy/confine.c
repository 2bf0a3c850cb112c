/*
 * Runs a command as an ordinary user: confine TIER COMMAND...
 * In the tier "proc", perf_event_open() is refused too, as it is in a container.
 */
#include <errno.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "common.h"

enum {
    NOBODY = 65534
};

static void refuse_perf(void)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {.len = sizeof code / sizeof *code, .filter = code};
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
            "seccomp");
}

int main(int argc, char **argv)
{
    require(argc > 2, "usage: confine perf|proc COMMAND...");
    if (geteuid() == 0)
        require(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0, "setuid");
    if (strcmp(argv[1], "proc") == 0)
        refuse_perf();
    execv(argv[2], argv + 2);
    perror(argv[2]);
    return EXIT_NOT_ALLOWED;
}
