/* What writerd says about the kernel's refusals: the cause, and what would help. */
#ifndef WRITERD_KERNEL_ADVICE_H
#define WRITERD_KERNEL_ADVICE_H

#include <sys/types.h>

#include "common/evidence.h"
#include "writerd/settings.h"

/* Each is 0 or -errno. */
struct tier_refusals {
    int perf, wakeups;
};

void advise_on_tier(const struct settings *settings, enum evidence_tier tier,
                    struct tier_refusals refusals);

/* It will lack samples, and perhaps switches too. */
void advise_on_process(pid_t pid, bool lacks_switches, int error);

#endif
