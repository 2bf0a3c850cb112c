/*
 * Joins the kernel's tasks to the bus's producers. A region claims a process, and a ring one of its
 * threads, by the ids that they know themselves by. The task then takes their identity.
 */
#ifndef WRITERD_KERNEL_CLAIMS_H
#define WRITERD_KERNEL_CLAIMS_H

#include "writerd/kernel/watching.h"

/* Times are writerd's CLOCK_MONOTONIC. */
struct ring_claim {
    uint64_t process;
    pid_t own_pid;
    pid_t pid; /* in our namespace; negative if it has not been found */
    bool is_nested;
    uid_t owner; /* of the region */
    int64_t opened_at;
    char process_name[64];

    /* The rest is zero in a region's claim. */
    uint32_t number, own_tid;
    char name[TBUS_THREAD_NAME_SIZE];
    int64_t synced_at;
    int64_t event_at; /* of one of its events, which was on this CPU, or on PACK_NO_CPU */
    uint32_t cpu;
};

struct claim_list {
    ARRAY(struct ring_claim) list;
};

/* A region may claim any pid, and must not get us to report on another user's process. */
bool claim_is_allowed(uid_t owner, pid_t pid);

void claims_apply(struct watching *watching, const struct ring_claim *claim);

#endif
