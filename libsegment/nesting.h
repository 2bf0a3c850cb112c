/*
 * Which batches hold begins that no end has closed yet, worked out from batch headers alone. The
 * composer sums this up for each segment, and a reader chains the sums to reach a window.
 */
#ifndef LIBSEGMENT_NESTING_H
#define LIBSEGMENT_NESTING_H

#include "common/map.h"
#include "libsegment/codec.h"

/* The first `begins` of the begins that a batch leaves open. */
struct open_begins {
    void *segment;   /* the caller's */
    uint64_t offset; /* of the block; 0 if the begins themselves were lost */
    uint64_t begins;
};

/* What a run of one stream's batches does to its stack of open spans. */
struct stream_nesting {
    uint64_t source;
    uint32_t stream;
    uint32_t thread;
    uint64_t from, to;              /* events written */
    bool clears;                    /* it closes all that was open before */
    uint64_t closes;                /* or this many */
    ARRAY(struct open_begins) open; /* and then leaves these, outermost first */
};

/* Empty when zeroed. */
struct nestings {
    struct map by_stream;
    size_t open_count;
};

void nestings_add_batch(struct nestings *nestings, const struct batch *batch, void *segment,
                        uint64_t offset);

/* Adds what a BLOCK_NESTING sums up. False if it is malformed. */
bool nestings_add_block(struct nestings *nestings, struct decoder in, void *segment);

/*
 * Adds what several segments do, in each stream's own order. That need not be the order of their
 * times, since a batch that is stored late makes its segment start early.
 */
void nestings_chain(struct nestings *nestings, const struct nestings *parts, size_t count);

/* Appends BLOCK_NESTING blocks, of at most nestings_encoded_size() bytes in all. */
void nestings_encode(const struct nestings *nestings, struct buffer *out);
size_t nestings_encoded_size(const struct nestings *nestings);

void nestings_free(struct nestings *nestings);

#endif
