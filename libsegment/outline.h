/*
 * A segment's outline is its batch headers without their bodies, with each run of a stream's
 * events joined into one header. It is all that a reader needs to count and date the losses and
 * gaps of a segment whose events lie outside its window.
 */
#ifndef LIBSEGMENT_OUTLINE_H
#define LIBSEGMENT_OUTLINE_H

#include "common/map.h"
#include "libsegment/codec.h"

/* Empty when zeroed. */
struct outline {
    struct map runs;      /* by source and stream: the struct batch that may still grow */
    size_t runs_size;     /* at least their size when encoded */
    struct buffer blocks; /* the headers that are final */
    size_t last_block;    /* where the unfinished one starts */
};

void outline_add(struct outline *outline, const struct batch *batch);

/* Appends BLOCK_OUTLINE blocks, of at most outline_encoded_size() bytes. Call it only once. */
void outline_encode(struct outline *outline, struct buffer *out);
size_t outline_encoded_size(const struct outline *outline);

void outline_free(struct outline *outline);

#endif
