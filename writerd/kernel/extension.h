/*
 * A maker of ordinary events that runs on the observer's thread. Its events get the same process
 * and thread as the kernel's evidence and the rings have, and a flight recorder keeps them.
 */
#ifndef WRITERD_KERNEL_EXTENSION_H
#define WRITERD_KERNEL_EXTENSION_H

#include "libsegment/format.h"
#include "writerd/kernel/task_id.h"

struct observer;

struct kernel_extension {
    /*
     * A site's id is ignored: observer_emit() takes its index. More may follow, but none changes.
     */
    const struct site_definition *sites;
    size_t site_count;

    /*
     * A process is now watched, and was not born of a watched one: a producer, the process that
     * `record` runs in or attaches to, or one that already descended from these.
     */
    void (*watch)(struct kernel_extension *extension, pid_t pid);
    /* About once a millisecond. It emits all that happened up to `horizon`. */
    void (*read)(struct kernel_extension *extension, struct observer *observer, int64_t horizon);
    /* After the last events have been stored. */
    void (*stop)(struct kernel_extension *extension);
};

struct extension_event {
    struct task_id task;
    int64_t time; /* CLOCK_MONOTONIC */
    uint32_t cpu;
    uint32_t site;
    const uint64_t *words; /* as docs/format.md gives them, one for each of the site's fields */
    const void *blob;
    uint32_t blob_size;
    bool names_begin; /* it ends the site's begin whose time, masked by TBUS_STAMP_MASK, is its word
                       */
};

void observer_emit(struct observer *observer, const struct extension_event *event);

/* The kernel dropped this many of its events, of unknown threads, between the two times. */
void observer_lose(struct observer *observer, uint64_t count, int64_t since, int64_t until);

#endif
