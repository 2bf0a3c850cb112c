/*
 * Copies into a history whatever the model reports that overlaps some windows of time.
 * If the input has a focus, each thread is recorded only in its own windows.
 */
#ifndef LIBANALYSIS_EXPLAIN_RECORDER_H
#define LIBANALYSIS_EXPLAIN_RECORDER_H

#include <sys/queue.h>

#include "libanalysis/explain/focus.h"
#include "libanalysis/explain/history.h"

struct recorded_thread {
    struct track *track; /* NULL until something of it is recorded */
    uint64_t task;       /* that it runs, since: */
    int64_t task_since;
    const struct timeline_thread *thread;
    int64_t caught_up_at;        /* its state was cut there, and goes on */
    uint32_t pid, tid;           /* with a focus, the thread that has: */
    struct window_list *windows; /* NULL if none */
};

struct recorded_name {
    const char *text;
    bool is_pause;
};

/* The caller fills in the first part. */
struct recorder {
    struct intern_pool *pool;
    struct input *input;
    const struct time_window *windows; /* in order, and apart */
    size_t window_count;
    /* Hears of each span that closes in a window, with its record or its last hop, or neither. */
    void (*closed)(void *context, const struct span *span, struct span_record *record,
                   struct hop *end);
    /* Called between events once history.records has reached `room`, or another limit. */
    void (*full)(void *context, int64_t now);
    void *context;
    size_t room;

    struct history history;
    struct span_run *run;
    struct window_list all_windows;
    const struct focus *focus;
    size_t new_roots; /* that `closed` has counted since `full` was called */
    int64_t now, next_window;
    ARRAY(struct recorded_thread) threads; /* by slot */
    ARRAY(struct recorded_name) names;
    LIST_HEAD(, open_record) open, spare;
    struct field_list scratch;
    bool has_switches;
};

/* Reads the whole input. */
void recorder_run(struct recorder *recorder);

/* From within `full`: adds the spans, runs and states that have not ended yet. */
void recorder_catch_up(struct recorder *recorder, int64_t now);

/* The track that a span began on. */
struct track *recorder_track_of(struct recorder *recorder, const struct span *span);

/* Frees the history too. */
void recorder_free(struct recorder *recorder);

#endif
