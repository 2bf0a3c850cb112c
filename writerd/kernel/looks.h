/*
 * Decides which threads to read in /proc, and when.
 *
 * Looks may take a tenth of a CPU. While they take less, every wait that is under way at a round is
 * looked at, which also samples the short ones. When the allowance runs low, only long waits are,
 * and the /proc tier reads idle threads less often. Threads with rings, a process's first thread
 * and the holders of locks come before the rest. A burst of waits that are too brief to be caught
 * brings some extra rounds.
 */
#ifndef WRITERD_KERNEL_LOOKS_H
#define WRITERD_KERNEL_LOOKS_H

#include "writerd/kernel/switches.h"
#include "writerd/kernel/yielding.h"

struct looks {
    struct switches *switches;
    struct yielding *yielding;
    bool polls;      /* there are no switches from perf */
    bool inspects;   /* waits are wanted, and not only throttling */
    struct heap due; /* by time; the tie is a tid */
    int64_t allowance, allowed_at;
    int64_t active_at; /* when a watched thread last blocked */
    int64_t retries_paid_until;
    bool wants_retry; /* the next round should come soon; each round starts by clearing it */
};

/* A watched thread is new, or has changed its state. */
void looks_note(struct looks *looks, struct kernel_task *task);

/* Takes the looks that are due. The tasks' states must be those of `now`. */
void looks_take(struct looks *looks, int64_t now);

void looks_free(struct looks *looks);

#endif
