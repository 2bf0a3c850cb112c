#include "writerd/kernel/advice.h"

#include <errno.h>

#include "common/message.h"
#include "writerd/kernel/procfs.h"

/* Debian's 3 and Ubuntu's 4 refuse everything to all but CAP_SYS_ADMIN. */
static bool perfmon_is_enough(void)
{
    char level[16];
    return !read_text("/proc/sys/kernel/perf_event_paranoid", level, sizeof level) ||
           strtol(level, NULL, 10) <= 2;
}

static const char *remedy_for(int error)
{
    switch (error) {
    case -EACCES:
        return perfmon_is_enough()
                   ? "a security module, such as SELinux, forbids it: allow writerd that call"
                   : "set kernel.perf_event_paranoid to 2, or give writerd CAP_SYS_ADMIN "
                     "(CAP_PERFMON is not enough above 2)";
    case -EPERM:
        return perfmon_is_enough()
                   ? "a seccomp filter, such as a container's, forbids it: allow that call, or add "
                     "CAP_PERFMON to the container"
                   : "a seccomp filter, such as a container's, forbids it: add CAP_SYS_ADMIN to "
                     "the container";
    case -ENOMEM:
        return "raise 'ulimit -l' or kernel.perf_event_mlock_kb";
    case -EMFILE:
        return "raise 'ulimit -n'";
    default:
        return "it needs a kernel with CONFIG_PERF_EVENTS, and a sandbox that allows them";
    }
}

static const char *remedy_for_wakeups(int error)
{
    if (error == -ESRCH)
        return "run writerd outside the container's PID namespace";
    return error == -EPERM || error == -EACCES ? "give writerd CAP_SYS_ADMIN, to mount tracefs"
                                               : "they need a kernel with tracefs";
}

void advise_on_tier(const struct settings *settings, enum evidence_tier tier,
                    struct tier_refusals refusals)
{
    if (!settings->causes) {
        if (tier == TIER_PROC && settings->sched)
            say("recording without context switches: perf_event_open: %s; %s",
                strerror(-refusals.perf), remedy_for(refusals.perf));
    } else if (tier == TIER_PROC) {
        say("causes come from /proc alone, which shows waits but has no CPU samples or exact "
            "context switches: perf_event_open: %s; %s",
            strerror(-refusals.perf), remedy_for(refusals.perf));
    } else if (tier == TIER_PERF) {
        say("causes come from unprivileged perf; root would add who woke a thread, who had its "
            "CPU, "
            "and time in the kernel");
    } else if (refusals.wakeups) {
        say("causes come from privileged perf, but without who woke a thread; for that, %s",
            remedy_for_wakeups(refusals.wakeups));
    } else if (settings_stay(settings)) {
        say("causes come from privileged perf, which shows all that writerd can record");
    }
}

void advise_on_process(pid_t pid, bool lacks_switches, int error)
{
    say("process %d, and perhaps others, will lack %s: perf_event_open: %s; %s", pid,
        lacks_switches ? "context switches" : "samples", strerror(-error),
        error == -EACCES ? "it is another user's or not dumpable, so give writerd CAP_PERFMON"
                         : remedy_for(error));
}
