/* What was lost in an input or a window, summed up. */
#ifndef LIBANALYSIS_LOSSES_H
#define LIBANALYSIS_LOSSES_H

#include "libsegment/reader/timeline.h"

/* Empty when zeroed. */
struct loss_summary {
    uint64_t events;   /* in the losses of known size */
    uint64_t count;    /* of losses */
    uint64_t unknown;  /* those of unknown size */
    int64_t from, to;  /* from the start of the first to the end of the last */
    uint64_t switches; /* and other evidence. These and the next are in none of the above */
    uint64_t omitted;  /* events that --keep-slow left out */
};

/* Whether a program's events were lost, and not left out on purpose. */
static inline bool loses_events(const struct tbus_event *event)
{
    return event->kind == TBUS_KIND_LOST && !timeline_loses_evidence(event) &&
           event->as.lost.reason != TBUS_LOSS_OMITTED;
}

static inline void loss_summary_add(struct loss_summary *summary, const struct tbus_event *loss)
{
    bool counted = loss->as.lost.count != TBUS_COUNT_UNKNOWN;
    if (!loses_events(loss)) {
        uint64_t *sum = timeline_loses_evidence(loss) ? &summary->switches : &summary->omitted;
        *sum += counted ? loss->as.lost.count : 1;
        return;
    }
    if (summary->count++ == 0 || loss->as.lost.start < summary->from)
        summary->from = loss->as.lost.start;
    summary->to = loss->ts;
    summary->events += counted ? loss->as.lost.count : 0;
    summary->unknown += !counted;
}

static inline void loss_summary_merge(struct loss_summary *into, const struct loss_summary *other)
{
    if (other->count > 0 && (into->count == 0 || other->from < into->from))
        into->from = other->from;
    if (other->count > 0 && (into->count == 0 || other->to > into->to))
        into->to = other->to;
    into->events += other->events;
    into->count += other->count;
    into->unknown += other->unknown;
    into->switches += other->switches;
    into->omitted += other->omitted;
}

#endif
