/* Decides which streams to drain now, and how long writerd may then sleep. */
#ifndef WRITERD_SWEEP_H
#define WRITERD_SWEEP_H

#include "writerd/producer_set.h"

struct stream_list {
    ARRAY(struct producer_stream *) streams;
};

/* Empty when zeroed. */
struct sweep {
    struct stream_list busy; /* those whose heads moved before the last wider look */
    struct stream_list due;
    int64_t looked_at;
    int64_t pause;
};

enum sweep_reach {
    SWEEP_BUSY,   /* only the rings that were busy, so that idle ones cost nothing */
    SWEEP_ACTIVE, /* those that the producer set's last update listed; drains those with a batch's
                   * worth
                   */
    SWEEP_FLUSH,  /* drains every stream that has anything */
    SWEEP_EVERYTHING, /* and has the event source store what it holds back */
};

/* Fills `due`, fixes how far each of those is drained, and sets `pause`. */
void sweep_plan(struct sweep *sweep, const struct producer_set *producers, enum sweep_reach reach,
                int64_t now);

/* In place of a plan, while nothing is drained: only lengthens `pause`. */
void sweep_rest(struct sweep *sweep);

/* Shortens the next pauses, for a ring whose rate is not known yet. */
void sweep_hurry(struct sweep *sweep);

void sweep_free(struct sweep *sweep);

#endif
