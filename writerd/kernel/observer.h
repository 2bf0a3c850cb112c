/*
 * The observer: a thread of writerd that watches processes from outside, and fills the journal.
 *
 * It goes round about once a millisecond. Each round takes in perf's records up to that moment,
 * learns of new producers and their threads, looks at the threads that wait, and then lets the
 * journal store all that is older. Unwinding and /proc may be slow, and so never delay a drain.
 * Other threads only pass it claims and ask for a round; the rest of this struct is its own.
 */
#ifndef WRITERD_KERNEL_OBSERVER_H
#define WRITERD_KERNEL_OBSERVER_H

#include "writerd/kernel/claims.h"
#include "writerd/kernel/watching.h"

struct observer {
    struct journal *journal;
    struct kernel_extension *extension; /* or NULL */
    struct kernel_tasks tasks;
    struct kallsyms kallsyms;
    struct cgroups cgroups;
    struct switches switches;
    struct looks looks;
    struct yielding yielding;
    struct watching watching;
    size_t cpu_count;
    int64_t horizon; /* of the last round */
    int64_t cpus_checked_at, tidy_at, tier_at;
    uint64_t events_at_tier;

    pthread_t thread;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t asked, answered;
    struct claim_list claims;
    bool has_new_process, is_stopping;
    uint64_t rounds_asked, rounds_answered;
};

/*
 * Opens what the kernel allows, within that many descriptors, and says what that gives. Returns
 * false, with nothing to stop, if it allows nothing that the settings ask for.
 */
bool observer_start(struct observer *observer, struct journal *journal,
                    struct kernel_extension *extension, size_t descriptors);

/* Any thread may. */
void observer_claim(struct observer *observer, const struct ring_claim *claim);

/* Waits until the journal has all that has happened so far. False if the thread is stuck. */
bool observer_catch_up(struct observer *observer);

/* Returns false if the thread is stuck in the kernel, and so still uses all that it was given. */
bool observer_stop(struct observer *observer);

#endif
