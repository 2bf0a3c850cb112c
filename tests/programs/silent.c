/*
 * Emits under a seccomp filter that kills the process on any system call but exit_group():
 * silent ROUNDS [control]. With `control` it makes one, to show that the filter bites.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <tracebus/bus.h>
#include <unistd.h>

enum {
    RUN_TIME_SITES = 20000,
    EVENTS_PER_ROUND = 12,
};

static void forbid_system_calls(void)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        exit(77);
}

static void one_round(uint64_t n)
{
    static const char large[6000] = "text";
    uint64_t start = tbus_now(), id = tbus_flow_id();
    TBUS_SCOPE("scope", TBUS_STR("peer", "somewhere"));
    TBUS_MARK("mark", TBUS_U64("n", n));
    TBUS_MARK("large", TBUS_BYTES("data", large, n * 37 % sizeof large));
    TBUS_MARK("disabled");
    TBUS_COUNTER("counter", 0.5);
    TBUS_ASYNC_BEGIN("async", id);
    TBUS_ASYNC_END("async", id);
    TBUS_FLOW_BEGIN("flow", id);
    TBUS_FLOW_STEP("flow", id);
    TBUS_FLOW_END("flow", id);
    TBUS_SPAN("span", start, tbus_now());
    TBUS_TRIGGER("trigger");
}

int main(int argc, char **argv)
{
    static struct tbus_site *sites[RUN_TIME_SITES];
    uint64_t rounds = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
    if (tbus_open(&(struct tbus_options){sizeof(struct tbus_options), .enable = "-disabled"}) != 0)
        return 1;
    for (int i = 0; i < RUN_TIME_SITES; i++) {
        char name[32];
        snprintf(name, sizeof name, "site.%d", i);
        sites[i] = tbus_site_new(TBUS_KIND_MARK, name, NULL, 0);
    }
    printf("%llu\n", (unsigned long long)rounds * EVENTS_PER_ROUND + RUN_TIME_SITES);
    fflush(stdout);

    forbid_system_calls();
    for (uint64_t n = 0; n < rounds; n++)
        one_round(n);
    for (int i = 0; i < RUN_TIME_SITES; i++)
        tbus_emit(sites[i], NULL);
    if (argc > 2)
        syscall(SYS_getppid);
    syscall(SYS_exit_group, 0);
}
