/*
 * What writerd and the tracebus command tell each other, in the control object. All zeros are a
 * valid start. Each part has a fixed room, in which later releases may add members at its end.
 */
#ifndef LIBCONTROL_NOTES_H
#define LIBCONTROL_NOTES_H

#include <limits.h>

#include "shm/layout.h"

enum {
    NOTED_SNAPSHOTS = 8,
    NOTED_CHANGES = 32,
    CHANGE_TEXT_SIZE = 248,
};

/* Written by the holder of the writerd lease, and stale without one. */
struct daemon_note {
    char dir[PATH_MAX];
    _Atomic uint32_t uses_uring;
    _Atomic int32_t write_error; /* an errno value, while segments cannot be written */
    _Atomic uint64_t bytes_written;
    _Atomic uint64_t snapshots;
    _Atomic int64_t seen_at; /* when it last looked at the bus, on CLOCK_MONOTONIC */
};

struct snapshot_result {
    uint64_t requests;                   /* it answers those up to this one */
    uint64_t first_segment, end_segment; /* by their numbers, without the end */
    int64_t error;                       /* an errno value, or 0 */
};

struct snapshot_note {
    _Atomic uint64_t requests; /* by `tracebus snapshot`, which counts one and then triggers */
    _Atomic uint64_t answers;  /* the latest is results[(answers - 1) % NOTED_SNAPSHOTS] */
    struct snapshot_result results[NOTED_SNAPSHOTS];
};

struct collector_note {
    _Atomic int64_t read_until; /* it has read the processes that died before this time */
};

struct filter_change {
    int64_t at; /* CLOCK_MONOTONIC */
    char text[CHANGE_TEXT_SIZE];
};

struct filter_note {
    _Atomic uint64_t made;   /* under TBUS_LOCK_FILTER */
    _Atomic uint64_t stored; /* by a draining writerd, so that its successor does not repeat them */
    struct filter_change changes[NOTED_CHANGES];
};

/* It outlives its writerd, so that a successor can mark the gap. */
struct kernel_note {
    _Atomic int64_t stored_until; /* CLOCK_MONOTONIC; 0 if no switches were recorded */
    _Atomic uint32_t is_evidence;
};

struct notes {
    _Alignas(512) struct daemon_note daemon;
    _Alignas(512) struct snapshot_note snapshot;
    _Alignas(512) struct collector_note collector;
    _Alignas(512) struct filter_note filter;
    _Alignas(512) struct kernel_note kernel;
};
_Static_assert(offsetof(struct notes, filter) == 5632, "layout changed");
_Static_assert(sizeof(struct notes) <= sizeof((struct tbus_control *)0)->notes, "out of room");

static inline struct notes *notes_of(struct tbus_control *control)
{
    return (struct notes *)control->notes;
}

#endif
