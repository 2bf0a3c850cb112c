/* Puts one batch into the output, after the names that it needs. */
#ifndef WRITERD_DRAINER_H
#define WRITERD_DRAINER_H

#include "writerd/producer.h"
#include "writerd/source.h"
#include "writerd/store/segment_writer.h"

/* One for each thread that drains. */
struct drainer {
    struct segment_writer *output;
    struct event_source *source;    /* hears which threads the rings serve; may be NULL */
    struct producer_stream *stream; /* whose events are being packed; NULL for writerd's own */
    ZSTD_CCtx *zstd;                /* NULL for no compression */
    struct buffer block;
    struct packer packer;
    struct entry_copy entry;
};

struct drainer *drainer_new(struct segment_writer *output, struct event_source *source);
void drainer_free(struct drainer *drainer);

/* What happens to a stream once a batch of it is in the file. */
enum batch_effect {
    EFFECT_NONE,
    EFFECT_RELEASE, /* its ring is freed up to the batch's end */
    EFFECT_COPIED,  /* an eviction no longer counts those events */
    EFFECT_ENDED,
    EFFECT_ACCOUNTED,
};

/*
 * Stores a batch of `drainer->stream` that ends at `end`, with any events in the packer. Returns
 * false if the output has failed, or if the batch shows its stream to be corrupt.
 */
bool drainer_store(struct drainer *drainer, struct batch *batch, struct cursor_mark end,
                   enum batch_effect effect);

/* A new source for writerd's own marks. */
struct source drainer_own_source(void);

/* Stores one of those, on CLOCK_MONOTONIC. Each has a stream, so one that is absent is no loss. */
void drainer_store_notice(struct drainer *drainer, const struct source *source, uint32_t stream,
                          const struct site_definition *site, struct pack_event event);

#endif
