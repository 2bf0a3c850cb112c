#include "libsegment/reader/pending_batch.h"

enum {
    MAX_BYTES_PENDING = 4 << 20
};

struct pending_batch *pending_batch_new(struct catalog *catalog, const struct batch *batch,
                                        const struct decoder *body)
{
    struct reading *reading = catalog->segment->reading;
    size_t size = body ? (size_t)(body->end - body->at) : 0;
    if (reading->bytes_pending + size > MAX_BYTES_PENDING)
        size = 0;
    reading->bytes_pending += size;

    struct pending_batch *found = xrealloc(NULL, 1, sizeof *found + size);
    *found = (struct pending_batch){
        .batch = *batch, .catalog = catalog_hold(catalog->segment), .kept_size = (uint32_t)size};
    if (size > 0)
        memcpy(found->kept, body->at, size);
    return found;
}

void pending_batch_free(struct pending_batch *found)
{
    pending_batch_reading(found)->bytes_pending -= found->kept_size;
    catalog_release(found->catalog);
    free(found);
}

void pending_batch_refuse(const struct pending_batch *found, const char *why)
{
    if (!found->catalog->segment->gone)
        segment_damage(found->catalog->segment, found->offset, 1, why);
}

static bool read_again(const struct pending_batch *found, struct decoder *body)
{
    struct scanner scanner =
        segment_scanner(found->catalog->segment, found->offset, found->offset + found->block_size);
    struct block block;
    struct batch batch;
    if (!scanner_take(&scanner, &block))
        return false;
    *body = block.payload;
    return decode_batch(body, &batch);
}

bool pending_batch_body(const struct pending_batch *found, uint8_t *body)
{
    struct reading *reading = pending_batch_reading(found);
    struct decoder stored = {found->kept, found->kept + found->kept_size};
    if (found->kept_size == 0 && !read_again(found, &stored))
        return false;
    size_t size = (size_t)(stored.end - stored.at), expected = found->batch.body_size;
    if (found->batch.flags & BATCH_ZSTD) {
        reading->zstd = reading->zstd ? reading->zstd : ZSTD_createDCtx();
        return reading->zstd &&
               ZSTD_decompressDCtx(reading->zstd, body, expected, stored.at, size) == expected;
    }
    if (size == expected)
        memcpy(body, stored.at, size);
    return size == expected;
}
