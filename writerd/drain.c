/*
 * A ring is freed only once its events are in a file, so that a killed writerd loses nothing. There
 * are two exceptions: events that are left out, and events that a holder has taken. The tail then
 * moves on while the ring's stored counts stay behind, and a successor reports the difference.
 */
#include "writerd/drain.h"

#include <sys/param.h>

#include "common/message.h"

#define LEFT_OUT_INTERVAL (10 * SECOND) /* between reports of events that are left out */

static bool store(struct drainer *drainer, struct batch *batch, enum batch_effect effect)
{
    return drainer_store(drainer, batch, drainer->stream->cursor.at, effect);
}

static bool report_left_out(struct drainer *drainer)
{
    struct producer_stream *stream = drainer->stream;
    struct batch batch = stream->left_out;
    stream->left_out.loss = 0;
    return !batch.loss || drainer_store(drainer, &batch, stream->left_out_end, EFFECT_RELEASE);
}

bool drain_leave_out(struct drainer *drainer, const struct batch *batch, struct cursor_mark end,
                     enum tbus_loss reason)
{
    struct producer_stream *stream = drainer->stream;
    struct batch *loss = &stream->left_out;
    if ((loss->thread != batch->thread || loss->loss != reason) && !report_left_out(drainer))
        return false;
    if (!loss->loss) {
        *loss = (struct batch){.thread = batch->thread,
                               .tid = batch->tid,
                               .from = batch->from,
                               .loss = reason,
                               .last_ticks = batch->first_ticks};
        memcpy(loss->thread_name, batch->thread_name, sizeof loss->thread_name);
        batch_start_loss(loss, batch->first_ticks);
        stream->left_out_since = tbus_monotonic_ns();
    }
    loss->to = batch->to;
    loss->last_ticks = MAX(batch->last_ticks, loss->last_ticks);
    stream->left_out_end = end;
    return true;
}

bool drain_store(struct drainer *drainer, struct batch *batch, struct cursor_mark end,
                 enum ring_use use)
{
    static const enum batch_effect effects[] = {
        [RING_READ] = EFFECT_NONE, [RING_COPY] = EFFECT_COPIED, [RING_RELEASE] = EFFECT_RELEASE};
    if (!batch->loss && segment_writer_is_short_of_space(drainer->output))
        return drain_leave_out(drainer, batch, end, TBUS_LOSS_DISK_FULL);
    return report_left_out(drainer) && drainer_store(drainer, batch, end, effects[use]);
}

static enum cursor_result next_ringless(struct producer_stream *stream, struct batch *batch)
{
    struct ring_cursor *cursor = &stream->cursor;
    struct loss_count lost = stream_loss_count(stream);
    if (lost.events == cursor->at.place.dropped)
        return CURSOR_EMPTY;
    if (lost.events < cursor->at.place.dropped || lost.events > CURSOR_MAX_COUNT)
        return CURSOR_CORRUPT;
    /* An eviction takes events that may be older than the last report. */
    bool goes_back = lost.reason == TBUS_LOSS_EVICTED || lost.first_ticks > cursor->at.ticks;
    uint64_t first_ticks = goes_back ? lost.first_ticks : cursor->at.ticks;
    cursor->at.ticks = lost.last_ticks;
    cursor_describe(cursor, batch);
    batch_start_loss(batch, first_ticks);
    batch->loss = lost.reason;
    batch->to.dropped = cursor->at.place.dropped = lost.events;
    return CURSOR_BATCH;
}

/* The reader counts only the part of this that no surviving segment holds. */
static void account_for_vanished(struct drainer *drainer, struct producer_stream *stream)
{
    struct batch batch = {.to = stream->stored.place, .loss = TBUS_LOSS_MISSING};
    batch.first_ticks = batch.last_ticks = stream->stored.ticks;
    if (batch.to.written + batch.to.dropped == 0)
        stream->owes_account = false;
    else
        store(drainer, &batch, EFFECT_ACCOUNTED);
}

static void report_corruption(struct drainer *drainer, struct producer_stream *stream)
{
    static int64_t last_said;
    const struct source *source = &stream->producer->source;
    struct batch batch;
    cursor_describe(&stream->cursor, &batch);
    if (batch.from.written > CURSOR_MAX_COUNT || batch.from.dropped > CURSOR_MAX_COUNT)
        batch.from = batch.to = (struct stream_place){0};
    batch.loss = TBUS_LOSS_CORRUPT;
    batch.flags = BATCH_LAST;
    batch.to.dropped++;
    batch.first_ticks = batch.last_ticks = 0;
    stream->ended = store(drainer, &batch, EFFECT_ENDED);
    if (stream->producer->abandoned)
        return;
    pthread_mutex_lock(&drainer->output->lock);
    say_rarely(&last_said,
               "process %u (%s) has corrupted its region; what it damaged is retired, with a loss "
               "of unknown size",
               source->pid, source->name);
    pthread_mutex_unlock(&drainer->output->lock);
}

static void report_end(struct drainer *drainer, struct producer_stream *stream)
{
    const struct stream_place *place = &stream->cursor.at.place;
    struct batch batch;
    cursor_describe(&stream->cursor, &batch);
    batch.flags = BATCH_LAST;
    /* A successor's cursor knows the time of the last event, but not of losses after that. */
    const struct tbus_ring *ring = stream->cursor.map.ring;
    if (ring && place->dropped > 0)
        batch.first_ticks = batch.last_ticks =
            MAX(batch.last_ticks, atomic_load(&ring->dropped_ticks));
    if (place->written + place->dropped == 0)
        stream->ended = stream->end_stored = true;
    else
        stream->ended = store(drainer, &batch, EFFECT_ENDED);
}

/* Frees what no receipt will. */
static void release_unstored(struct drainer *drainer, struct producer_stream *stream)
{
    const struct cursor_mark *at = &stream->cursor.at, *stored = &stream->stored;
    pthread_mutex_lock(&drainer->output->lock);
    if (stream->held) {
        stream_release_unstored(stream, *at, TBUS_LOSS_MISSING);
    } else if (stream->left_out.loss) {
        /* The events before those must be in a file first, in case their write fails. */
        if (stored->place.written == stream->left_out.from.written)
            stream_release_unstored(stream, stream->left_out_end, stream->left_out.loss);
    } else if (at->position > stored->position && at->place.written == stored->place.written &&
               at->place.dropped == stored->place.dropped) {
        /* Recovery learns how many events are stored, but not where they end. */
        stream_release(stream, *at);
    }
    pthread_mutex_unlock(&drainer->output->lock);
}

/* A ring is freed only by a finished write, so a long backlog is not left to go out in one. */
static void send_early(struct drainer *drainer, const struct producer_stream *stream,
                       uint64_t *sent)
{
    uint64_t position = stream->cursor.at.position, piece = stream->cursor.map.capacity / 8;
    if (position > *sent + piece && position + piece < stream->head) {
        segment_writer_hasten(drainer->output);
        *sent = position;
    }
}

static enum cursor_result next_batch(struct drainer *drainer, struct drain_holder *holder,
                                     struct batch *batch)
{
    struct producer_stream *stream = drainer->stream;
    if (!stream->cursor.map.ring)
        return next_ringless(stream, batch);
    enum cursor_result result =
        holder ? holder->take(holder, drainer, batch)
               : cursor_next(&stream->cursor, stream->head, &drainer->packer, batch);
    bool packed = result == CURSOR_BATCH && !batch->loss && !holder;
    if (drainer->source)
        drainer->source->note_thread(drainer->source, stream,
                                     packed ? packer_last_cpu(&drainer->packer) : PACK_NO_CPU);
    return result;
}

/* Returns false if the output has failed. */
static bool drain_batches(struct drainer *drainer, struct producer_stream *stream,
                          const struct drain_request *request)
{
    struct drain_holder *holder = stream->cursor.map.ring ? request->holder : NULL;
    uint64_t sent = stream->cursor.at.position;
    for (bool more = true; more && !stream->corrupt;) {
        struct batch batch;
        enum cursor_result result = next_batch(drainer, holder, &batch);
        stream->corrupt = result == CURSOR_CORRUPT;
        if (result != CURSOR_BATCH)
            break;
        if (!holder && !drain_store(drainer, &batch, stream->cursor.at, request->use))
            return stream->corrupt;
        send_early(drainer, stream, &sent);
        /* A live producer may be losing events as fast as we can report them. */
        more = stream->producer->dead || stream->cursor.at.position < stream->head || !batch.loss;
    }
    if (request->use == RING_RELEASE && stream->cursor.map.ring && !stream->corrupt)
        release_unstored(drainer, stream);
    return true;
}

static void report_state(struct drainer *drainer, struct producer_stream *stream, bool everything)
{
    bool ends = !stream->held && (stream->corrupt || stream->producer->dead);
    bool due =
        stream->left_out.loss &&
        (everything || ends || tbus_monotonic_ns() - stream->left_out_since >= LEFT_OUT_INTERVAL);
    if ((due && !report_left_out(drainer)) || !ends)
        return;
    if (stream->corrupt)
        report_corruption(drainer, stream);
    else
        report_end(drainer, stream);
}

void drain_stream(struct drainer *drainer, struct producer_stream *stream,
                  const struct drain_request *request)
{
    if (stream->ended)
        return;
    drainer->stream = stream;
    if (stream->owes_account && !stream->accounted)
        account_for_vanished(drainer, stream);
    stream->accounted = true;
    if (drain_batches(drainer, stream, request))
        report_state(drainer, stream, request->everything);
    drainer->stream = NULL;
}
