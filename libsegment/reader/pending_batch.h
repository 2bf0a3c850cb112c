/* A batch that has been found in a file, and waits for its time. */
#ifndef LIBSEGMENT_READER_PENDING_BATCH_H
#define LIBSEGMENT_READER_PENDING_BATCH_H

#include "libsegment/reader/catalog.h"

struct pending_batch {
    struct batch batch;
    struct catalog *catalog; /* held */
    struct stream_reader *stream;
    bool due;     /* the merge has reached its start */
    bool outside; /* it does not lie wholly within the time to decode */
    bool skipped; /* only its place and its time matter */
    /* If not 0, it is from long before the window, and only this many open begins matter. */
    uint32_t recalled;
    uint64_t offset;
    uint32_t block_size;
    uint32_t kept_size; /* of the body as stored; 0 if it must be read again */
    uint8_t kept[];
};

/* Keeps the body if memory allows, so that it need not be read again. `body` may be NULL. */
struct pending_batch *pending_batch_new(struct catalog *catalog, const struct batch *batch,
                                        const struct decoder *body);
void pending_batch_free(struct pending_batch *found);

/* Writes its `body_size` bytes, uncompressed. False if they cannot be had. */
bool pending_batch_body(const struct pending_batch *found, uint8_t *body);

/* Counts it as damaged. */
void pending_batch_refuse(const struct pending_batch *found, const char *why);

static inline struct reading *pending_batch_reading(const struct pending_batch *found)
{
    return found->catalog->segment->reading;
}

#endif
