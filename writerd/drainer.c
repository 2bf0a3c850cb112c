#include "writerd/drainer.h"

#include <unistd.h>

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

struct drainer *drainer_new(struct segment_writer *output, struct event_source *source)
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
    return segment_writer_begin(drainer->output, drainer->block.size);
}

static void redeem_progress(void *stream, struct cursor_mark mark)
{
    stream_release(stream, mark);
    producer_note_write(((struct producer_stream *)stream)->producer, TBUS_WRITE_DRAINING, false);
}

static void redeem_copy(void *stream, struct cursor_mark mark)
{
    stream_note_copied(stream, mark);
    producer_note_write(((struct producer_stream *)stream)->producer, TBUS_WRITE_SNAPSHOT, false);
}

static void redeem_end(void *stream, struct cursor_mark mark)
{
    ((struct producer_stream *)stream)->end_stored = true;
}

static void redeem_account(void *stream, struct cursor_mark mark)
{
    ((struct producer_stream *)stream)->owes_account = false;
}

static void stamp_now(struct batch *batch)
{
    batch->flags |= BATCH_MONOTONIC;
    batch->first_ticks = batch->last_ticks = (uint64_t)tbus_monotonic_ns();
}

bool drainer_store(struct drainer *drainer, struct batch *batch, struct cursor_mark end,
                   enum batch_effect effect)
{
    static void (*const redeem[])(void *stream, struct cursor_mark mark) = {
        [EFFECT_RELEASE] = redeem_progress,
        [EFFECT_COPIED] = redeem_copy,
        [EFFECT_ENDED] = redeem_end,
        [EFFECT_ACCOUNTED] = redeem_account,
    };
    struct producer_stream *stream = drainer->stream;
    batch->source = stream->producer->source.id;
    batch->stream = stream->number;
    thread_name_update(&stream->name, &stream->cursor, &stream->producer->view.header,
                       !stream->producer->dead, batch);
    batch->flags |= producer_is_monotonic(stream->producer) ? BATCH_MONOTONIC : 0;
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
    if (sound && effect == EFFECT_RELEASE)
        producer_note_write(stream->producer, TBUS_WRITE_DRAINING, true);
    if (sound && effect == EFFECT_COPIED)
        producer_note_write(stream->producer, TBUS_WRITE_SNAPSHOT, true);
    segment_writer_commit(drainer->output, batch, sound ? &drainer->block : NULL,
                          effect ? &(struct receipt){redeem[effect], stream, end} : NULL);
    if (!sound) {
        stream->corrupt = true;
        stream->cursor.at.place = batch->from;
    }
    return sound;
}

struct source drainer_own_source(void)
{
    static uint64_t process;
    process = process ? process : tbus_random_id();
    return (struct source){
        .id = tbus_random_id(), .process = process, .pid = (uint32_t)getpid(), .name = "writerd"};
}

void drainer_store_notice(struct drainer *drainer, const struct source *source, uint32_t stream,
                          const struct site_definition *site, struct pack_event event)
{
    event.shape = tbus_shape_of(site->id, site->fields, site->field_count);
    event.cpu = PACK_NO_CPU;
    packer_start(&drainer->packer, event.ticks);
    packer_add(&drainer->packer, &event);
    struct batch batch = {.source = source->id,
                          .stream = stream,
                          .flags = BATCH_MONOTONIC | BATCH_LAST,
                          .tid = source->pid};
    packer_finish(&drainer->packer, &batch);
    struct composer *composer = encode_and_begin(drainer, &batch);
    if (!composer)
        return;
    composer_define_source(composer, source);
    composer_define_site(composer, source->id, site);
    segment_writer_commit(drainer->output, &batch, &drainer->block, NULL);
}
