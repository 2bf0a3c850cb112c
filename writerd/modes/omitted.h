/* Counts and durations of the watched spans that --keep-slow leaves out, for `stats` to add in. */
#ifndef WRITERD_MODES_OMITTED_H
#define WRITERD_MODES_OMITTED_H

#include "writerd/drainer.h"
#include "writerd/modes/slow_filter.h"

/* Empty when zeroed. */
struct omitted_spans {
    struct map histograms; /* by name and pid */
    struct source source;
    uint32_t marks_stored;
};

void omitted_add(struct omitted_spans *omitted, const struct watched_name *name, uint32_t pid,
                 int64_t duration);

/* Stores a `tracebus.omitted` mark at this time for each name and process, and starts over. */
void omitted_store(struct omitted_spans *omitted, struct drainer *drainer, int64_t time);

#endif
