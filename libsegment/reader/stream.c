#include "libsegment/reader/stream.h"

static uint64_t beyond(uint64_t value, uint64_t limit)
{
    return value > limit ? value - limit : 0;
}

/* How many events lie beyond `place`, up to `to`. It stays short of TBUS_COUNT_UNKNOWN. */
static uint64_t distance(struct stream_place place, struct stream_place to)
{
    uint64_t sum;
    bool huge = __builtin_add_overflow(beyond(to.written, place.written),
                                       beyond(to.dropped, place.dropped), &sum);
    return huge || sum > INT64_MAX ? INT64_MAX : sum;
}

static void advance_to(struct stream_place *place, struct stream_place to)
{
    place->written += beyond(to.written, place->written);
    place->dropped += beyond(to.dropped, place->dropped);
}

struct stream *stream_new(void)
{
    struct stream *stream = xcalloc(1, sizeof *stream);
    stream->time = -TIME_LIMIT;
    return stream;
}

/* A loss waits for every event before its end, in case another file holds them. */
void stream_add(struct stream *stream, struct found_batch *found, uint64_t serial)
{
    const struct batch *batch = &found->batch;
    const uint64_t after_losses = UINT64_C(1) << 63, after_ends = UINT64_C(3) << 62;
    struct heap_entry entry = {(int64_t)batch->to.written, batch->to.dropped & ~after_losses,
                               found};
    if (!batch->loss) {
        entry.key = (int64_t)batch->from.written;
        entry.tie = serial | (batch->to.written == batch->from.written ? after_losses : after_ends);
    }
    found->stream = stream;
    heap_push(&stream->pending, entry);
}

void stream_end_thread(struct stream *stream, struct names *names, bool exited)
{
    if (stream->thread)
        names_release_thread(names, stream->thread, exited);
    stream->thread = NULL;
}

static bool serves_thread_of(const struct stream *stream, const struct batch *batch)
{
    return stream->thread && stream->number == batch->thread &&
           (batch->thread != 0 || stream->tid == batch->tid);
}

static void serve_thread(struct stream *stream, const struct found_batch *found)
{
    const struct batch *batch = &found->batch;
    struct names *names = &found->catalog->segment->reading->names;
    if (!serves_thread_of(stream, batch)) {
        stream_end_thread(stream, names, true);
        stream->thread = names_hold_thread(names, catalog_process(found->catalog, batch->source),
                                           batch->thread, batch->tid);
        stream->number = batch->thread;
        stream->tid = batch->tid;
    }
    if (batch->tid)
        stream->thread->thread.info.tid = batch->tid;
    /* A name that the program chose outranks the kernel's. */
    if (batch->thread_name[0] && !(batch->thread == 0 && stream->thread->name[0]))
        memcpy(stream->thread->name, batch->thread_name, sizeof batch->thread_name);
}

static void finish_batch(struct stream *stream, struct found_batch *found)
{
    const struct batch *batch = &found->batch;
    if (batch->flags & BATCH_LAST && serves_thread_of(stream, batch) &&
        batch->to.written >= stream->place.written)
        stream_end_thread(stream, &found->catalog->segment->reading->names, true);
    found_batch_free(found);
}

static void drop_cursor(struct stream *stream)
{
    struct cursor *cursor = stream->cursor;
    struct found_batch *found = cursor->found;
    if (!found->batch.loss) {
        advance_to(&stream->place,
                   (struct stream_place){found->batch.to.written - cursor_left(cursor)});
        stream->has_program_events |= cursor->has_program_events;
        stream->other_kind = cursor->at->event.info.kind;
    }
    stream->time = cursor->time;
    stream->cursor = NULL;
    cursor_free(cursor);
    finish_batch(stream, found);
}

/* The loss of what lies between two places, dated at the start of the batch after it. */
static struct found_batch *missing_before(const struct stream *stream, struct found_batch *next,
                                          struct stream_place from, struct stream_place to)
{
    struct batch batch = next->batch;
    batch.flags &= BATCH_MONOTONIC | BATCH_EVIDENCE;
    batch.from = batch.to = from;
    advance_to(&batch.to, to);
    batch.last_ticks = batch.first_ticks;
    bool switches = next->batch.loss == TBUS_LOSS_KERNEL ||
                    (!stream->has_program_events && stream->other_kind >= TBUS_KIND_SWITCH_IN);
    batch.loss = switches ? TBUS_LOSS_KERNEL : TBUS_LOSS_MISSING;
    batch.lost_ends = batch.lost_begins = batch.closes = batch.opens = 0;
    batch.stalled_ticks = 0;
    batch.slot_count = batch.word_count = batch.body_size = 0;
    struct found_batch *found = found_batch_new(next->catalog, &batch, NULL);
    found->stream = next->stream;
    return found;
}

/* tracebus's own notices are not events of programs, so none is lost with them. */
static bool holds_only_notices(const struct stream *stream)
{
    return !stream->has_program_events && stream->other_kind &&
           stream->other_kind < TBUS_KIND_SWITCH_IN;
}

/* Takes what is to be read next, and how many events of it are news. */
static struct found_batch *take_next(struct stream *stream, uint64_t *news)
{
    struct found_batch *found = heap_top(&stream->pending);
    struct stream_place from = found->batch.from, to = found->batch.to;
    if (found->recalled) {
        *news = stream->started ? 0 : to.written - from.written;
        return heap_pop(&stream->pending);
    }
    if (!stream->started) {
        stream->started = true;
        stream->place = from;
        stream->first_written = from.written;
    }
    if (holds_only_notices(stream))
        advance_to(&stream->place, from);

    if (!found->batch.loss && from.written < stream->first_written) {
        /* Its ticks were so wrong that its successors came first. It is counted, at least. */
        struct stream_place first = {stream->first_written, from.dropped};
        stream->first_written = from.written;
        *news = distance(from, first);
        return missing_before(stream, found, from, first);
    }
    if ((*news = distance(stream->place, from)) > 0) {
        struct found_batch *missing = missing_before(stream, found, stream->place, from);
        advance_to(&stream->place, from);
        return missing;
    }
    *news =
        found->batch.loss ? distance(stream->place, to) : beyond(to.written, stream->place.written);
    if (found->batch.loss) {
        found->batch.from = stream->place;
        advance_to(&stream->place, to);
        found->batch.to = stream->place;
    }
    return heap_pop(&stream->pending);
}

/* Moves a new cursor to the first of the last `news` events of its batch. */
static bool seek(struct cursor *cursor, uint64_t news, int64_t last_heard)
{
    const struct batch *batch = &cursor->found->batch;
    if (batch->loss) {
        cursor_set_loss(cursor, batch->loss == TBUS_LOSS_CORRUPT ? TBUS_COUNT_UNKNOWN : news,
                        last_heard);
        return true;
    }
    bool whole = cursor_left(cursor) == news;
    while (cursor_left(cursor) >= news)
        if (!cursor_advance(cursor))
            return false;
    if (whole && !cursor->found->recalled)
        cursor_set_prelude(cursor);
    return true;
}

/* A loss that does not know its start began after this. */
static int64_t last_heard(const struct stream *stream, const struct found_batch *found)
{
    return stream->time > -TIME_LIMIT ? stream->time : found->catalog->segment->boot_start;
}

struct cursor *stream_continue(struct stream *stream, int64_t floor, int64_t steady_offset)
{
    for (;;) {
        if (stream->cursor)
            drop_cursor(stream);
        const struct found_batch *next = heap_top(&stream->pending);
        if (!next || !next->due)
            return NULL;

        uint64_t news;
        struct found_batch *found = take_next(stream, &news);
        if (news > 0) {
            serve_thread(stream, found);
            stream->cursor =
                cursor_new(found, stream->thread, time_max(floor, stream->time), steady_offset);
        }
        if (!stream->cursor)
            finish_batch(stream, found);
        else if (seek(stream->cursor, news, last_heard(stream, found)))
            return stream->cursor;
    }
}

void stream_free(struct stream *stream, struct names *names)
{
    if (stream->cursor)
        drop_cursor(stream);
    for (size_t i = 0; i < stream->pending.count; i++)
        found_batch_free(stream->pending.items[i].item);
    stream_end_thread(stream, names, false);
    free(stream->pending.items);
    free(stream);
}
