/*
 * Samples threads that switch very often at a lower rate.
 *
 * The kernel starts a thread's sampling timer at each switch in, and cancels it at each switch out.
 * If that timer is the CPU's next one, both reprogram the hardware, which in a virtual machine
 * costs several times the switch itself. So while threads keep blocking after brief runs, their own
 * clock is off and a slow one samples them. The full rate returns as soon as one runs for long.
 *
 * With privileges, both rates then come from the clocks of whole CPUs, which add nothing to a
 * switch. Without, each watch has a slow clock too, whose timer is seldom the next.
 *
 * The kernel switches an event together with all that were inherited from it. Those threads are a
 * group here, which goes by the number of its fast watch.
 */
#ifndef WRITERD_KERNEL_SAMPLE_RATES_H
#define WRITERD_KERNEL_SAMPLE_RATES_H

#include "writerd/kernel/cpu_clocks.h"
#include "writerd/kernel/switches.h"

enum {
    SLOW_CLOCK_FACTOR = 16,
    SLOW_WATCH_OFFSET = 1, /* it is added right after the fast one */
};

/* Empty when zeroed. */
struct sample_rates {
    struct map groups; /* those that have lately blocked */
    uint64_t blocks;   /* of all groups, since the next */
    int64_t counted_since;
    int64_t may_slow_at;
    struct cpu_clocks cpu_clocks;
};

bool sample_rates_has_own_clock(const struct sample_rates *rates, const struct kernel_task *task);

/* Call it when a thread leaves its CPU, before its state changes. */
void sample_rates_count(struct sample_rates *rates, struct kernel_task *task,
                        const struct perf_record *record);

/* Turns clocks on and off. The tasks' states must be those of `now`. */
void sample_rates_tend(struct sample_rates *rates, struct perf *perf,
                       const struct switches *switches, int64_t now);

/* Leaves it empty. */
void sample_rates_free(struct sample_rates *rates);

#endif
