#include "libsegment/nesting.h"

#include "common/heap.h"
#include "libsegment/varint.h"

enum {
    MAX_OPEN_STORED = 4096, /* for one stream in one segment: the innermost are kept */
    BLOCK_TARGET_SIZE = 64 << 10,
};

static void close_spans(struct nestings *nestings, struct stream_nesting *nesting, uint64_t count)
{
    while (count > 0 && nesting->open.count > 0) {
        struct open_begins *top = &nesting->open.items[nesting->open.count - 1];
        uint64_t closed = count < top->begins ? count : top->begins;
        count -= closed;
        top->begins -= closed;
        nesting->open.count -= top->begins == 0;
        nestings->open_count -= top->begins == 0;
    }
    nesting->closes += count;
}

static void open_spans(struct nestings *nestings, struct stream_nesting *nesting,
                       struct open_begins open)
{
    if (open.begins == 0)
        return;
    *array_push(&nesting->open) = open;
    nestings->open_count++;
}

static void clear(struct nestings *nestings, struct stream_nesting *nesting)
{
    nestings->open_count -= nesting->open.count;
    nesting->open.count = 0;
    nesting->clears = true;
}

/* Applies all of `next` but its open begins. Returns NULL if it is a duplicate. */
static struct stream_nesting *extend(struct nestings *nestings, const struct stream_nesting *next)
{
    struct stream_nesting *nesting = map_get(&nestings->by_stream, next->source, next->stream);
    if (!nesting) {
        nesting = xmemdup(next, sizeof *next);
        map_put(&nestings->by_stream, next->source, next->stream, nesting);
        return nesting;
    }
    if (next->from < nesting->to && next->to <= nesting->to)
        return NULL;
    if (next->clears || next->from != nesting->to || next->thread != nesting->thread)
        clear(nestings, nesting);
    nesting->thread = next->thread;
    nesting->to = next->to;
    close_spans(nestings, nesting, next->closes);
    return nesting;
}

void nestings_add_batch(struct nestings *nestings, const struct batch *batch, void *segment,
                        uint64_t offset)
{
    struct stream_nesting next = {batch->source,     batch->stream,
                                  batch->thread,     batch->from.written,
                                  batch->to.written, .closes = batch->lost_ends};
    next.clears = batch->loss && batch->loss != TBUS_LOSS_FULL && batch->loss != TBUS_LOSS_OMITTED;
    struct stream_nesting *nesting = extend(nestings, &next);
    if (!nesting)
        return;
    open_spans(nestings, nesting, (struct open_begins){segment, 0, batch->lost_begins});
    close_spans(nestings, nesting, batch->closes);
    open_spans(nestings, nesting, (struct open_begins){segment, offset, batch->opens});
    if (batch->flags & BATCH_LAST)
        clear(nestings, nesting);
}

bool nestings_add_block(struct nestings *nestings, struct decoder in, void *segment)
{
    while (in.at < in.end && !in.failed) {
        struct stream_nesting next = {0};
        next.source = decode_number(&in);
        next.stream = (uint32_t)decode_number(&in);
        next.thread = (uint32_t)decode_number(&in);
        next.from = decode_number(&in);
        next.to = next.from + decode_number(&in);
        next.clears = decode_number(&in);
        next.closes = decode_number(&in);
        struct stream_nesting *nesting = extend(nestings, &next);
        for (uint64_t count = decode_number(&in); count > 0 && !in.failed; count--) {
            struct open_begins open = {segment, decode_number(&in)};
            open.begins = decode_number(&in);
            if (nesting)
                open_spans(nestings, nesting, open);
        }
    }
    return !in.failed;
}

void nestings_chain(struct nestings *nestings, const struct nestings *parts, size_t count)
{
    struct heap by_place = {0};
    for (size_t i = 0; i < count; i++) {
        map_for_each (entry, &parts[i].by_stream) {
            const struct stream_nesting *part = entry->value;
            heap_push(&by_place, (struct heap_entry){(int64_t)part->from, part->to, entry->value});
        }
    }
    for (const struct stream_nesting *part; (part = heap_pop(&by_place));) {
        struct stream_nesting next = *part;
        memset(&next.open, 0, sizeof next.open);
        struct stream_nesting *nesting = extend(nestings, &next);
        for (size_t i = 0; nesting && i < part->open.count; i++)
            open_spans(nestings, nesting, part->open.items[i]);
    }
    free(by_place.items);
}

static void encode_nesting(struct buffer *out, const struct stream_nesting *nesting)
{
    size_t count = nesting->open.count;
    size_t skipped = count > MAX_OPEN_STORED ? count - MAX_OPEN_STORED : 0;
    const uint64_t numbers[] = {
        nesting->source,
        nesting->stream,
        nesting->thread,
        nesting->from,
        nesting->to - nesting->from,
        nesting->clears || skipped > 0,
        nesting->closes,
        count - skipped,
    };
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        encode_number(out, numbers[i]);
    for (size_t i = skipped; i < count; i++) {
        encode_number(out, nesting->open.items[i].offset);
        encode_number(out, nesting->open.items[i].begins);
    }
}

void nestings_encode(const struct nestings *nestings, struct buffer *out)
{
    size_t block = block_begin(out, BLOCK_NESTING);
    map_for_each (entry, &nestings->by_stream) {
        const struct stream_nesting *nesting = entry->value;
        if (nesting->from == 0 && nesting->to > 0 && nesting->open.count == 0)
            continue; /* nothing came before it, and it leaves nothing */
        if (out->size - block >= BLOCK_TARGET_SIZE) {
            block_end(out, block);
            block = block_begin(out, BLOCK_NESTING);
        }
        encode_nesting(out, nesting);
    }
    block_end(out, block);
}

size_t nestings_encoded_size(const struct nestings *nestings)
{
    return sizeof(struct block_frame) + 1 +
           (8 * nestings->by_stream.count + 2 * nestings->open_count) * VARINT_MAX;
}

void nestings_free(struct nestings *nestings)
{
    map_for_each (entry, &nestings->by_stream) {
        free(((struct stream_nesting *)entry->value)->open.items);
        free(entry->value);
    }
    map_free(&nestings->by_stream);
    nestings->open_count = 0;
}
