#include "writerd/privileges.h"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/message.h"

static const int for_watching[] = {CAP_SYS_ADMIN, CAP_PERFMON,         CAP_SYS_PTRACE,  CAP_SYSLOG,
                                   CAP_IPC_LOCK,  CAP_DAC_READ_SEARCH, CAP_DAC_OVERRIDE};

void privileges_limit(const struct settings *settings)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    if (geteuid() == 0 || syscall(SYS_capget, &header, sets) != 0 ||
        !(sets[0].permitted | sets[1].permitted))
        return;
    bool watches = settings->causes || settings->sched || settings->spans.texts.count;
    for (size_t i = 0; i < ARRAY_SIZE(for_watching); i++) {
        struct __user_cap_data_struct *set = &sets[CAP_TO_INDEX(for_watching[i])];
        uint32_t others = ~(uint32_t)CAP_TO_MASK(for_watching[i]);
        set->inheritable &= others; /* which takes it out of the ambient set too */
        set->permitted &= watches ? UINT32_MAX : others;
        set->effective &= set->permitted;
    }
    if (syscall(SYS_capset, &header, sets) != 0)
        say("cannot give up capabilities: %m; allow the system call capset");
}
