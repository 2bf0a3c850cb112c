#include "libsegment/reader/lookback.h"

#include "libsegment/nesting.h"

#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#define REPLAYED_BYTES 256 /* so that small inputs reach the summaries */
#else
#define REPLAYED_BYTES (8 << 20)
#endif

/* An estimate, as if each segment had been written at an even pace. */
static double bytes_within(const struct inventory *inventory, struct period period)
{
    double bytes = 0;
    for (size_t i = 0; i < inventory->segments.count; i++) {
        const struct segment *segment = inventory->segments.items[i];
        struct period own = segment_period(segment);
        int64_t shared = time_min(own.last, period.last) - time_max(own.first, period.first);
        if (shared >= 0)
            bytes +=
                (double)segment->end * (double)(shared + 1) / (double)(own.last - own.first + 1);
    }
    return bytes;
}

/* The time between `edge` and `far`, which may lie to either side, that is worth REPLAYED_BYTES. */
static int64_t replay_limit(const struct inventory *inventory, int64_t edge, int64_t far)
{
    int64_t near = edge = time_bounded(edge);
    double most = inventory->walk.reading->is_brief ? REPLAYED_BYTES / 8.0 : REPLAYED_BYTES;
    while (llabs(far - near) > TIME_SLACK) {
        int64_t middle = near + (far - near) / 2;
        struct period between = {time_min(edge, middle), time_max(edge, middle)};
        if (bytes_within(inventory, between) > most)
            far = middle;
        else
            near = middle;
    }
    return near;
}

static bool is_history(const struct reading *reading, struct period period)
{
    return period.last + TIME_SLACK < reading->from;
}

static bool add_summary(struct nestings *nestings, struct segment *segment)
{
    struct scanner scanner = segment_scanner(segment, segment->nesting, segment->end);
    for (struct block block; segment->nesting && scanner_take(&scanner, &block);) {
        if (block.type != BLOCK_NESTING)
            return true;
        if (!nestings_add_block(nestings, block.payload, segment))
            break;
    }
    return false;
}

static void add_batches(struct nestings *nestings, struct segment *segment)
{
    struct catalog *catalog = catalog_hold(segment);
    size_t count = catalog->extents.count;
    for (; count > 0; count--) {
        struct period covers = catalog->extents.items[count - 1].covers;
        if (!period_is_empty(covers) &&
            catalog_reader_period(catalog, covers).first < segment->reading->from)
            break;
    }
    struct scanner scanner =
        segment_scanner(segment, segment->start, catalog_extent_start(catalog, count));
    for (struct block block; scanner_next(&scanner, &block);) {
        struct batch batch;
        if (block.type == BLOCK_EVENTS && decode_batch(&block.payload, &batch) &&
            is_history(segment->reading,
                       catalog_reader_period(catalog, catalog_batch_period(catalog, &batch))))
            nestings_add_batch(nestings, &batch, segment, scanner.block_offset);
    }
    catalog_release(catalog);
}

static void add_segment(struct nestings *nestings, struct segment *segment)
{
    struct period period = segment_period(segment);
    if (period.first >= segment->reading->from)
        return;
    if (!is_history(segment->reading, period) || !add_summary(nestings, segment))
        add_batches(nestings, segment);
    segment_close_descriptor(segment);
}

static void recall(struct boot_reader *boot, const struct nestings *nestings)
{
    map_for_each (entry, &nestings->by_stream) {
        const struct stream_nesting *nesting = entry->value;
        for (size_t i = 0; i < nesting->open.count; i++) {
            const struct open_begins *open = &nesting->open.items[i];
            if (open->offset)
                boot_reader_recall(boot, open->segment, open->offset, open->begins);
        }
    }
}

static bool needs_replay(const struct reading *reading, const struct timeline_site *site)
{
    const struct timeline_selection *selection = &reading->selection;
    enum tbus_family family = tbus_kind_traits(site->kind)->family;
    if (family == TBUS_FAMILY_ASYNC || family == TBUS_FAMILY_FLOW)
        return !reading->forgoes_keyed &&
               (!selection->site || selection->site(selection->context, site));
    return family == TBUS_FAMILY_TASK;
}

static bool holds_unnested_spans(struct segment *segment)
{
    struct catalog *catalog = catalog_hold(segment);
    bool unnested = catalog->has_named_ends;
    map_for_each (entry, &catalog->sites)
        unnested |= needs_replay(segment->reading, entry->value);
    catalog_release(catalog);
    return unnested;
}

static void look_back_in_boot(struct segment **segments, size_t count)
{
    struct nestings *parts = xcalloc(count, sizeof *parts), all = {0};
    for (size_t i = 0; i < count; i++)
        add_segment(&parts[i], segments[i]);
    nestings_chain(&all, parts, count);
    recall(segment_boot(segments[0]), &all);
    for (size_t i = 0; i < count; i++)
        nestings_free(&parts[i]);
    free(parts);
    nestings_free(&all);
}

void look_back(struct inventory *inventory)
{
    struct reading *reading = inventory->walk.reading;
    reading->from = replay_limit(inventory, reading->from, -TIME_LIMIT);
    if (!reading->is_brief || reading->from < reading->recent_from)
        reading->recent_from = reading->from;
    if (reading->to < reading->totals.last)
        reading->to = replay_limit(inventory, reading->to, TIME_LIMIT);

    /* The segments are sorted by boot, and then by time. */
    struct segment **segments = inventory->segments.items;
    for (size_t i = 0; i < inventory->segments.count; i++) {
        int64_t start = segment_period(segments[i]).first;
        if (start < reading->from && holds_unnested_spans(segments[i]))
            reading->from = start;
    }
    for (size_t i = 0, start = 0; i < inventory->segments.count; i++) {
        if (i + 1 == inventory->segments.count || segments[i + 1]->origin != segments[i]->origin) {
            look_back_in_boot(segments + start, i + 1 - start);
            start = i + 1;
        }
    }
}
