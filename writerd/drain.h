/* Moves one stream's events and losses into the output. */
#ifndef WRITERD_DRAIN_H
#define WRITERD_DRAIN_H

#include "writerd/drainer.h"

/* What storing an event does to its ring. */
enum ring_use {
    RING_READ,    /* nothing */
    RING_COPY,    /* the ring keeps it as history, and overwrites it in time */
    RING_RELEASE, /* its room is freed */
};

/* Takes the events of rings instead of the output, and passes them on later. */
struct drain_holder {
    /*
     * Like cursor_next() for `drainer->stream`, but keeps the batch. Any drain thread may call it.
     */
    enum cursor_result (*take)(struct drain_holder *holder, struct drainer *drainer,
                               struct batch *batch);

    /* After a drain of all streams up to `now`: passes on what is due, or everything. */
    void (*pass_on)(struct drain_holder *holder, struct drainer *drainer, int64_t now,
                    bool everything);

    /* After a failed write: forgets all that it holds. */
    void (*forget)(struct drain_holder *holder);

    const struct time_filter
        *filter; /* which of an event source's events go with those passed on */
};

struct drain_request {
    enum ring_use use;
    bool everything; /* no count of left-out events may wait for more */
    struct drain_holder *holder;
};

/* Drains up to `stream->head`, and reports the stream's end if its process is dead. */
void drain_stream(struct drainer *drainer, struct producer_stream *stream,
                  const struct drain_request *request);

/*
 * These two pass on a batch of `drainer->stream` that ends at `end`. The first stores it. The
 * second only counts its events, in one loss with their neighbours. False means that the output has
 * failed.
 */
bool drain_store(struct drainer *drainer, struct batch *batch, struct cursor_mark end,
                 enum ring_use use);
bool drain_leave_out(struct drainer *drainer, const struct batch *batch, struct cursor_mark end,
                     enum tbus_loss reason);

#endif
