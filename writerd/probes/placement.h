/* The spans of --span, and the tracepoints that have been defined for them. */
#ifndef WRITERD_PROBES_PLACEMENT_H
#define WRITERD_PROBES_PLACEMENT_H

#include "writerd/probes/calls.h"
#include "writerd/probes/uprobes.h"
#include "writerd/settings.h"

struct probed_span {
    struct span_spec spec;
    bool is_placed; /* in some file; only then are the next two set */
    uint32_t first_site;
    struct probe_arguments arguments[SIDE_COUNT];
    struct map files; /* in which it begins, by device and inode */

    /* For the warning about probes that fire often. */
    int64_t counted_since, counted_cost;
    uint64_t counted_hits;
    bool has_warned;
};

struct probe_tracepoint {
    struct probed_span *span;
    enum probe_role role;
    struct uprobe_event event;
};

struct placement {
    struct uprobes uprobes;
    uint32_t events_defined;
    ARRAY(struct probed_span) spans;
    ARRAY(struct probe_tracepoint) tracepoints; /* it only grows */
    struct site_definition *sites;              /* with room for every span's */
    size_t site_count;
    struct map searched; /* the files that processes have mapped */
};

/* Places the spans in the files of --span-in and --attach. Exits with a message if it cannot. */
void placement_start(struct placement *placement, const struct settings *settings);

/* These place the spans in code that has not been searched yet, and say what cannot be done. */
void placement_search_process(struct placement *placement, pid_t pid);
void placement_search_mapped(struct placement *placement, pid_t pid, const char *path,
                             uint64_t inode);

/* Says which spans were never found. */
void placement_stop(struct placement *placement);

#endif
