#include "libsegment/reader/batch_cursor.h"

#include "libsegment/reader/span_filter.h"
#include "libsegment/reader/tournament.h"

enum {
    MAX_BYTES_RUNNING = 1 << 30,
};

_Static_assert(MAX_BYTES_RUNNING / sizeof(struct batch_cursor) <= TOURNAMENT_MAX_ITEMS,
               "each cursor needs a leaf");

/* Any order will do that neither the input's order nor merging can change. */
static uint64_t stream_tie_of(const struct batch *batch, const struct tbus_thread *thread)
{
    uint64_t process = thread->process->id * 0x9e3779b97f4a7c15U >> 44;
    return (process << 20 | (uint16_t)batch->thread << 4 | batch->stream % 16)
           << TOURNAMENT_LEAF_BITS;
}

static bool is_by_column(const struct batch_cursor *cursor)
{
    return cursor->found->batch.flags & BATCH_COLUMNS;
}

static bool start_unpacking(struct batch_cursor *cursor)
{
    const struct batch *batch = &cursor->found->batch;
    uint8_t *body = is_by_column(cursor)
                        ? unpacker_start(&cursor->columns, batch, cursor->words)
                        : row_unpacker_start(&cursor->rows, batch,
                                             cursor->words + WORDS_AHEAD + TBUS_MAX_WORDS);
    return pending_batch_body(cursor->found, body);
}

/* One allocation holds the cursor, its events between two markers, their words and the unpacker. */
static struct batch_cursor *allocate(struct pending_batch *found)
{
    const struct batch *batch = &found->batch;
    uint64_t count = batch->loss ? 0 : batch->to.written - batch->from.written;
    size_t capacity = count < MAX_AHEAD ? count : MAX_AHEAD;
    size_t size = sizeof(struct batch_cursor) + (capacity + 2) * sizeof(struct decoded);
    if (!batch->loss && batch->flags & BATCH_COLUMNS)
        size += unpacker_size(batch);
    else if (!batch->loss)
        size += (WORDS_AHEAD + TBUS_MAX_WORDS) * sizeof(uint64_t) + row_unpacker_size(batch);
    struct reading *reading = pending_batch_reading(found);
    if (reading->bytes_running + size > MAX_BYTES_RUNNING)
        return NULL;
    reading->bytes_running += size;

    struct batch_cursor *cursor = xrealloc(NULL, 1, size);
    struct decoded *before = (struct decoded *)(cursor + 1);
    *cursor = (struct batch_cursor){.at = before,
                                    .ahead = before + 1,
                                    .end = before + 1,
                                    .capacity = capacity,
                                    .words = (uint64_t *)(before + capacity + 2),
                                    .undecoded = count,
                                    .found = found,
                                    .size = size};
    *before = (struct decoded){0};
    cursor->end->time = DECODED_END;
    return cursor;
}

static struct batch_cursor *open_cursor(struct pending_batch *found,
                                        const struct known_thread *thread, int64_t floor,
                                        int64_t steady_offset)
{
    struct batch_cursor *cursor = allocate(found);
    if (!cursor) {
        pending_batch_refuse(found, "more than 1 GiB of batches overlap in time");
        return NULL;
    }
    cursor->thread = &thread->thread.info;
    cursor->tie = stream_tie_of(&found->batch, cursor->thread);
    cursor->time = floor;
    cursor->steady_offset = steady_offset;
    cursor->other_clock = pending_batch_reading(found)->totals.clock != TBUS_TIME_MONOTONIC;
    cursor->to_monotonic = cursor->to_reader =
        (struct clock_line){.first = INT64_MAX, .last = INT64_MIN};
    if (!found->batch.loss && !start_unpacking(cursor)) {
        pending_batch_refuse(found, "malformed events");
        batch_cursor_free(cursor);
        return NULL;
    }
    return cursor;
}

/* Reads a recalled batch to its end, to list the begins that it leaves open for `into`. */
static void find_open_begins(struct batch_cursor *first_pass, struct batch_cursor *into)
{
    while (batch_cursor_advance(first_pass)) {
        int32_t step = tbus_depth_step(first_pass->at->shape, first_pass->at->event.info.kind);
        if (step > 0)
            *array_push(&into->open) = (uint32_t)batch_cursor_left(first_pass);
        else if (step < 0 && into->open.count > 0)
            into->open.count--;
    }
    if (into->open.count > into->found->recalled)
        into->open.count = into->found->recalled;
}

static enum cursor_zone zone_of(const struct pending_batch *found, int64_t floor)
{
    const struct reading *reading = pending_batch_reading(found);
    if (!reading_is_windowed(reading))
        return ZONE_WITHIN;
    struct period period = catalog_batch_period(found->catalog, &found->batch);
    period = catalog_reader_period(found->catalog, (struct period){time_max(period.first, floor),
                                                                   time_max(period.last, floor)});
    if (period.last + TIME_SLACK < reading->window_from)
        return period.last < reading->recent_from ? ZONE_LONG_BEFORE : ZONE_BEFORE;
    if (period.first - TIME_SLACK > reading->window_to)
        return ZONE_AFTER;
    bool within = period.first - TIME_SLACK >= reading->window_from &&
                  period.last + TIME_SLACK <= reading->window_to;
    return within ? ZONE_WITHIN : ZONE_UNSURE;
}

struct batch_cursor *batch_cursor_new(struct pending_batch *found,
                                      const struct known_thread *thread, bool whole, int64_t floor,
                                      int64_t steady_offset)
{
    struct batch_cursor *cursor = open_cursor(found, thread, floor, steady_offset);
    if (!cursor)
        return NULL;
    struct batch_cursor *first_pass =
        found->recalled ? open_cursor(found, thread, floor, steady_offset) : NULL;
    if (first_pass) {
        find_open_begins(first_pass, cursor);
        batch_cursor_free(first_pass);
    } else if (whole && !found->recalled) {
        cursor->zone = zone_of(found, floor);
    }
    return cursor;
}

void batch_cursor_free(struct batch_cursor *cursor)
{
    pending_batch_reading(cursor->found)->bytes_running -= cursor->size;
    if (is_by_column(cursor))
        unpacker_free(&cursor->columns);
    span_filter_free(cursor);
    free(cursor->open.items);
    free(cursor);
}

bool batch_cursor_is_at_open_begin(struct batch_cursor *cursor)
{
    bool open = cursor->open_passed < cursor->open.count &&
                cursor->open.items[cursor->open_passed] == batch_cursor_left(cursor);
    cursor->open_passed += open;
    return open;
}
