#include "libsegment/reader/lane.h"

/* A segment that has more to give. */
struct feed {
    struct segment *segment;
    struct catalog *catalog; /* held once its time has come */
    uint64_t serial;
    int64_t key;    /* of its live entry in `feeds`, or INT64_MAX */
    size_t entries; /* there, stale ones included */
    bool outlined;  /* only the stretches that overlap the time to decode are read */
    bool growing;   /* in `growing` */
};

struct lane *lane_new(struct reading *reading, const struct origin *origin)
{
    struct lane *lane = xcalloc(1, sizeof *lane);
    *lane = (struct lane){.horizon = reading->follow ? INT64_MIN : TIME_LIMIT,
                          .now = -TIME_LIMIT,
                          .ts = -TIME_LIMIT,
                          .start = TIME_LIMIT,
                          .end = -TIME_LIMIT,
                          .oldest = TIME_LIMIT,
                          .newest = -TIME_LIMIT,
                          .reading = reading,
                          .origin = *origin};
    return lane;
}

static void free_if_idle(struct feed *feed)
{
    if (feed->entries > 0 || feed->growing)
        return;
    if (feed->catalog)
        catalog_release(feed->catalog);
    free(feed);
}

static void queue(struct lane *lane, struct feed *feed, int64_t due)
{
    if (due - TIME_SLACK >= feed->key)
        return;
    feed->key = due - TIME_SLACK;
    feed->entries++;
    heap_push(&lane->feeds, (struct heap_entry){feed->key, feed->serial, feed});
}

void lane_add(struct lane *lane, struct segment *segment)
{
    struct feed *feed = xcalloc(1, sizeof *feed);
    *feed = (struct feed){.segment = segment, .serial = lane->serial++, .key = INT64_MAX};
    if (segment->unsealed && lane->reading->follow) {
        feed->growing = true;
        feed->catalog = catalog_hold(segment);
        *array_push(&lane->growing) = feed;
    }
    struct period covers = segment->covers[COLUMN_MONOTONIC];
    lane->start = time_min(lane->start, segment_period(segment).first);
    lane->end = time_max(lane->end, segment_period(segment).last);
    lane->newest = time_max(lane->newest, covers.last);
    queue(lane, feed, period_is_empty(covers) ? -TIME_LIMIT : covers.first);
}

void lane_extend(struct lane *lane)
{
    size_t kept = 0;
    for (size_t i = 0; i < lane->growing.count; i++) {
        struct feed *feed = lane->growing.items[i];
        catalog_extend(feed->catalog);
        lane->newest = time_max(lane->newest, feed->segment->covers[COLUMN_MONOTONIC].last);
        queue(lane, feed, -TIME_LIMIT); /* what is new may be due before what was known */
        feed->growing = feed->segment->unsealed && !feed->segment->gone;
        if (feed->growing)
            lane->growing.items[kept++] = feed;
    }
    lane->growing.count = kept;
}

static struct stream *stream_of(struct lane *lane, const struct batch *batch)
{
    struct stream *stream = map_get(&lane->streams, batch->source, batch->stream);
    if (!stream) {
        stream = stream_new();
        map_put(&lane->streams, batch->source, batch->stream, stream);
    }
    return stream;
}

static void enqueue(struct lane *lane, struct found_batch *found, struct period period)
{
    stream_add(stream_of(lane, &found->batch), found, lane->serial);
    heap_push(&lane->waiting, (struct heap_entry){period.first, lane->serial++, found});
}

static bool is_hidden(const struct reading *reading, const struct batch *batch)
{
    return batch->flags & BATCH_EVIDENCE && !reading->evidence;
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

static void admit(struct lane *lane, struct catalog *catalog, const struct block *block,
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
    if (is_hidden(lane->reading, &batch) ||
        (recalled && (batch.loss || on_reader_clock.last >= lane->reading->from)))
        return;
    bool wanted = segment_wants(catalog->segment, on_reader_clock);
    bool skipped = !wanted && !recalled && !reaches_window(catalog, &batch, batch_reach(&batch));
    struct found_batch *found = found_batch_new(catalog, &batch, skipped ? NULL : &body);
    found->outside = !wanted;
    found->skipped = skipped;
    found->recalled = recalled;
    found->offset = offset;
    found->block_size = (uint32_t)block->size;
    enqueue(lane, found, period);
}

/* Whether every batch header must be read, because the outline is absent or does not say enough. */
static bool needs_every_stretch(const struct catalog *catalog)
{
    if (!catalog->has_outline || catalog->segment->replayed)
        return true;
    struct decoder in = catalog_outline(catalog);
    for (struct batch run; in.at != in.end && decode_batch_header(&in, &run);)
        if (!is_hidden(catalog->segment->reading, &run) &&
            reaches_window(catalog, &run, run.reach_ticks))
            return true;
    return false;
}

/* Lets the outline stand in for the stretches that will not be read. */
static void admit_outline(struct lane *lane, struct catalog *catalog)
{
    const struct reading *reading = lane->reading;
    struct decoder in = catalog_outline(catalog);
    for (struct batch run; in.at != in.end && decode_batch_header(&in, &run);) {
        struct period period = catalog_batch_period(catalog, &run);
        struct period on_reader_clock = catalog_reader_period(catalog, period);
        if (is_hidden(reading, &run) ||
            (on_reader_clock.first >= reading->from && on_reader_clock.last <= reading->to))
            continue;
        struct found_batch *found = found_batch_new(catalog, &run, NULL);
        found->outside = found->skipped = true;
        enqueue(lane, found, period);
    }
}

void lane_recall(struct lane *lane, struct segment *segment, uint64_t offset, uint64_t begins)
{
    struct catalog *catalog = catalog_hold(segment);
    struct scanner scanner = segment_scanner(segment, offset, segment->end);
    struct block block;
    if (scanner_take(&scanner, &block) && block.type == BLOCK_EVENTS)
        admit(lane, catalog, &block, offset, begins < UINT32_MAX ? (uint32_t)begins : UINT32_MAX);
    catalog_release(catalog);
}

static void read_stretch(struct lane *lane, struct catalog *catalog, uint64_t start, uint64_t end)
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
            admit(lane, catalog, &block, scanner.block_offset, 0);
    }
    if (scanner.end < end && scanner.gap_blocks == 0 && !segment->gone)
        segment_damage(segment, scanner.end, 1, "cut short while it was being read");
    lane->reading->totals.bytes_read += end - start;
}

static bool is_wanted(const struct catalog *catalog, const struct stretch *stretch)
{
    return period_is_empty(stretch->covers) ||
           reading_wants(catalog->segment->reading,
                         catalog_reader_period(catalog, stretch->covers));
}

/* Reads the stretches that are due, and queues the feed for the next. */
static void read_feed(struct lane *lane, struct feed *feed)
{
    int64_t due = feed->key + TIME_SLACK;
    feed->key = INT64_MAX;
    if (!feed->catalog) {
        feed->catalog = catalog_hold(feed->segment);
        feed->outlined = !needs_every_stretch(feed->catalog);
        if (feed->outlined)
            admit_outline(lane, feed->catalog);
    }

    struct catalog *catalog = feed->catalog;
    for (; catalog->next < catalog->stretches.count; catalog->next++) {
        const struct stretch *stretch = &catalog->stretches.items[catalog->next];
        if (feed->outlined && !is_wanted(catalog, stretch))
            continue;
        if (stretch->due > due) {
            queue(lane, feed, stretch->due);
            return;
        }
        read_stretch(lane, catalog, catalog_stretch_start(catalog, catalog->next), stretch->end);
    }
    if (catalog->lacks_footer && !feed->segment->gone)
        segment_damage(feed->segment, feed->segment->end, 1, "cut short");
}

static void take_feed(struct lane *lane)
{
    int64_t key = heap_top_key(&lane->feeds);
    struct feed *feed = heap_pop(&lane->feeds);
    feed->entries--;
    if (key == feed->key)
        read_feed(lane, feed);
    free_if_idle(feed);
}

/* When following, an event that comes late keeps its time. */
static void run(struct lane *lane, struct stream *stream)
{
    int64_t floor = lane->reading->follow ? -TIME_LIMIT : lane->now;
    struct cursor *cursor = stream_continue(stream, floor, lane->steady_offset);
    if (cursor)
        tournament_add(&lane->running, cursor, cursor->at->time, cursor->at->tie);
}

struct cursor *lane_finish_head(struct lane *lane)
{
    const struct cursor *cursor = lane->head;
    if (cursor) {
        lane->now = time_max(lane->now, cursor->at->time);
        tournament_remove_winner(&lane->running);
        run(lane, cursor->found->stream);
    }
    return lane_settle(lane);
}

static struct cursor *crown_winner(struct lane *lane, int64_t next_chore)
{
    lane->calm_until = time_min(next_chore, lane->horizon);
    lane->alone_until = time_min(lane->calm_until, tournament_runner_up(&lane->running));
    lane->seat = score_seat(lane->running.scores[1]);
    return lane->head = lane->running.players[lane->seat];
}

static void wake_batch(struct lane *lane)
{
    lane->now = time_max(lane->now, heap_top_key(&lane->waiting));
    struct found_batch *found = heap_pop(&lane->waiting);
    found->due = true;
    if (!found->stream->cursor)
        run(lane, found->stream);
}

struct cursor *lane_settle(struct lane *lane)
{
    for (;;) {
        int64_t feed = heap_top_key(&lane->feeds), batch = heap_top_key(&lane->waiting);
        int64_t event = lane->running.count ? lane->running.scores[1].time : INT64_MAX;
        int64_t chore = time_min(feed, batch);
        if (time_min(chore, event) > lane->horizon)
            return lane->head = NULL;
        if (event < chore)
            return crown_winner(lane, chore);
        if (feed <= batch)
            take_feed(lane);
        else
            wake_batch(lane);
    }
}

void lane_end_threads(struct lane *lane)
{
    map_for_each (entry, &lane->streams)
        stream_end_thread(entry->value, &lane->reading->names, false);
}

void lane_free(struct lane *lane)
{
    map_for_each (entry, &lane->streams)
        stream_free(entry->value, &lane->reading->names);
    for (size_t i = 0; i < lane->feeds.count; i++) {
        struct feed *feed = lane->feeds.items[i].item;
        feed->entries--;
        free_if_idle(feed);
    }
    for (size_t i = 0; i < lane->growing.count; i++) {
        lane->growing.items[i]->growing = false;
        free_if_idle(lane->growing.items[i]);
    }
    map_free(&lane->streams);
    free(lane->growing.items);
    tournament_free(&lane->running);
    free(lane->waiting.items);
    free(lane->feeds.items);
    free(lane);
}
