/*
 * Which tier is in use, and which processes it covers.
 *
 * A watched process brings all its threads and descendants with it. Those that exist are found in
 * /proc, and each is given its own perf events. Later ones inherit those, and perf reports their
 * birth. In the /proc tier they are found by trying the ids that the kernel has given out since.
 */
#ifndef WRITERD_KERNEL_WATCHING_H
#define WRITERD_KERNEL_WATCHING_H

#include "writerd/kernel/looks.h"
#include "writerd/kernel/samples.h"
#include "writerd/kernel/wakeups.h"

struct untried_id {
    pid_t id;
    int64_t since, due;
};

struct watching {
    struct kernel_tasks *tasks;
    struct looks *looks;
    struct kernel_extension *extension; /* or NULL */
    enum evidence_tier tier;
    size_t descriptors;
    struct perf perf; /* empty in the /proc tier */
    struct samples samples;
    struct wakeups wakeups;
    bool has_complained;
    bool may_have_missed; /* births, so /proc must be searched */
    int load_fd;
    struct proc_load load; /* at the last watching_discover() */
    pid_t last_id;         /* that the /proc tier has heard of */
    ARRAY(struct untried_id) untried;
    int64_t try_at, search_at;
};

/* Takes the best tier, says which, and watches what the settings name. False if none is of use. */
bool watching_start(struct watching *watching, size_t descriptors);

/* Watches a process, unless it is watched already. */
void watching_add(struct watching *watching, struct kernel_process *process);

/* For a task that has been born or has executed a program: covers it if its process is watched. */
void watching_welcome(struct watching *watching, struct kernel_task *task);

/* Finds the tasks that perf has not reported. */
void watching_discover(struct watching *watching, int64_t now);

/* The kernel has dropped records, so the tasks' states are stale and some tasks may be unknown. */
void watching_note_loss(struct watching *watching);

/* Opens every event anew, on the CPUs that are online now. */
void watching_reopen(struct watching *watching);

void watching_stop(struct watching *watching);

#endif
