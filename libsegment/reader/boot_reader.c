#include "libsegment/reader/boot_reader.h"

/* A segment that has more to give. */
struct feed {
    struct segment *segment;
    struct catalog *catalog; /* held once its time has come */
    uint64_t serial;
    int64_t key;    /* of its live entry in `feeds`, or INT64_MAX */
    size_t entries; /* there, stale ones included */
    bool outlined;  /* only the extents that overlap the time to decode are read */
    bool growing;   /* in `growing` */
};

struct boot_reader *boot_reader_new(struct reading *reading, const struct origin *origin)
{
    struct boot_reader *boot = xcalloc(1, sizeof *boot);
    *boot = (struct boot_reader){.horizon = reading->follow ? INT64_MIN : TIME_LIMIT,
                                 .now = -TIME_LIMIT,
                                 .ts = -TIME_LIMIT,
                                 .start = TIME_LIMIT,
                                 .end = -TIME_LIMIT,
                                 .oldest = TIME_LIMIT,
                                 .newest = -TIME_LIMIT,
                                 .reading = reading,
                                 .origin = *origin};
    return boot;
}

static void free_if_idle(struct feed *feed)
{
    if (feed->entries > 0 || feed->growing)
        return;
    if (feed->catalog)
        catalog_release(feed->catalog);
    free(feed);
}

static void queue(struct boot_reader *boot, struct feed *feed, int64_t due)
{
    if (due - TIME_SLACK >= feed->key)
        return;
    feed->key = due - TIME_SLACK;
    feed->entries++;
    heap_push(&boot->feeds, (struct heap_entry){feed->key, feed->serial, feed});
}

void boot_reader_add(struct boot_reader *boot, struct segment *segment)
{
    struct feed *feed = xcalloc(1, sizeof *feed);
    *feed = (struct feed){.segment = segment, .serial = boot->serial++, .key = INT64_MAX};
    if (segment->unsealed && boot->reading->follow) {
        feed->growing = true;
        feed->catalog = catalog_hold(segment);
        *array_push(&boot->growing) = feed;
    }
    struct period covers = segment->covers[COLUMN_MONOTONIC];
    boot->start = time_min(boot->start, segment_period(segment).first);
    boot->end = time_max(boot->end, segment_period(segment).last);
    boot->newest = time_max(boot->newest, covers.last);
    queue(boot, feed, period_is_empty(covers) ? -TIME_LIMIT : covers.first);
}

void boot_reader_extend(struct boot_reader *boot)
{
    size_t kept = 0;
    for (size_t i = 0; i < boot->growing.count; i++) {
        struct feed *feed = boot->growing.items[i];
        catalog_extend(feed->catalog);
        boot->newest = time_max(boot->newest, feed->segment->covers[COLUMN_MONOTONIC].last);
        queue(boot, feed, -TIME_LIMIT); /* what is new may be due before what was known */
        feed->growing = feed->segment->unsealed && !feed->segment->gone;
        if (feed->growing)
            boot->growing.items[kept++] = feed;
    }
    boot->growing.count = kept;
}

static struct stream_reader *stream_of(struct boot_reader *boot, const struct batch *batch)
{
    struct stream_reader *stream = map_get(&boot->streams, batch->source, batch->stream);
    if (!stream) {
        stream = stream_reader_new();
        map_put(&boot->streams, batch->source, batch->stream, stream);
    }
    return stream;
}

static void enqueue(struct boot_reader *boot, struct pending_batch *found, struct period period)
{
    stream_reader_add(stream_of(boot, &found->batch), found, boot->serial);
    heap_push(&boot->waiting, (struct heap_entry){period.first, boot->serial++, found});
}

static bool is_hidden(const struct reading *reading, const struct batch *batch)
{
    return batch->flags & BATCH_EVIDENCE ? !reading->evidence : reading->selection.only_evidence;
}

/* Whether a batch or a run from after the window may report a span that began before its end. */
static bool reaches_window(const struct catalog *catalog, const struct batch *batch, uint64_t reach)
{
    const struct reading *reading = catalog->segment->reading;
    if (!reading->wants_open_spans || batch->loss ||
        !(catalog_source_contents(catalog, batch->source) & CONTENT_BACKDATED))
        return false;
    struct batch extent = *batch;
    extent.first_ticks -= reach < batch->first_ticks ? reach : batch->first_ticks;
    struct period period = catalog_reader_period(catalog, catalog_batch_period(catalog, &extent));
    return period.last > reading->to && period.first - TIME_SLACK <= reading->window_to;
}

static void admit(struct boot_reader *boot, struct catalog *catalog, const struct block *block,
                  uint64_t offset, uint32_t recalled)
{
    struct decoder body = block->payload;
    struct batch batch;
    if (!decode_batch(&body, &batch)) {
        segment_damage(catalog->segment, offset, 1, "malformed batch");
        return;
    }
    struct period period = catalog_batch_period(catalog, &batch);
    struct period on_reader_clock = catalog_reader_period(catalog, period);
    if (is_hidden(boot->reading, &batch) ||
        (recalled && (batch.loss || on_reader_clock.last >= boot->reading->from)))
        return;
    bool wanted = reading_wants(boot->reading, on_reader_clock, batch.flags & BATCH_EVIDENCE);
    bool skipped = !wanted && !recalled && !reaches_window(catalog, &batch, batch_reach(&batch));
    bool needs_body = !skipped && catalog_wants_thread(catalog, &batch);
    struct pending_batch *found = pending_batch_new(catalog, &batch, needs_body ? &body : NULL);
    found->outside = !wanted || boot->reading->selection.shares > 0;
    found->skipped = skipped;
    found->recalled = recalled;
    found->offset = offset;
    found->block_size = (uint32_t)block->size;
    enqueue(boot, found, period);
}

/* Whether every batch header must be read, because the outline is absent or does not say enough. */
static bool needs_every_extent(const struct catalog *catalog)
{
    if (!catalog->has_outline)
        return true;
    struct decoder in = catalog_outline(catalog);
    for (struct batch run; in.at != in.end && decode_batch_header(&in, &run);)
        if (!is_hidden(catalog->segment->reading, &run) &&
            reaches_window(catalog, &run, run.reach_ticks))
            return true;
    return false;
}

/* Lets the outline stand in for the extents that will not be read. */
static void admit_outline(struct boot_reader *boot, struct catalog *catalog)
{
    const struct reading *reading = boot->reading;
    struct decoder in = catalog_outline(catalog);
    for (struct batch run; in.at != in.end && decode_batch_header(&in, &run);) {
        struct period period = catalog_batch_period(catalog, &run);
        struct period on_reader_clock = catalog_reader_period(catalog, period);
        bool read_whole = reading->selection.shares == 0 &&
                          on_reader_clock.first >= reading->from &&
                          on_reader_clock.last <= reading->to;
        if (is_hidden(reading, &run) || read_whole)
            continue;
        struct pending_batch *found = pending_batch_new(catalog, &run, NULL);
        found->outside = found->skipped = true;
        enqueue(boot, found, period);
    }
}

void boot_reader_recall(struct boot_reader *boot, struct segment *segment, uint64_t offset,
                        uint64_t begins)
{
    struct catalog *catalog = catalog_hold(segment);
    struct scanner scanner = segment_scanner(segment, offset, segment->end);
    struct block block;
    if (scanner_take(&scanner, &block) && block.type == BLOCK_EVENTS)
        admit(boot, catalog, &block, offset, begins < UINT32_MAX ? (uint32_t)begins : UINT32_MAX);
    catalog_release(catalog);
}

static void read_extent(struct boot_reader *boot, struct catalog *catalog, uint64_t start,
                        uint64_t end)
{
    struct segment *segment = catalog->segment;
    struct scanner scanner = segment_scanner(segment, start, end);
    for (bool more = true; more;) {
        struct block block;
        more = scanner_next(&scanner, &block);
        if (scanner.gap_blocks > 0)
            segment_damage(segment, scanner.gap_offset, scanner.gap_blocks,
                           scanner.error                  ? strerror(scanner.error)
                           : !more && end == segment->end ? "cut short or damaged"
                                                          : "damaged block");
        if (more && block.type == BLOCK_EVENTS)
            admit(boot, catalog, &block, scanner.block_offset, 0);
    }
    if (scanner.end < end && scanner.gap_blocks == 0 && !segment->gone)
        segment_damage(segment, scanner.end, 1, "cut short while it was being read");
    boot->reading->totals.bytes_read += end - start;
}

static bool is_wanted(const struct feed *feed, size_t index)
{
    const struct reading *reading = feed->segment->reading;
    const struct timeline_selection *selection = &reading->selection;
    struct period covers = feed->catalog->extents.items[index].covers;
    if (selection->shares > 0)
        return (feed->serial + index) % selection->shares == selection->share;
    return !feed->outlined || period_is_empty(covers) ||
           reading_wants(reading, catalog_reader_period(feed->catalog, covers), true);
}

/* Reads the extents that are due, and queues the feed for the next. */
static void read_feed(struct boot_reader *boot, struct feed *feed)
{
    int64_t due = feed->key + TIME_SLACK;
    feed->key = INT64_MAX;
    if (!feed->catalog) {
        feed->catalog = catalog_hold(feed->segment);
        feed->outlined = !needs_every_extent(feed->catalog);
        if (feed->outlined)
            admit_outline(boot, feed->catalog);
    }

    struct catalog *catalog = feed->catalog;
    for (; catalog->next < catalog->extents.count; catalog->next++) {
        const struct extent *extent = &catalog->extents.items[catalog->next];
        if (!is_wanted(feed, catalog->next))
            continue;
        if (extent->due > due) {
            queue(boot, feed, extent->due);
            return;
        }
        read_extent(boot, catalog, catalog_extent_start(catalog, catalog->next), extent->end);
    }
    if (catalog->lacks_footer && !feed->segment->gone)
        segment_damage(feed->segment, feed->segment->end, 1, "cut short");
}

static void take_feed(struct boot_reader *boot)
{
    int64_t key = heap_top_key(&boot->feeds);
    struct feed *feed = heap_pop(&boot->feeds);
    feed->entries--;
    if (key == feed->key)
        read_feed(boot, feed);
    free_if_idle(feed);
}

/* When following, an event that comes late keeps its time. */
static void run(struct boot_reader *boot, struct stream_reader *stream)
{
    int64_t floor = boot->reading->follow ? -TIME_LIMIT : boot->now;
    struct batch_cursor *cursor = stream_reader_continue(stream, floor, boot->steady_offset);
    if (cursor)
        tournament_add(&boot->running, cursor, cursor->at->time, cursor->at->tie);
}

struct batch_cursor *boot_reader_finish_head(struct boot_reader *boot)
{
    const struct batch_cursor *cursor = boot->head;
    if (cursor) {
        boot->now = time_max(boot->now, cursor->at->time);
        tournament_remove_winner(&boot->running);
        run(boot, cursor->found->stream);
    }
    return boot_reader_settle(boot);
}

static struct batch_cursor *take_earliest(struct boot_reader *boot, int64_t load)
{
    boot->next_load = time_min(load, boot->horizon);
    boot->head_until = time_min(boot->next_load, tournament_runner_up(&boot->running));
    boot->leaf = key_leaf(boot->running.keys[1]);
    return boot->head = boot->running.items[boot->leaf];
}

static void wake_batch(struct boot_reader *boot)
{
    boot->now = time_max(boot->now, heap_top_key(&boot->waiting));
    struct pending_batch *found = heap_pop(&boot->waiting);
    found->due = true;
    if (!found->stream->cursor)
        run(boot, found->stream);
}

struct batch_cursor *boot_reader_settle(struct boot_reader *boot)
{
    for (;;) {
        int64_t feed = heap_top_key(&boot->feeds), batch = heap_top_key(&boot->waiting);
        int64_t event = boot->running.count ? boot->running.keys[1].time : INT64_MAX;
        int64_t load = time_min(feed, batch);
        if (time_min(load, event) > boot->horizon)
            return boot->head = NULL;
        if (event < load)
            return take_earliest(boot, load);
        if (feed <= batch)
            take_feed(boot);
        else
            wake_batch(boot);
    }
}

void boot_reader_end_threads(struct boot_reader *boot)
{
    map_for_each (entry, &boot->streams)
        stream_reader_end_thread(entry->value, &boot->reading->names);
}

void boot_reader_free(struct boot_reader *boot)
{
    map_for_each (entry, &boot->streams)
        stream_reader_free(entry->value, &boot->reading->names);
    for (size_t i = 0; i < boot->feeds.count; i++) {
        struct feed *feed = boot->feeds.items[i].item;
        feed->entries--;
        free_if_idle(feed);
    }
    for (size_t i = 0; i < boot->growing.count; i++) {
        boot->growing.items[i]->growing = false;
        free_if_idle(boot->growing.items[i]);
    }
    map_free(&boot->streams);
    free(boot->growing.items);
    tournament_free(&boot->running);
    free(boot->waiting.items);
    free(boot->feeds.items);
    free(boot);
}
