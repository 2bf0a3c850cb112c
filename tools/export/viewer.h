/*
 * The picture that timeline viewers draw: figures on tracks. viewer_run() lays it out, so that
 * slices on one track always nest and no id is used twice; a format only has to spell it.
 */
#ifndef TOOLS_EXPORT_VIEWER_H
#define TOOLS_EXPORT_VIEWER_H

#include "tools/export/arguments.h"
#include "tools/output.h"

enum track_type {
    TRACK_PROCESS,
    TRACK_THREAD,
    TRACK_LANE, /* for slices that do not nest on their thread */
    TRACK_COUNTER,
};

struct viewer_track {
    enum track_type type;
    uint64_t uuid;
    uint64_t parent;
    uint32_t pid; /* these two are the real ones, unless those were taken */
    uint32_t tid; /* 0 if the track belongs to the whole process */
};

/* The numbers are those of Perfetto's TrackEvent.Type. */
enum figure_type {
    FIGURE_BEGIN = 1,
    FIGURE_END = 2,
    FIGURE_INSTANT = 3,
    FIGURE_COUNTER = 4,
};

enum flow_role {
    FLOW_NONE,
    FLOW_FIRST,
    FLOW_MIDDLE,
    FLOW_LAST,
};

/* Figures come out of time order too; those with equal times are meant in the order given. */
struct figure {
    enum figure_type type;
    int64_t ts;
    const struct viewer_track *track;
    const char *name;                    /* this and the arguments' names outlive the run */
    const struct tbus_site_info *source; /* NULL if it has no place in the source */
    const struct tbus_field_value *arguments;
    size_t argument_count;
    const struct tbus_field_value *level; /* of a counter */
    enum flow_role role;
    uint64_t flow; /* unique in the run */
};

/* On each CPU these alternate: a thread enters, and the same one leaves. */
struct cpu_switch {
    enum cpu_change_type type;
    int64_t ts;
    uint32_t cpu;
    uint32_t tid;
    const char *thread_name;
};

struct viewer {
    /* Comes before the track's first figure. For a process or thread, it comes first with no name
     * and at last with one, as both may be renamed. */
    void (*describe)(struct viewer *viewer, const struct viewer_track *track, const char *name);
    void (*draw)(struct viewer *viewer, const struct figure *figure);
    /* These three may be NULL. `waker` is NULL unless a thread that has a track woke it. */
    void (*switched)(struct viewer *viewer, const struct cpu_switch *change);
    void (*woke)(struct viewer *viewer, const struct tbus_event *wakeup,
                 const struct viewer_track *woken, const struct viewer_track *waker);
    void (*sampled)(struct viewer *viewer, const struct tbus_event *sample,
                    const struct viewer_track *track, const struct stack *stack);
    struct output *out;
    uint64_t browser_limit; /* a longer output is warned of */
};

void viewer_run(struct viewer *viewer, struct input *input);

#endif
