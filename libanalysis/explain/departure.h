/* When a flow left a track. No event marks that, so it is worked out, and a guess is called one. */
#ifndef LIBANALYSIS_EXPLAIN_DEPARTURE_H
#define LIBANALYSIS_EXPLAIN_DEPARTURE_H

#include "libanalysis/explain/walk.h"

/* Where a flow goes: to `track`, which takes it up at `ts`. */
struct destination {
    struct track *track;
    int64_t ts;
    const struct hop *hop; /* NULL if the flow has none there */
};

/* `waits` says that the sender is a caller, which stays in its span until the answer comes. */
struct departure departure_of(const struct walk *walk, const struct hop *hop,
                              const struct destination *to, bool waits);

/* The visit of `hop` up to `until`, if a span that was opened for it shows where it ends. */
struct departure departure_by_spans(const struct hop *hop, int64_t until);

/* Whether the receiver was busy with other work for most of the time between two moments. */
bool was_held_up(const struct destination *to, int64_t from, int64_t until);

#endif
