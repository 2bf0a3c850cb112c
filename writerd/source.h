/* An event source: what writerd stores beside the rings, such as the kernel's context switches. */
#ifndef WRITERD_SOURCE_H
#define WRITERD_SOURCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct segment_writer;
struct producer_stream;

struct time_range {
    int64_t from, to; /* CLOCK_MONOTONIC */
};

/* A time in which a thread's events are wanted. */
struct thread_range {
    uint32_t pid, tid; /* as the process sees them; a tid of 0 stands for every thread of all */
    struct time_range time;
    bool starts_running; /* the thread emitted an event at its start */
};

/* Of the events up to `until`, only those that bear on a range are wanted. Later ones must wait. */
struct time_filter {
    int64_t until;
    const struct thread_range *ranges; /* in any order; each stays for a second after its end */
    size_t count;
};

/* The first member of its owner. All but `note_thread` run on the main thread, between drains. */
struct event_source {
    /* In every sweep of every mode, after new processes are found and before rings are read. */
    void (*poll)(struct event_source *source);

    /*
     * Learns which thread a stream's cursor is at. `cpu` is that of the event just read, or
     * PACK_NO_CPU. Any drain thread may call it.
     */
    void (*note_thread)(struct event_source *source, const struct producer_stream *stream,
                        uint32_t cpu);

    /* At each flush. With `everything` it also stores what it holds back, and may wait a moment. */
    void (*store)(struct event_source *source, struct segment_writer *output, bool everything);

    /* For a new snapshot, or after a failed write: all that it keeps is to be stored again. */
    void (*rewind)(struct event_source *source);

    void (*stop)(struct event_source *source);

    const struct time_filter *filter; /* set by the engine; NULL if all events are wanted */
};

#endif
