/* The stacks of running threads: at a steady rate of CPU time, and at page faults. */
#ifndef WRITERD_KERNEL_SAMPLES_H
#define WRITERD_KERNEL_SAMPLES_H

#include "writerd/kernel/kallsyms.h"
#include "writerd/kernel/sample_rates.h"

struct samples {
    struct kernel_tasks *tasks;
    struct kallsyms *kallsyms;
    int64_t period;
    bool sees_kernel;
    struct sample_rates rates;
};

/* With privileges, before any samples_watch(): what is on a CPU adds nothing to a switch. */
void samples_watch_cpus(struct samples *samples, struct perf *perf);

/* Samples the thread, and whatever it starts from now on. Returns 0 or -errno. */
int samples_watch(const struct samples *samples, struct perf *perf, struct kernel_task *task);

/* Takes a sample of any clock, or of a fault. */
void samples_take(const struct samples *samples, struct kernel_task *task,
                  const struct perf_record *record);

#endif
