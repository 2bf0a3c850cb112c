/*
 * Sampling clocks on whole CPUs. Each CPU has a fast and a slow one, and one of them runs while a
 * thread that depends on them uses that CPU.
 */
#ifndef WRITERD_KERNEL_CPU_CLOCKS_H
#define WRITERD_KERNEL_CPU_CLOCKS_H

#include "writerd/kernel/perf.h"

struct cpu_clock {
    int64_t slow_until, fast_until;
    int running; /* the watch, or 0 */
};

/* Empty when zeroed. */
struct cpu_clocks {
    int fast_watch, slow_watch; /* 0 if the tier has none */
    ARRAY(struct cpu_clock) cpus;
};

/* Asks for a clock on that CPU until then, unless the tier has none. The fast one comes first. */
void cpu_clocks_need(struct cpu_clocks *clocks, uint32_t cpu, bool fast, int64_t until);

/* Turns clocks on and off. */
void cpu_clocks_tend(struct cpu_clocks *clocks, struct perf *perf, int64_t now);

#endif
