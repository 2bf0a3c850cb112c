#include "libsegment/composer.h"

#include <xxhash.h>

enum {
    DEFINITIONS_TARGET_SIZE = 64 << 10,
    ENTRIES_PER_INDEX_BLOCK = 4096,
    BLOCK_OVERHEAD = sizeof(struct block_frame) + 1,
};

/* Keys of `defined`, beside the source. Sites use their id, and annotations their hash. */
#define KEY_SOURCE (UINT64_C(1) << 32)
#define KEY_ANNOTATION (UINT64_C(1) << 63)

void composer_start(struct composer *composer, const struct origin *origin, uint32_t required)
{
    struct segment_header header = header_make(origin, required);
    *composer = (struct composer){.size = sizeof header, .footer.origin = *origin};
    for (int column = 0; column < CLOCK_COUNT; column++) {
        composer->footer.first[column] = composer->footer.shown_first[column] = INT64_MAX;
        composer->footer.last[column] = composer->footer.shown_last[column] = INT64_MIN;
    }
    buffer_append(&composer->out, &header, sizeof header);
    composer->trailer_block = block_begin(&composer->trailer, BLOCK_DEFINITIONS);
}

static void add_block(struct composer *composer, enum block_type type, const void *payload,
                      size_t size)
{
    size_t start = block_begin(&composer->out, type);
    buffer_append(&composer->out, payload, size);
    block_end(&composer->out, start);
    composer->size += BLOCK_OVERHEAD + size;
}

static void repeat_in_trailer(struct composer *composer, const uint8_t *items, size_t size)
{
    if (composer->trailer.size - composer->trailer_block >= DEFINITIONS_TARGET_SIZE) {
        block_end(&composer->trailer, composer->trailer_block);
        composer->trailer_block = block_begin(&composer->trailer, BLOCK_DEFINITIONS);
    }
    buffer_append(&composer->trailer, items, size);
}

static void flush_items(struct composer *composer)
{
    if (composer->items.size == 0)
        return;
    add_block(composer, BLOCK_DEFINITIONS, composer->items.data, composer->items.size);
    repeat_in_trailer(composer, composer->items.data, composer->items.size);
    composer->items.size = 0;
}

/* Where to encode the next item. */
static struct buffer *items_of(struct composer *composer)
{
    if (composer->items.size >= DEFINITIONS_TARGET_SIZE)
        flush_items(composer);
    return &composer->items;
}

static bool first_mention(struct composer *composer, uint64_t source, uint64_t key)
{
    if (map_get(&composer->defined, source, key))
        return false;
    map_put(&composer->defined, source, key, composer);
    return true;
}

void composer_define_source(struct composer *composer, const struct source *source)
{
    if (first_mention(composer, source->id, KEY_SOURCE))
        encode_source(items_of(composer), source);
}

void composer_define_site(struct composer *composer, uint64_t source,
                          const struct site_definition *site)
{
    if (first_mention(composer, source, site->id))
        encode_site(items_of(composer), source, site);
}

void composer_annotate(struct composer *composer, uint64_t source,
                       const struct annotation *annotation)
{
    uint64_t hash = XXH3_64bits_withSeed(annotation->data, annotation->size, annotation->type);
    if (first_mention(composer, source, KEY_ANNOTATION | hash))
        encode_annotation(items_of(composer), source, annotation);
}

void composer_define_sample(struct composer *composer, const struct clock_sample *sample,
                            uint64_t ticks_per_second)
{
    if (clockmap_add(&composer->clock, sample)) {
        composer->clock.ticks_per_second = ticks_per_second;
        encode_clock(items_of(composer), sample, ticks_per_second);
    }
}

bool composer_has_site(const struct composer *composer, uint64_t source, uint32_t site)
{
    return map_get(&composer->defined, source, site) != NULL;
}

static void copy_samples(struct composer *composer, const struct batch *batch,
                         const struct clockmap *clock)
{
    size_t count;
    const struct clock_sample *samples =
        clockmap_around(clock, batch_column(batch), batch->first_ticks, batch->last_ticks, &count);
    for (size_t i = 0; i < count; i++)
        composer_define_sample(composer, &samples[i], clock->ticks_per_second);
}

static void widen(int64_t *first, int64_t *last, int64_t time)
{
    *first = time < *first ? time : *first;
    *last = time > *last ? time : *last;
}

/* Accounts for an events block of `size` bytes at the segment's end. */
static void index_batch(struct composer *composer, const struct batch *batch, size_t size)
{
    nestings_add_batch(&composer->nestings, batch, NULL, composer->size);
    outline_add(&composer->outline, batch);
    size_t count = composer->index.count;
    if (count == 0 || composer->index.items[count - 1].size >= INDEX_STRIDE)
        *array_push(&composer->index) =
            (struct index_entry){composer->size, 0, INT64_MAX, INT64_MIN};
    struct index_entry *entry = &composer->index.items[composer->index.count - 1];
    composer->size += size;
    entry->size = composer->size - entry->offset;

    const uint64_t ends[] = {batch_due_ticks(batch), batch->last_ticks};
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
        for (int column = 0; column < CLOCK_COUNT; column++) {
            int64_t time =
                clockmap_convert(&composer->clock, batch_column(batch), column, (int64_t)ends[i]);
            widen(&composer->footer.first[column], &composer->footer.last[column], time);
            if (!(batch->flags & BATCH_EVIDENCE))
                widen(&composer->footer.shown_first[column], &composer->footer.shown_last[column],
                      time);
            if (column == COLUMN_MONOTONIC)
                widen(&entry->first, &entry->last, time);
        }
    }
}

void composer_add_batch(struct composer *composer, const struct batch *batch, const uint8_t *block,
                        size_t size, const struct clockmap *clock)
{
    copy_samples(composer, batch, clock);
    flush_items(composer);
    buffer_append(&composer->out, block, size);
    index_batch(composer, batch, size);
}

void composer_replay(struct composer *composer, const struct block *block)
{
    struct decoder payload = block->payload;
    struct batch batch;
    if (block->type == BLOCK_EVENTS && decode_batch(&payload, &batch)) {
        index_batch(composer, &batch, block->size);
        return;
    }
    composer->size += block->size;
    if (block->type != BLOCK_DEFINITIONS)
        return;
    repeat_in_trailer(composer, payload.at, (size_t)(payload.end - payload.at));
    for (struct item item; decode_item(&payload, &item);)
        if (item.type == ITEM_CLOCK && clockmap_add(&composer->clock, &item.clock.sample))
            composer->clock.ticks_per_second = item.clock.ticks_per_second;
}

uint64_t composer_sealed_size(const struct composer *composer)
{
    return composer->size + 2 * composer->items.size + composer->trailer.size +
           (composer->index.count + 1) * (sizeof(struct index_entry) + 1) +
           nestings_encoded_size(&composer->nestings) + outline_encoded_size(&composer->outline) +
           sizeof(struct segment_footer) + (size_t)4 * BLOCK_OVERHEAD;
}

void composer_seal(struct composer *composer)
{
    flush_items(composer);
    composer->footer.trailer_offset = composer->size;
    block_end(&composer->trailer, composer->trailer_block);
    buffer_append(&composer->out, composer->trailer.data, composer->trailer.size);
    composer->size += composer->trailer.size;

    for (size_t done = 0; done < composer->index.count; done += ENTRIES_PER_INDEX_BLOCK) {
        size_t count = composer->index.count - done;
        count = count < ENTRIES_PER_INDEX_BLOCK ? count : ENTRIES_PER_INDEX_BLOCK;
        add_block(composer, BLOCK_INDEX, composer->index.items + done,
                  count * sizeof(struct index_entry));
    }

    size_t before = composer->out.size;
    composer->footer.nesting_offset = composer->size;
    nestings_encode(&composer->nestings, &composer->out);
    outline_encode(&composer->outline, &composer->out);
    composer->size += composer->out.size - before;
    add_block(composer, BLOCK_FOOTER, &composer->footer, sizeof composer->footer);
}

void composer_free(struct composer *composer)
{
    buffer_free(&composer->out);
    buffer_free(&composer->items);
    buffer_free(&composer->trailer);
    map_free(&composer->defined);
    nestings_free(&composer->nestings);
    outline_free(&composer->outline);
    clockmap_free(&composer->clock);
    free(composer->index.items);
    *composer = (struct composer){0};
}
