/*
 * Keeps the observer's thread out of the way of the programs that it watches.
 *
 * It runs under SCHED_BATCH, so it preempts nobody when it wakes, and it yields often within a
 * round. On CPUs that are never idle that would make it miss the very waits that matter. So after
 * it has been kept waiting, it takes its turns like any other thread for a while.
 */
#ifndef WRITERD_KERNEL_YIELDING_H
#define WRITERD_KERNEL_YIELDING_H

#include <stdbool.h>
#include <stdint.h>

/* All calls are for the calling thread. If it was given a policy of its own, they do nothing. */
struct yielding {
    bool is_allowed, is_yielding;
    int64_t running_since;
    int64_t waited; /* for a CPU in this round, and beyond the usual in those before */
    int64_t resumes_at;
};

void yielding_start(struct yielding *yielding);

void yielding_begin_round(struct yielding *yielding, int64_t due);

/* Call it between pieces of work. */
void yielding_offer(struct yielding *yielding);

#endif
