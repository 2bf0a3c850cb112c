/* Follows each thread's state through perf's switches, and says who kept it from a CPU. */
#ifndef WRITERD_KERNEL_SWITCHES_H
#define WRITERD_KERNEL_SWITCHES_H

#include "writerd/kernel/cgroups.h"
#include "writerd/kernel/wakers.h"

/* A shorter wait for a CPU gets no explanation. */
#define LONG_QUEUE_WAIT (200 * MICROSECOND)

struct switches {
    struct kernel_tasks *tasks;
    struct cgroups *cgroups;
    ARRAY(struct cpu_history *) cpus; /* by number */
    struct wakers wakers;
    bool is_partial; /* some watched thread has no switches */
};

/* Takes in any record, for the history of its CPU. */
void switches_note_cpu(struct switches *switches, const struct perf_record *record);

/* For the /proc tier's history: the task had that CPU for about this stretch. */
void switches_note_turn(struct switches *switches, uint32_t cpu, struct task_id task, int64_t since,
                        int64_t until);

/* Who was on that CPU at that time, if the history reaches so far; or zero. */
struct task_id switches_find_runner(const struct switches *switches, uint32_t cpu, int64_t time);

void switches_in(struct switches *switches, struct kernel_task *task, int64_t time, uint32_t cpu);

/* For any record but PERF_PREEMPTED, the thread counts as blocked. */
void switches_out(struct switches *switches, struct kernel_task *task,
                  const struct perf_record *record);

/* Finds out from the thread's counters how much of its `ended_wait` was a wait for a CPU. */
void switches_divide_wait(struct switches *switches, struct kernel_task *task);

/* Adds the limit or the tasks that kept a thread from its CPU, if the wait was long. */
void switches_explain_queue_wait(struct switches *switches, struct kernel_task *task,
                                 const struct queue_wait *wait);

/*
 * For a wait with no record of its wake-up: adds the timeout or the inferred waker, if any. If
 * there is neither, it adds a wake-up only before a long wait for a CPU.
 */
void switches_end_wait(struct switches *switches, struct kernel_task *task,
                       const struct queue_wait *wait, bool timed_out, struct kernel_task *waker);

/* `waker` is NULL unless the source is WAKER_TASK or WAKER_INFERRED. */
void switches_add_wakeup(struct journal *journal, struct kernel_task *task, int64_t time,
                         enum evidence_waker source, const struct task_label *waker);

void switches_free(struct switches *switches);

#endif
