/*
 * Tells a cgroup's throttling from competition for a CPU, which look alike to the scheduler.
 *
 * The kernel adds to a group's throttled time when the throttling ends. So the counter is read now
 * and then, early in a long wait for a CPU, and again after it. A rise explains the wait only if it
 * came during the wait or with its end.
 */
#ifndef WRITERD_KERNEL_CGROUPS_H
#define WRITERD_KERNEL_CGROUPS_H

#include "writerd/kernel/tasks.h"

/* Empty when zeroed. */
struct cgroups {
    struct map by_key;
    int64_t poll_at;
};

/* Learns the process's cgroup and its limits, unless it has just done so. */
void cgroups_follow(struct cgroups *cgroups, struct kernel_process *process);

void cgroups_poll(struct cgroups *cgroups, int64_t now);

/* A wait for a CPU that has ended. Its end may truly be later by `error`. */
struct queue_wait {
    int64_t since, until, error;
    uint32_t cpu;
};

/* Adds EVIDENCE_THROTTLE if that applies. Returns how much of the wait it explains. */
int64_t cgroups_explain(struct cgroups *cgroups, struct journal *journal, struct kernel_task *task,
                        const struct queue_wait *wait);

void cgroups_free(struct cgroups *cgroups);

#endif
