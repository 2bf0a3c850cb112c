/* Moves one stream's events and losses into the output. */
#ifndef WRITERD_DRAIN_H
#define WRITERD_DRAIN_H

#include "writerd/producer.h"
#include "writerd/source.h"
#include "writerd/store/output.h"

/* One for each thread that drains. */
struct drainer {
    struct output *output;
    struct event_source *source; /* hears which threads the rings serve; may be NULL */
    struct stream *stream;       /* whose events are being packed; NULL for writerd's own */
    ZSTD_CCtx *zstd;             /* NULL for no compression */
    struct buffer block;
    struct packer packer;
    struct entry_copy entry;
};

struct drainer *drainer_new(struct output *output, struct event_source *source);
void drainer_free(struct drainer *drainer);

/*
 * Drains up to `stream->head`, and reports the stream's end if its process is dead. With `consume`
 * the ring is released as the writes complete; without, it is only read.
 */
void drain_stream(struct drainer *drainer, struct stream *stream, bool consume, bool everything);

/* Stores a batch of writerd's own making, whose events are in the drainer's packer. */
void drain_own_batch(struct drainer *drainer, struct batch *batch, const struct source *source,
                     const struct site_definition *sites, size_t site_count);

#endif
