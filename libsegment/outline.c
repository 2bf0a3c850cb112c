#include "libsegment/outline.h"

#include <sys/param.h>

enum {
    BLOCK_TARGET_SIZE = 64 << 10,
    BLOCK_OVERHEAD = sizeof(struct block_frame) + 1,
    RUN_GROWTH = 32, /* bytes by which joining batches can lengthen a header */
};

static void put_header(struct outline *outline, const struct batch *batch)
{
    struct buffer *blocks = &outline->blocks;
    if (blocks->size - outline->last_block >= BLOCK_TARGET_SIZE) {
        block_end(blocks, outline->last_block);
        outline->last_block = blocks->size;
    }
    if (outline->last_block == blocks->size)
        block_begin(blocks, BLOCK_OUTLINE);
    encode_batch_header(blocks, batch);
}

struct outline_run {
    struct batch batch;
    size_t size; /* its part of `runs_size` */
};

static bool continues(const struct batch *run, const struct batch *next)
{
    return !next->loss && next->from.written == run->to.written &&
           next->from.dropped == run->to.dropped && next->first_ticks >= run->first_ticks &&
           batch_column(next) == batch_column(run);
}

static void join(struct batch *run, const struct batch *next)
{
    uint64_t later_by = next->first_ticks - run->first_ticks;
    if (next->reach_ticks > later_by)
        run->reach_ticks = MAX(run->reach_ticks, next->reach_ticks - later_by);
    run->to = next->to;
    run->last_ticks = MAX(run->last_ticks, next->last_ticks);
    run->flags |= next->flags;
}

/* What an outline keeps of a header. */
static struct batch outlined(const struct batch *batch)
{
    struct batch kept = {
        .source = batch->source,
        .stream = batch->stream,
        .flags = batch->flags & (BATCH_MONOTONIC | BATCH_EVIDENCE | BATCH_NAMED_ENDS),
        .thread = batch->thread,
        .tid = batch->tid,
        .from = batch->from,
        .to = batch->to,
        .loss = batch->loss,
        .first_ticks = batch->first_ticks,
        .last_ticks = batch->last_ticks,
        .reach_ticks = batch_reach(batch),
    };
    memcpy(kept.thread_name, batch->thread_name, sizeof kept.thread_name);
    return kept;
}

static void start_run(struct outline *outline, const struct batch *batch)
{
    struct buffer *blocks = &outline->blocks;
    size_t before = blocks->size;
    encode_batch_header(blocks, batch);
    struct outline_run run = {*batch, blocks->size - before + RUN_GROWTH};
    blocks->size = before;
    outline->runs_size += run.size;
    map_put(&outline->runs, batch->source, batch->stream, xmemdup(&run, sizeof run));
}

void outline_add(struct outline *outline, const struct batch *batch)
{
    struct batch next = outlined(batch);
    struct outline_run *run = map_get(&outline->runs, next.source, next.stream);
    if (run && continues(&run->batch, &next)) {
        join(&run->batch, &next);
        return;
    }
    if (run) {
        put_header(outline, &run->batch);
        outline->runs_size -= run->size;
        free(map_remove(&outline->runs, next.source, next.stream));
    }
    if (next.loss)
        put_header(outline, &next);
    else
        start_run(outline, &next);
}

void outline_encode(struct outline *outline, struct buffer *out)
{
    map_for_each (entry, &outline->runs)
        put_header(outline, &((const struct outline_run *)entry->value)->batch);
    if (outline->blocks.size == 0)
        block_begin(&outline->blocks, BLOCK_OUTLINE);
    block_end(&outline->blocks, outline->last_block);
    buffer_append(out, outline->blocks.data, outline->blocks.size);
}

size_t outline_encoded_size(const struct outline *outline)
{
    return outline->blocks.size + outline->runs_size + BLOCK_OVERHEAD;
}

void outline_free(struct outline *outline)
{
    map_for_each (entry, &outline->runs)
        free(entry->value);
    map_free(&outline->runs);
    buffer_free(&outline->blocks);
}
