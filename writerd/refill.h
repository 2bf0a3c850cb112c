/* Keeps each process's spare memory ahead of its rings, so that they grow with no system call. */
#ifndef WRITERD_REFILL_H
#define WRITERD_REFILL_H

#include "shm/memory.h"
#include "writerd/producer_set.h"

/* Ready when zeroed. */
struct refill {
    struct tbus_cgroup cgroup; /* ours, which is charged for the pages that we back */
    int64_t cgroup_read_at;
    int64_t busy_refused_until, idle_refused_until;
};

/* Does a bounded amount of work for the active processes. Returns whether more is waiting. */
bool refill_step(struct refill *refill, const struct producer_set *producers, int64_t now);

#endif
