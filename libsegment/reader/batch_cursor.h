/* Turns one batch into events: unpacked, named and dated, a few at a time for speed. */
#ifndef LIBSEGMENT_READER_BATCH_CURSOR_H
#define LIBSEGMENT_READER_BATCH_CURSOR_H

#include "libsegment/reader/pending_batch.h"
#include "libsegment/unpack.h"
#include "libsegment/unpack_rows.h"

enum {
    MAX_AHEAD = 48,
    WORDS_AHEAD = 2 * MAX_AHEAD, /* decoding by row stops once it has passed this many */
};

/* Where a batch lies with respect to the window, which decides the events that may be left out. */
enum cursor_zone {
    ZONE_UNSURE, /* none may be */
    ZONE_LONG_BEFORE,
    ZONE_BEFORE,
    ZONE_WITHIN,
    ZONE_AFTER,
};

struct decoded {
    struct timeline_event event;
    int64_t time; /* CLOCK_MONOTONIC; it never falls */
    uint64_t tie; /* orders events of different streams that have the same time */
    uint32_t shape;
};

/* The time of the entry after the last that has been decoded. */
#define DECODED_END INT64_MAX

struct batch_cursor {
    struct decoded *at; /* the current event, within `ahead` */
    struct decoded *ahead;
    struct decoded *end;
    size_t capacity;
    uint64_t *words; /* of those events */
    uint64_t undecoded;
    bool malformed;
    bool other_clock;  /* the reader's is not CLOCK_MONOTONIC */
    unsigned contents; /* of the sites met so far */

    struct pending_batch *found;
    const struct tbus_thread *thread;
    enum cursor_zone zone;
    uint32_t next_in_group;
    union {
        struct unpacker columns;
        struct row_unpacker rows;
    };
    struct clock_line to_monotonic, to_reader;
    int64_t time; /* of the last event decoded */
    /* On the reader's clock. It is earlier than `ts` for a loss that was learned of late. */
    int64_t loss_end;
    int64_t steady_offset;
    uint64_t tie;
    size_t size;

    /* For a group that span_filter.c thins out: by event, the end of a span that is left out. */
    uint16_t *left_out_to;
    int64_t group_floor; /* `time` before the group */
    bool is_thinned;

    ARRAY(uint32_t) open; /* of a recalled batch: batch_cursor_left() at each of its open begins */
    size_t open_passed;
};

/*
 * A cursor before the batch's first event, or NULL if the body cannot be had. No event of it will
 * be earlier than `floor`. The batch stays the caller's, and must outlive it. It is `whole` if none
 * of its events is a duplicate.
 */
struct batch_cursor *batch_cursor_new(struct pending_batch *found,
                                      const struct known_thread *thread, bool whole, int64_t floor,
                                      int64_t steady_offset);
void batch_cursor_free(struct batch_cursor *cursor);

/* Adds to the batch's first event, which must be the current one, what came just before it. */
void batch_cursor_set_prelude(struct batch_cursor *cursor);

/* Makes the event of a batch that is a loss. `bounds` are on CLOCK_MONOTONIC. */
void batch_cursor_set_loss(struct batch_cursor *cursor, uint64_t count, struct period bounds);

/* Whether the event of a recalled batch is one of its open begins. Ask for each event in turn. */
bool batch_cursor_is_at_open_begin(struct batch_cursor *cursor);

/* CLOCK_MONOTONIC at those ticks of the batch. */
int64_t batch_cursor_convert(const struct batch_cursor *cursor, uint64_t ticks);

/* The same, which is quick near the events that are being decoded. */
static inline int64_t batch_cursor_time(const struct batch_cursor *cursor, uint64_t ticks)
{
    const struct clock_line *line = &cursor->to_monotonic;
    if ((int64_t)ticks >= line->first && (int64_t)ticks <= line->last)
        return time_bounded(clock_line_at(line, (int64_t)ticks));
    return batch_cursor_convert(cursor, ticks);
}

/* The slow part of batch_cursor_advance(). */
bool batch_cursor_refill(struct batch_cursor *cursor);

/* Moves to the next event. False at the end of the batch, or where it is malformed. */
static inline bool batch_cursor_advance(struct batch_cursor *cursor)
{
    if (__builtin_expect(cursor->at[1].time == DECODED_END, 0))
        return batch_cursor_refill(cursor);
    cursor->at++;
    return true;
}

/* The batch's events after the current one. */
static inline uint64_t batch_cursor_left(const struct batch_cursor *cursor)
{
    return cursor->undecoded + (uint64_t)(cursor->end - cursor->at - 1);
}

#endif
