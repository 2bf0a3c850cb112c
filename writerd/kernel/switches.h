/* Follows each thread's state through perf's switches, and says who kept it from a CPU. */
#ifndef WRITERD_KERNEL_SWITCHES_H
#define WRITERD_KERNEL_SWITCHES_H

#include "writerd/kernel/cgroups.h"

/* A shorter wait for a CPU gets no explanation. */
#define LONG_QUEUE_WAIT (200 * MICROSECOND)

struct switches {
    struct kernel_tasks *tasks;
    struct cgroups *cgroups;
    ARRAY(struct cpu_history *) cpus; /* by number */
};

/* Takes in any record, for the history of its CPU. */
void switches_note_cpu(struct switches *switches, const struct perf_record *record);

/* Who was on that CPU at that time, if the history reaches so far; or zero. */
struct task_id switches_find_runner(const struct switches *switches, uint32_t cpu, int64_t time);

void switches_in(struct switches *switches, struct kernel_task *task, int64_t time, uint32_t cpu);

/* For any record but PERF_PREEMPTED, the thread counts as blocked. */
void switches_out(struct switches *switches, struct kernel_task *task,
                  const struct perf_record *record);

/* Finds out from the thread's counters how much of its `ended_wait` was a wait for a CPU. */
void switches_divide_wait(struct switches *switches, struct kernel_task *task);

/* `waker` is NULL unless the source is WAKER_TASK. */
void switches_add_wakeup(struct journal *journal, struct kernel_task *task, int64_t time,
                         enum evidence_waker source, const struct task_label *waker);

void switches_free(struct switches *switches);

#endif
