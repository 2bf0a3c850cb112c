/*
 * Defines uprobes in tracefs. A definition by itself changes no process: the kernel inserts a
 * breakpoint only while a perf event is open on it, and so also removes it if writerd is killed.
 */
#ifndef WRITERD_PROBES_UPROBES_H
#define WRITERD_PROBES_UPROBES_H

#include "writerd/probes/points.h"

struct uprobes {
    int tracefs;
    int definitions; /* the file uprobe_events */
    uint64_t owner;  /* names our group of events */
};

/* One tracepoint, which any number of points may fire. */
struct uprobe_event {
    int id;
    size_t offset; /* of the argument "base" in its records */
};

/* Also deletes the definitions that a killed writerd left. Returns 0 or -errno. */
int uprobes_open(struct uprobes *uprobes);

/* Adds a point to the event of this number. Its points must agree in role and in layout. */
int uprobes_define(struct uprobes *uprobes, uint32_t number, const struct probe_point *point,
                   const char *arguments);

int uprobes_describe(const struct uprobes *uprobes, uint32_t number, struct uprobe_event *event);

/*
 * Returns a descriptor that keeps the event's breakpoints in this process, or -errno.
 *
 * The kernel keeps them while some perf event is meant for a task of the process. But at a context
 * switch it trades inherited events between related tasks, so a sibling that exits can take the
 * last such event with it. One that is not inherited stays.
 */
int uprobes_hold(const struct uprobe_event *event, pid_t pid);

/* Deletes our definitions. Every perf event on them must have been closed. */
void uprobes_close(struct uprobes *uprobes);

#endif
