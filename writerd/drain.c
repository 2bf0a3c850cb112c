#include "writerd/drain.h"

#include <sys/param.h>

#include "common/message.h"

#define LEFT_OUT_INTERVAL (10 * SECOND) /* between reports, while the disk stays full */

_Static_assert((int)TBUS_ENTRY_FIRST_ANNOTATION == (int)ITEM_FIRST_ANNOTATION,
               "an annotation keeps its type on its way into a segment");

/* Returns the site's kind << 32 | shape, or 0 if there is no such site. */
static uint64_t read_site(struct drainer *drainer, uint32_t id, struct site_definition *site)
{
    if (!view_read_entry(&drainer->stream->producer->view, id, &drainer->entry) ||
        !entry_to_site(&drainer->entry, site))
        return 0;
    uint64_t summary =
        (uint64_t)site->kind << 32 | tbus_shape_of(id, site->fields, site->field_count);
    map_put(&drainer->stream->sites, id, 0, (void *)(uintptr_t)summary);
    return summary;
}

static uint64_t recall_site(struct drainer *drainer, uint32_t id)
{
    struct site_definition site;
    uint64_t summary = (uintptr_t)map_get(&drainer->stream->sites, id, 0);
    return summary ? summary : read_site(drainer, id, &site);
}

static enum tbus_kind kind_of(void *context, uint32_t id)
{
    struct drainer *drainer = context;
    return drainer->stream ? (enum tbus_kind)(recall_site(drainer, id) >> 32) : TBUS_KIND_MARK;
}

struct drainer *drainer_new(struct output *output, struct event_source *source)
{
    struct drainer *drainer = xcalloc(1, sizeof *drainer);
    drainer->output = output;
    drainer->source = source;
    drainer->zstd = output->settings->compress == COMPRESS_ZSTD ? ZSTD_createCCtx() : NULL;
    drainer->packer.kind_of = kind_of;
    drainer->packer.context = drainer;
    return drainer;
}

void drainer_free(struct drainer *drainer)
{
    ZSTD_freeCCtx(drainer->zstd);
    buffer_free(&drainer->block);
    free(drainer);
}

/* Returns false unless the shape is one that a site in the producer's table gives. */
static bool define_site(struct drainer *drainer, struct composer *composer, uint64_t source,
                        uint32_t shape)
{
    uint32_t id = shape & TBUS_SHAPE_SITE_MASK;
    uint64_t summary = recall_site(drainer, id);
    if (!composer_has_site(composer, source, id)) {
        struct site_definition site;
        if (!summary || read_site(drainer, id, &site) != summary)
            return false;
        composer_define_site(composer, source, &site);
    }
    if (shape & TBUS_SHAPE_CLOSE)
        return summary >> 32 == TBUS_KIND_BEGIN &&
               (shape == (id | TBUS_SHAPE_CLOSE) ||
                shape == (id | TBUS_SHAPE_CLOSE | TBUS_SHAPE_STRAY | 1U << TBUS_SHAPE_WORDS_SHIFT));
    return shape == (uint32_t)summary;
}

static void copy_annotations(struct drainer *drainer, struct composer *composer,
                             struct producer *producer)
{
    bool repeats =
        producer->annotated_serial && producer->annotated_serial != drainer->output->serial;
    uint64_t size_before = repeats ? composer_sealed_size(composer) : 0;
    if (repeats)
        producer->annotated_offset = 0;
    producer->annotated_serial = drainer->output->serial;

    struct entry_copy *entry = &drainer->entry;
    uint64_t offset = producer->annotated_offset;
    bool all_finished = true;
    for (uint32_t id, type; view_next_entry(&producer->view, &offset, &id, &type);) {
        if (type >= TBUS_ENTRY_FIRST_ANNOTATION && view_read_entry(&producer->view, id, entry) &&
            entry->type == type)
            composer_annotate(composer, producer->source.id,
                              &(struct annotation){type, entry->size, entry->payload});
        /* An entry that is still being written is looked at again next time. */
        all_finished &= type != 0;
        if (all_finished)
            producer->annotated_offset = offset;
    }
    if (repeats)
        drainer->output->repeated_size += composer_sealed_size(composer) - size_before;
}

static bool define_batch(struct drainer *drainer, struct composer *composer,
                         struct producer *producer, const struct batch *batch)
{
    composer_define_source(composer, &producer->source);
    if (batch->slot_count > 0)
        copy_annotations(drainer, composer, producer);
    for (uint32_t i = 0; i < batch->slot_count; i++)
        if (!define_site(drainer, composer, producer->source.id, drainer->packer.slots[i].shape))
            return false;
    return true;
}

static struct composer *encode_and_begin(struct drainer *drainer, const struct batch *batch)
{
    drainer->block.size = 0;
    encode_batch(&drainer->block, batch, drainer->packer.body, drainer->zstd);
    return output_begin(drainer->output, drainer->block.size);
}

static void redeem_progress(void *stream, struct cursor_mark mark)
{
    stream_release(stream, mark);
    producer_note_write(((struct stream *)stream)->producer, false);
}

static void redeem_copy(void *stream, struct cursor_mark mark)
{
    stream_note_copied(stream, mark);
}

static void redeem_end(void *stream, struct cursor_mark mark)
{
    ((struct stream *)stream)->end_stored = true;
}

static void redeem_account(void *stream, struct cursor_mark mark)
{
    ((struct stream *)stream)->owes_account = false;
}

static bool is_monotonic(const struct stream *stream)
{
    return stream->producer->control || stream->producer->view.header.flags & TBUS_REGION_MONOTONIC;
}

static void stamp_now(struct batch *batch)
{
    batch->flags |= BATCH_MONOTONIC;
    batch->first_ticks = batch->last_ticks = (uint64_t)tbus_monotonic_ns();
}

/* Returns false if the output has failed, or if the batch shows its stream to be corrupt. */
static bool store_at(struct drainer *drainer, struct stream *stream, struct batch *batch,
                     struct cursor_mark end, void (*redeem)(void *stream, struct cursor_mark mark))
{
    batch->source = stream->producer->source.id;
    batch->stream = stream->number;
    thread_name_update(&stream->name, &stream->cursor, &stream->producer->view.header,
                       !stream->producer->dead, batch);
    batch->flags |= is_monotonic(stream) ? BATCH_MONOTONIC : 0;
    /* Ticks from the future were taken before the counter was reset, or are garbage. */
    if (batch->last_ticks == 0 ||
        !clocks_place(drainer->output->clocks, batch, stream->producer->view.header.time_offset)) {
        uint64_t length = batch->loss ? 0 : batch->last_ticks - batch->first_ticks;
        if (batch->slot_count == 0 || batch->flags & BATCH_MONOTONIC)
            stamp_now(batch);
        else
            batch->first_ticks =
                (uint64_t)drainer->output->clocks->latest.at[COLUMN_TICKS] - length;
        batch->last_ticks = batch->first_ticks + length;
    }

    struct composer *composer = encode_and_begin(drainer, batch);
    if (!composer)
        return false;
    bool sound = define_batch(drainer, composer, stream->producer, batch);
    if (sound && redeem == redeem_progress)
        producer_note_write(stream->producer, true);
    output_commit(drainer->output, batch, sound ? &drainer->block : NULL,
                  redeem ? &(struct receipt){redeem, stream, end} : NULL);
    if (!sound) {
        stream->corrupt = true;
        stream->cursor.at.place = batch->from;
    }
    return sound;
}

static bool store(struct drainer *drainer, struct stream *stream, struct batch *batch,
                  void (*redeem)(void *stream, struct cursor_mark mark))
{
    return store_at(drainer, stream, batch, stream->cursor.at, redeem);
}

/* Returns false if the output has failed. */
static bool report_left_out(struct drainer *drainer, struct stream *stream)
{
    struct batch batch = stream->left_out;
    stream->left_out.loss = 0;
    return !batch.loss || store_at(drainer, stream, &batch, stream->left_out_end, redeem_progress);
}

/* Counts a batch of events instead of storing it. One report serves many, to spare the disk. */
static bool leave_out(struct drainer *drainer, struct stream *stream, const struct batch *batch)
{
    struct batch *loss = &stream->left_out;
    if (loss->thread != batch->thread && !report_left_out(drainer, stream))
        return false;
    if (!loss->loss) {
        cursor_describe(&stream->cursor, loss);
        loss->loss = TBUS_LOSS_DISK_FULL;
        loss->from = batch->from;
        batch_start_loss(loss, batch->first_ticks);
        stream->left_out_since = tbus_monotonic_ns();
    }
    loss->to = batch->to;
    loss->last_ticks = MAX(batch->last_ticks, loss->first_ticks);
    stream->left_out_end = stream->cursor.at;
    return true;
}

/* The events before those must be in a file first, in case their write fails. */
static void release_left_out(struct drainer *drainer, struct stream *stream)
{
    pthread_mutex_lock(&drainer->output->lock);
    if (stream->left_out.loss && stream->stored.place.written == stream->left_out.from.written)
        stream_release_unstored(stream, stream->left_out_end, TBUS_LOSS_DISK_FULL);
    pthread_mutex_unlock(&drainer->output->lock);
}

static enum cursor_result next_ringless(struct stream *stream, struct batch *batch)
{
    struct cursor *cursor = &stream->cursor;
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
static void account_for_vanished(struct drainer *drainer, struct stream *stream)
{
    struct batch batch = {.to = stream->stored.place, .loss = TBUS_LOSS_MISSING};
    batch.first_ticks = batch.last_ticks = stream->stored.ticks;
    if (batch.to.written + batch.to.dropped == 0)
        stream->owes_account = false;
    else
        store(drainer, stream, &batch, redeem_account);
}

static void report_corruption(struct drainer *drainer, struct stream *stream)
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
    stream->ended = store(drainer, stream, &batch, redeem_end);
    if (stream->producer->abandoned)
        return;
    pthread_mutex_lock(&drainer->output->lock);
    say_rarely(&last_said,
               "process %u (%s) has corrupted its region; what it damaged is retired, with a loss "
               "of unknown size",
               source->pid, source->name);
    pthread_mutex_unlock(&drainer->output->lock);
}

static void report_end(struct drainer *drainer, struct stream *stream)
{
    const struct stream_place *place = &stream->cursor.at.place;
    struct batch batch;
    cursor_describe(&stream->cursor, &batch);
    batch.flags = BATCH_LAST;
    if (place->written + place->dropped == 0)
        stream->ended = stream->end_stored = true;
    else
        stream->ended = store(drainer, stream, &batch, redeem_end);
}

/*
 * Recovery learns how many events are stored, but not where they end. With nothing after them no
 * receipt would ever free their records, and a waiting producer would run out of patience.
 */
static void release_passed(struct drainer *drainer, struct stream *stream)
{
    const struct cursor_mark *at = &stream->cursor.at, *stored = &stream->stored;
    pthread_mutex_lock(&drainer->output->lock);
    if (at->position > stored->position && at->place.written == stored->place.written &&
        at->place.dropped == stored->place.dropped)
        stream_release(stream, *at);
    pthread_mutex_unlock(&drainer->output->lock);
}

/* A ring is freed only by a finished write, so a long backlog is not left to go out in one. */
static void send_early(struct drainer *drainer, const struct stream *stream, uint64_t *sent)
{
    uint64_t position = stream->cursor.at.position, piece = stream->cursor.map.capacity / 8;
    if (position > *sent + piece && position + piece < stream->head) {
        output_hasten(drainer->output);
        *sent = position;
    }
}

static void drain_batches(struct drainer *drainer, struct stream *stream, bool consume,
                          bool everything)
{
    if (stream->owes_account && !stream->accounted)
        account_for_vanished(drainer, stream);
    stream->accounted = true;

    uint64_t sent = stream->cursor.at.position;
    for (bool more = true; more && !stream->corrupt;) {
        struct batch batch;
        enum cursor_result result =
            stream->cursor.map.ring
                ? cursor_next(&stream->cursor, stream->head, &drainer->packer, &batch)
                : next_ringless(stream, &batch);
        stream->corrupt = result == CURSOR_CORRUPT;
        bool has_events = result == CURSOR_BATCH && !batch.loss;
        if (drainer->source)
            drainer->source->note_thread(drainer->source, stream,
                                         has_events ? packer_last_cpu(&drainer->packer)
                                                    : PACK_NO_CPU);
        if (result == CURSOR_EMPTY && consume)
            release_passed(drainer, stream);
        if (result != CURSOR_BATCH)
            break;
        bool done = has_events && output_is_short_of_space(drainer->output)
                        ? leave_out(drainer, stream, &batch)
                        : report_left_out(drainer, stream) &&
                              store(drainer, stream, &batch,
                                    consume                             ? redeem_progress
                                    : drainer->output->settings->flight ? redeem_copy
                                                                        : NULL);
        if (!done && !stream->corrupt)
            return;
        send_early(drainer, stream, &sent);
        /* A live producer may be losing events as fast as we can report them. */
        more = stream->producer->dead || stream->cursor.at.position < stream->head || !batch.loss;
    }
    if (stream->left_out.loss) {
        release_left_out(drainer, stream);
        bool due = everything || stream->corrupt || stream->producer->dead ||
                   !output_is_short_of_space(drainer->output) ||
                   tbus_monotonic_ns() - stream->left_out_since >= LEFT_OUT_INTERVAL;
        if (due && !report_left_out(drainer, stream))
            return;
    }
    if (stream->corrupt)
        report_corruption(drainer, stream);
    else if (stream->producer->dead)
        report_end(drainer, stream);
}

void drain_stream(struct drainer *drainer, struct stream *stream, bool consume, bool everything)
{
    drainer->stream = stream;
    drain_batches(drainer, stream, consume, everything);
    drainer->stream = NULL;
}

void drain_own_batch(struct drainer *drainer, struct batch *batch, const struct source *source,
                     const struct site_definition *sites, size_t site_count)
{
    batch->source = source->id;
    struct composer *composer = encode_and_begin(drainer, batch);
    if (!composer)
        return;
    composer_define_source(composer, source);
    for (size_t i = 0; i < site_count; i++)
        composer_define_site(composer, source->id, &sites[i]);
    output_commit(drainer->output, batch, &drainer->block, NULL);
}
