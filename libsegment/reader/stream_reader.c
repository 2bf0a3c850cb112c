/*
 * A stream's batches wait in a heap, ordered by their place: the counts of events written and
 * dropped before them. `place` says how far the stream has been accounted for. Whatever lies below
 * it is a duplicate, and a batch that starts beyond it reveals a gap, which becomes a loss.
 *
 * A windowed read passes every stream through the same steps, so that it finds the same losses as
 * a full read. Events that it does not decode arrive as skipped batches, which may stand for a long
 * run that has the window in its middle. So a skipped batch does not move `place` at once. It sets
 * `skipped`, and `place` catches up with that when the next batch shows how far it may.
 */
#include "libsegment/reader/stream_reader.h"

static uint64_t beyond(uint64_t value, uint64_t limit)
{
    return value > limit ? value - limit : 0;
}

static uint64_t lesser(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t greater(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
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

struct stream_reader *stream_reader_new(void)
{
    struct stream_reader *stream = xcalloc(1, sizeof *stream);
    stream->time = stream->heard = -TIME_LIMIT;
    return stream;
}

/* A loss waits for every event before its end, in case another file holds them. */
void stream_reader_add(struct stream_reader *stream, struct pending_batch *found, uint64_t serial)
{
    const struct batch *batch = &found->batch;
    const uint64_t after_losses = UINT64_C(1) << 63, after_ends = UINT64_C(3) << 62;
    struct heap_entry entry = {(int64_t)batch->to.written, batch->to.dropped & ~after_losses,
                               found};
    if (!batch->loss) {
        bool empty = batch->to.written == batch->from.written;
        entry.key = (int64_t)batch->from.written;
        entry.tie = serial | (empty || found->skipped ? after_losses : after_ends);
    }
    found->stream = stream;
    heap_push(&stream->pending, entry);
}

void stream_reader_end_thread(struct stream_reader *stream, struct names *names)
{
    if (stream->thread)
        names_release_thread(names, stream->thread, INT64_MAX);
    stream->thread = NULL;
}

/* The batch is the last of the stream's thread, or else the first of its successor. */
static void note_exit(struct stream_reader *stream, const struct pending_batch *found, bool is_last)
{
    if (!stream->thread)
        return;
    struct period period =
        catalog_reader_period(found->catalog, catalog_batch_period(found->catalog, &found->batch));
    names_release_thread(&pending_batch_reading(found)->names, stream->thread,
                         is_last ? period.last : period.first);
    stream->thread = NULL;
}

static bool serves_thread_of(const struct stream_reader *stream, const struct batch *batch)
{
    return stream->thread && stream->number == batch->thread &&
           (batch->thread != 0 || stream->tid == batch->tid);
}

static void serve_thread(struct stream_reader *stream, const struct pending_batch *found)
{
    const struct batch *batch = &found->batch;
    struct names *names = &pending_batch_reading(found)->names;
    if (!serves_thread_of(stream, batch)) {
        note_exit(stream, found, false);
        /* writerd's notices carry its own tid, but they are about no thread. */
        bool notices = batch->thread == 0 && !(batch->flags & BATCH_EVIDENCE) &&
                       catalog_source_contents(found->catalog, batch->source) == CONTENT_NOTICES;
        stream->thread = names_hold_thread(names, catalog_process(found->catalog, batch->source),
                                           batch->thread, notices ? 0 : batch->tid);
        stream->number = batch->thread;
        stream->tid = batch->tid;
    }
    if (batch->tid)
        stream->thread->thread.info.tid = batch->tid;
    /* A name that the program chose outranks the kernel's. */
    if (batch->thread_name[0] && !(batch->thread == 0 && stream->thread->name[0]) &&
        strcmp(stream->thread->name, batch->thread_name) != 0) {
        stream->thread->thread.name_serial = ++names->namings;
        memcpy(stream->thread->name, batch->thread_name, sizeof batch->thread_name);
    }
}

static void finish_batch(struct stream_reader *stream, struct pending_batch *found)
{
    const struct batch *batch = &found->batch;
    if (batch->flags & BATCH_LAST && !found->skipped && serves_thread_of(stream, batch) &&
        batch->to.written >= stream->place.written)
        note_exit(stream, found, true);
    pending_batch_free(found);
}

static void drop_cursor(struct stream_reader *stream)
{
    struct batch_cursor *cursor = stream->cursor;
    struct pending_batch *found = cursor->found;
    if (!found->batch.loss) {
        advance_to(&stream->place,
                   (struct stream_place){found->batch.to.written - batch_cursor_left(cursor)});
        stream->contents |= cursor->contents;
        stream->heard = cursor->time;
    }
    stream->time = cursor->time;
    stream->cursor = NULL;
    batch_cursor_free(cursor);
    finish_batch(stream, found);
}

/* What the stream has held or, if none of it was decoded, what the source of this batch may. */
static unsigned contents_of(const struct stream_reader *stream, const struct pending_batch *found)
{
    return stream->contents ? stream->contents
                            : catalog_source_contents(found->catalog, found->batch.source);
}

static enum tbus_loss reason_for_gap(const struct stream_reader *stream,
                                     const struct pending_batch *next)
{
    if (next->batch.loss == TBUS_LOSS_KERNEL)
        return TBUS_LOSS_KERNEL;
    bool switches =
        (contents_of(stream, next) & (CONTENT_EVENTS | CONTENT_SWITCHES)) == CONTENT_SWITCHES;
    bool evidence = next->batch.flags & BATCH_EVIDENCE || next->batch.loss == TBUS_LOSS_UNKEPT;
    return switches || evidence ? TBUS_LOSS_UNKEPT : TBUS_LOSS_MISSING;
}

/* A loss of what lies between two places, which is due when `next` is. */
static struct pending_batch *make_loss(struct pending_batch *next, enum tbus_loss reason,
                                       struct stream_place from, struct stream_place to)
{
    const struct batch *like = &next->batch;
    struct batch batch = {.source = like->source,
                          .stream = like->stream,
                          .flags = like->flags & (BATCH_MONOTONIC | BATCH_EVIDENCE),
                          .thread = like->thread,
                          .tid = like->tid,
                          .from = from,
                          .to = from,
                          .loss = reason,
                          .first_ticks = batch_due_ticks(like),
                          .last_ticks = batch_due_ticks(like)};
    memcpy(batch.thread_name, like->thread_name, sizeof batch.thread_name);
    advance_to(&batch.to, to);
    struct pending_batch *found = pending_batch_new(next->catalog, &batch, NULL);
    found->stream = next->stream;
    return found;
}

/* What to read next. */
struct stream_step {
    struct pending_batch *found;
    uint64_t unseen;      /* how many of its events, lost or not, are no duplicates */
    struct period bounds; /* of a loss: when it can have happened, on CLOCK_MONOTONIC */
};

static struct stream_step loss_step(struct stream_reader *stream, struct pending_batch *loss)
{
    int64_t earliest =
        stream->heard > -TIME_LIMIT ? stream->heard : loss->catalog->segment->boot_start;
    struct stream_step step = {loss, distance(loss->batch.from, loss->batch.to),
                               catalog_loss_period(loss->catalog, &loss->batch, earliest)};
    if (step.unseen > 0)
        stream->heard = time_max(stream->heard, step.bounds.last);
    return step;
}

/*
 * Counts what a batch holds from before the place where reading began. For a loss that is usual: a
 * second folder has events from its middle. Events come so late only if their ticks are wrong.
 */
static bool take_early_part(struct stream_reader *stream, struct pending_batch *found,
                            struct stream_step *step)
{
    const struct batch *batch = &found->batch;
    struct stream_place first = stream->first;
    struct stream_place from = {lesser(batch->from.written, first.written),
                                batch->loss ? lesser(batch->from.dropped, first.dropped)
                                            : first.dropped};
    if (distance(from, first) == 0)
        return false;
    stream->first = from;
    struct pending_batch *loss =
        make_loss(found, batch->loss ? batch->loss : reason_for_gap(stream, found), from, first);
    if (batch->loss)
        loss->batch.first_ticks = batch->first_ticks;
    struct period bounds =
        catalog_loss_period(loss->catalog, &loss->batch, loss->catalog->segment->boot_start);
    bounds.last = time_max(bounds.first, time_min(bounds.last, stream->first_time));
    *step = (struct stream_step){loss, distance(from, first), bounds};
    return true;
}

/* Passes the skipped events that come before this batch. */
static void catch_up(struct stream_reader *stream, const struct pending_batch *found)
{
    /* Nothing was skipped between two batches of the time to decode: a gap there is damage. */
    if (stream->decoding && !found->outside)
        return;
    const struct batch *batch = &found->batch;
    uint64_t written =
        lesser(stream->skipped.written, batch->loss ? batch->to.written : batch->from.written);
    if (written <= stream->place.written)
        return;
    stream->place.written = written;
    if (written == stream->skipped.written)
        stream->heard = time_max(stream->heard, stream->skipped.time);
    if (stream->decoding && stream->thread)
        stream->thread->outlives_window = true;
}

static struct stream_step take_recalled(struct stream_reader *stream)
{
    struct pending_batch *found = heap_pop(&stream->pending);
    uint64_t count = found->batch.to.written - found->batch.from.written;
    return (struct stream_step){found, stream->decoding ? 0 : count};
}

static struct stream_step take_loss(struct stream_reader *stream)
{
    struct pending_batch *found = heap_pop(&stream->pending);
    struct batch *batch = &found->batch;
    if (distance(batch->from, stream->place) > 0)
        batch->first_ticks = batch->last_ticks; /* its start was not lost after all */
    batch->from = stream->place;
    advance_to(&stream->place, batch->to);
    batch->to = stream->place;
    return loss_step(stream, found);
}

static struct stream_step take_events(struct stream_reader *stream)
{
    struct pending_batch *found = heap_pop(&stream->pending);
    uint64_t end = found->batch.to.written;
    struct timeline_share_counts *counts = &pending_batch_reading(found)->share_counts;
    if (!found->skipped) {
        stream->decoding |= !found->outside;
        counts->decoded += beyond(end, stream->place.written);
        return (struct stream_step){found, beyond(end, stream->place.written)};
    }
    if (end > stream->skipped.written) {
        counts->listed += end - greater(found->batch.from.written, stream->skipped.written);
        stream->skipped.written = end;
        stream->skipped.time = catalog_batch_period(found->catalog, &found->batch).last;
    }
    return (struct stream_step){found};
}

static struct stream_step take_next(struct stream_reader *stream)
{
    struct pending_batch *found = heap_top(&stream->pending);
    struct stream_place from = found->batch.from;
    if (found->recalled)
        return take_recalled(stream);
    if (!stream->started) {
        stream->started = true;
        stream->first = stream->place = from;
        stream->first_time = catalog_batch_period(found->catalog, &found->batch).first;
    }
    catch_up(stream, found);

    struct stream_step step;
    if (distance(stream->place, from) > 0) {
        struct stream_place before = stream->place;
        advance_to(&stream->place, from);
        /* tracebus's own notices are not events of programs, so none is lost with them. */
        if (contents_of(stream, found) != CONTENT_NOTICES)
            return loss_step(stream, make_loss(found, reason_for_gap(stream, found), before, from));
    }
    if (take_early_part(stream, found, &step))
        return step;
    return found->batch.loss ? take_loss(stream) : take_events(stream);
}

/* Moves a new cursor to the first of the last `unseen` events of its batch. */
static bool seek(struct batch_cursor *cursor, const struct stream_step *step)
{
    const struct batch *batch = &cursor->found->batch;
    if (batch->loss) {
        batch_cursor_set_loss(cursor,
                              batch->loss == TBUS_LOSS_CORRUPT ? TBUS_COUNT_UNKNOWN : step->unseen,
                              step->bounds);
        return true;
    }
    bool whole = batch_cursor_left(cursor) == step->unseen;
    while (batch_cursor_left(cursor) >= step->unseen)
        if (!batch_cursor_advance(cursor))
            return false;
    if (whole && !cursor->found->recalled)
        batch_cursor_set_prelude(cursor);
    return true;
}

static bool is_wanted(const struct stream_step *step)
{
    struct catalog *catalog = step->found->catalog;
    const struct batch *batch = &step->found->batch;
    if (batch->loss &&
        !reading_wants(catalog->segment->reading, catalog_reader_period(catalog, step->bounds),
                       batch->flags & BATCH_EVIDENCE))
        return false;
    return catalog_wants_thread(catalog, batch);
}

static void pass_over(struct stream_reader *stream, const struct stream_step *step)
{
    const struct pending_batch *found = step->found;
    if (found->batch.loss)
        return;
    stream->heard =
        time_max(stream->heard, catalog_batch_period(found->catalog, &found->batch).last);
    advance_to(&stream->place, (struct stream_place){found->batch.to.written});
    note_exit(stream, found, false);
}

struct batch_cursor *stream_reader_continue(struct stream_reader *stream, int64_t floor,
                                            int64_t steady_offset)
{
    for (;;) {
        if (stream->cursor)
            drop_cursor(stream);
        const struct pending_batch *next = heap_top(&stream->pending);
        if (!next || !next->due)
            return NULL;

        struct stream_step step = take_next(stream);
        if (step.unseen > 0 && !is_wanted(&step)) {
            pass_over(stream, &step);
        } else if (step.unseen > 0) {
            const struct batch *batch = &step.found->batch;
            bool whole = step.unseen == batch->to.written - batch->from.written;
            serve_thread(stream, step.found);
            stream->cursor = batch_cursor_new(step.found, stream->thread, whole,
                                              time_max(floor, stream->time), steady_offset);
        }
        if (!stream->cursor)
            finish_batch(stream, step.found);
        else if (seek(stream->cursor, &step))
            return stream->cursor;
    }
}

void stream_reader_free(struct stream_reader *stream, struct names *names)
{
    if (stream->cursor)
        drop_cursor(stream);
    for (size_t i = 0; i < stream->pending.count; i++)
        pending_batch_free(stream->pending.items[i].item);
    stream_reader_end_thread(stream, names);
    free(stream->pending.items);
    free(stream);
}
