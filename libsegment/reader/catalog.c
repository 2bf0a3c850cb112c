#include "libsegment/reader/catalog.h"

#include <xxhash.h>

#include "libsegment/outline.h"

unsigned catalog_source_contents(const struct catalog *catalog, uint64_t source)
{
    return (unsigned)(uintptr_t)map_get(&catalog->contents, source, 0);
}

static void define(struct catalog *catalog, const struct item *item)
{
    struct names *names = &catalog->segment->reading->names;
    if (item->type == ITEM_SOURCE) {
        struct known_process *process =
            names_process(names, catalog->segment->origin, &item->source);
        if (item->source.former && catalog->segment->reading->evidence)
            names_join_processes(names, process, item->source.former);
        map_put(&catalog->processes, item->source_id, 0, process);
    } else if (item->type == ITEM_SITE) {
        struct known_site *site = names_site(names, &item->site);
        map_put(&catalog->sites, item->source_id, item->site.id, site);
        uintptr_t contents = catalog_source_contents(catalog, item->source_id) | site->contents;
        map_put(&catalog->contents, item->source_id, 0, (void *)contents);
    } else {
        struct known_process *process = map_get(&catalog->processes, item->source_id, 0);
        if (process)
            names_annotate(names, process_after_joins(process), &item->annotation);
    }
}

static bool add_definitions(struct catalog *catalog, struct decoder in)
{
    for (struct item item; decode_item(&in, &item);) {
        if (item.type != ITEM_CLOCK && !catalog->skips_names)
            define(catalog, &item);
        else if (item.type == ITEM_CLOCK && clockmap_add(&catalog->clock, &item.clock.sample))
            catalog->clock.ticks_per_second = item.clock.ticks_per_second;
    }
    return !in.failed;
}

uint64_t catalog_extent_start(const struct catalog *catalog, size_t index)
{
    return index ? catalog->extents.items[index - 1].end : catalog->segment->start;
}

static uint64_t indexed_end(const struct catalog *catalog)
{
    return catalog_extent_start(catalog, catalog->extents.count);
}

static struct extent *add_extent(struct catalog *catalog, uint64_t end)
{
    struct extent *extent = array_push(&catalog->extents);
    *extent = (struct extent){end, PERIOD_EMPTY, PERIOD_EMPTY};
    return extent;
}

static bool add_index(struct catalog *catalog, struct decoder in)
{
    uint64_t limit = catalog->segment->trailer;
    for (struct index_entry entry; (size_t)(in.end - in.at) >= sizeof entry;
         in.at += sizeof entry) {
        memcpy(&entry, in.at, sizeof entry);
        if (entry.offset < indexed_end(catalog) || entry.offset > limit ||
            entry.size > limit - entry.offset)
            return false;
        struct extent *extent = add_extent(catalog, entry.offset + entry.size);
        period_include(&extent->covers, entry.first);
        period_include(&extent->covers, entry.last);
    }
    return in.at == in.end;
}

struct decoder catalog_outline(const struct catalog *catalog)
{
    const uint8_t *data = catalog->outline.data;
    return (struct decoder){data, data ? data + catalog->outline.size : NULL};
}

static bool add_outline(struct catalog *catalog, struct decoder in)
{
    catalog->has_outline = true;
    if (!reading_skips(catalog->segment->reading) || in.at == in.end)
        return true;
    buffer_append(&catalog->outline, in.at, (size_t)(in.end - in.at));
    for (struct batch batch; in.at < in.end;) {
        if (!decode_batch_header(&in, &batch))
            return false;
        catalog->has_named_ends |= batch.flags & BATCH_NAMED_ENDS;
    }
    return true;
}

static bool load_trailer(struct catalog *catalog)
{
    struct segment *segment = catalog->segment;
    struct scanner scanner = segment_scanner(segment, segment->trailer, segment->end);
    for (struct block block; scanner.at < segment->end;) {
        if (!scanner_take(&scanner, &block))
            return false;
        if ((block.type == BLOCK_DEFINITIONS && !add_definitions(catalog, block.payload)) ||
            (block.type == BLOCK_INDEX && !add_index(catalog, block.payload)) ||
            (block.type == BLOCK_OUTLINE && !add_outline(catalog, block.payload))) {
            segment_damage(segment, scanner.block_offset, 1, "malformed trailer");
            return false;
        }
    }
    if (indexed_end(catalog) < segment->trailer)
        add_extent(catalog, segment->trailer);
    return true;
}

/* What a scan gathers in place of a trailer. */
struct scan_summary {
    struct period ticks, monotonic; /* covered without the evidence, by the batches' clock */
    struct outline outline;
    bool wants_outline;
};

static void note_batch(struct catalog *catalog, struct extent *extent, struct scan_summary *summary,
                       struct decoder in)
{
    struct batch batch;
    if (!decode_batch(&in, &batch))
        return;
    struct period period = PERIOD_EMPTY;
    period_include(&period, (int64_t)batch_due_ticks(&batch));
    period_include(&period, (int64_t)batch.last_ticks);
    bool monotonic = batch.flags & BATCH_MONOTONIC;
    period_extend(monotonic ? &extent->covers : &extent->ticks, period);
    if (!(batch.flags & BATCH_EVIDENCE))
        period_extend(monotonic ? &summary->monotonic : &summary->ticks, period);
    catalog->has_named_ends |= batch.flags & BATCH_NAMED_ENDS;
    if (summary->wants_outline)
        outline_add(&summary->outline, &batch);
}

static void adopt_outline(struct catalog *catalog, struct outline *outline)
{
    struct buffer blocks = {0};
    outline_encode(outline, &blocks);
    struct block block;
    for (size_t at = 0; block_check(blocks.data + at, blocks.size - at, &block); at += block.size)
        add_outline(catalog, block.payload);
    buffer_free(&blocks);
    outline_free(outline);
}

static void include_converted(struct period *into, const struct catalog *catalog,
                              enum clock_column from, enum clock_column to, struct period period)
{
    if (period_is_empty(period))
        return;
    period_include(into, clockmap_convert(&catalog->clock, from, to, period.first));
    period_include(into, clockmap_convert(&catalog->clock, from, to, period.last));
}

static void include_on_every_clock(struct period into[CLOCK_COUNT], const struct catalog *catalog,
                                   struct period monotonic, struct period ticks)
{
    for (int column = COLUMN_MONOTONIC; column < CLOCK_COUNT; column++) {
        include_converted(&into[column], catalog, COLUMN_MONOTONIC, column, monotonic);
        include_converted(&into[column], catalog, COLUMN_TICKS, column, ticks);
    }
}

/* Done after the scan, because a damaged block's clock samples may come again in the trailer. */
static void convert_extent(struct catalog *catalog, struct extent *extent)
{
    include_on_every_clock(catalog->segment->covers, catalog, extent->covers, extent->ticks);
    include_converted(&extent->covers, catalog, COLUMN_TICKS, COLUMN_MONOTONIC, extent->ticks);
}

/* Damage is passed over in silence here, and reported when its extent is read. */
static void scan(struct catalog *catalog, uint64_t end)
{
    struct segment *segment = catalog->segment;
    size_t first = catalog->extents.count;
    struct scanner scanner = segment_scanner(segment, indexed_end(catalog), end);
    scanner.growing = segment->unsealed;
    struct extent *extent = NULL;
    struct scan_summary summary = {PERIOD_EMPTY, PERIOD_EMPTY};
    summary.wants_outline = reading_skips(segment->reading) && !segment->reading->follow;
    bool sealed = false;
    for (struct block block; scanner_next(&scanner, &block);) {
        if (!extent ||
            extent->end - catalog_extent_start(catalog, catalog->extents.count - 1) >= INDEX_STRIDE)
            extent = add_extent(catalog, 0);
        extent->end = scanner.at;
        sealed = block.type == BLOCK_FOOTER;
        if (block.type == BLOCK_DEFINITIONS)
            add_definitions(catalog, block.payload);
        else if (block.type == BLOCK_EVENTS)
            note_batch(catalog, extent, &summary, block.payload);
    }

    if (segment->unsealed)
        segment->end = indexed_end(catalog);
    else if (indexed_end(catalog) < segment->end)
        add_extent(catalog, segment->end);
    else
        catalog->lacks_footer = !sealed && segment->end >= segment->start;
    segment->unsealed &= !sealed;
    for (size_t i = first; i < catalog->extents.count; i++)
        convert_extent(catalog, &catalog->extents.items[i]);
    include_on_every_clock(segment->shown, catalog, summary.monotonic, summary.ticks);
    if (summary.wants_outline)
        adopt_outline(catalog, &summary.outline);
}

/* Extents are read in order, so that each stream's batches are, whatever their times. */
static void schedule(struct catalog *catalog)
{
    int64_t due = TIME_LIMIT;
    for (size_t i = catalog->extents.count; i-- > catalog->next;) {
        struct extent *extent = &catalog->extents.items[i];
        due = time_min(due, extent->covers.first);
        extent->due = due == TIME_LIMIT ? -TIME_LIMIT : due;
    }
}

struct catalog *catalog_hold(struct segment *segment)
{
    if (!segment->catalog) {
        struct catalog *catalog = segment->catalog = xcalloc(1, sizeof *catalog);
        catalog->segment = segment;
        if (!segment->trailer || !load_trailer(catalog)) {
            catalog->extents.count = 0;
            catalog->outline.size = 0;
            catalog->has_outline = false;
            scan(catalog, segment->end);
        }
        schedule(catalog);
    }
    segment->catalog->users++;
    return segment->catalog;
}

static void empty(struct catalog *catalog)
{
    clockmap_free(&catalog->clock);
    map_free(&catalog->processes);
    map_free(&catalog->sites);
    map_free(&catalog->contents);
    buffer_free(&catalog->outline);
    free(catalog->extents.items);
}

void catalog_release(struct catalog *catalog)
{
    if (--catalog->users > 0)
        return;
    segment_close_descriptor(catalog->segment);
    catalog->segment->catalog = NULL;
    empty(catalog);
    free(catalog);
}

void catalog_survey(struct segment *segment)
{
    struct catalog catalog = {.segment = segment, .skips_names = true};
    scan(&catalog, segment->end);
    segment->identity = XXH3_64bits_withSeed(segment->covers, sizeof segment->covers, segment->end);
    empty(&catalog);
}

void catalog_extend(struct catalog *catalog)
{
    scan(catalog, INT64_MAX);
    schedule(catalog);
}

struct known_process *catalog_process(struct catalog *catalog, uint64_t source)
{
    struct known_process *process = map_get(&catalog->processes, source, 0);
    return process ? process_after_joins(process)
                   : names_process(&catalog->segment->reading->names, catalog->segment->origin,
                                   &(struct source){source, source, 0, "unknown"});
}

struct known_site *catalog_site(struct catalog *catalog, uint64_t source, uint32_t shape)
{
    uint32_t id = shape & TBUS_SHAPE_SITE_MASK;
    struct known_site *site = map_get(&catalog->sites, source, id);
    if (site && (shape & TBUS_SHAPE_CLOSE || site->word_count == tbus_shape_words(shape)))
        return site;
    return names_unknown_site(&catalog->segment->reading->names, id);
}

struct period catalog_batch_period(const struct catalog *catalog, const struct batch *batch)
{
    struct period period = PERIOD_EMPTY;
    const uint64_t ends[] = {batch_due_ticks(batch), batch->last_ticks};
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
        period_include(&period, clockmap_convert(&catalog->clock, batch_column(batch),
                                                 COLUMN_MONOTONIC, (int64_t)ends[i]));
    return period;
}

bool catalog_wants_thread(struct catalog *catalog, const struct batch *batch)
{
    const struct timeline_selection *selection = &catalog->segment->reading->selection;
    return !selection->thread ||
           selection->thread(selection->context, &catalog_process(catalog, batch->source)->process,
                             batch->tid);
}

struct period catalog_loss_period(const struct catalog *catalog, const struct batch *loss,
                                  int64_t earliest)
{
    int64_t end = catalog_batch_period(catalog, loss).last;
    if (loss->first_ticks < loss->last_ticks)
        earliest = clockmap_convert(&catalog->clock, batch_column(loss), COLUMN_MONOTONIC,
                                    (int64_t)loss->first_ticks);
    return (struct period){time_min(time_bounded(earliest), end), end};
}

struct period catalog_reader_period(const struct catalog *catalog, struct period monotonic)
{
    const struct segment *segment = catalog->segment;
    struct period period = PERIOD_EMPTY;
    include_converted(&period, catalog, COLUMN_MONOTONIC,
                      (enum clock_column)segment->reading->totals.clock, monotonic);
    return (struct period){time_bounded(period.first + segment->offset),
                           time_bounded(period.last + segment->offset)};
}
