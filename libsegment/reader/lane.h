/*
 * Merges the segments of one boot, on CLOCK_MONOTONIC, which no step of the wall clock disturbs.
 *
 * As time advances a segment is loaded, its stretches are read, their batches fall due, and each
 * stream runs one cursor. Only what overlaps the present is in memory.
 */
#ifndef LIBSEGMENT_READER_LANE_H
#define LIBSEGMENT_READER_LANE_H

#include "libsegment/reader/stream.h"
#include "libsegment/reader/tournament.h"

enum {
    LANE_STREAK = 8 /* wins in a row, after which a cursor is likely to win again */
};

struct lane {
    struct tournament running; /* cursors, by their event's time */
    struct heap waiting;       /* found batches that are not due, by their start */
    struct heap feeds;         /* struct feed, by when their next stretch is due */
    struct cursor *head;       /* has the event that lane_next() gave last */
    int64_t calm_until;        /* before this, only cursors matter */
    int64_t alone_until;       /* before this, only the head matters */
    size_t seat;               /* of the head */
    size_t streak;
    int64_t horizon; /* nothing later is given out */
    int64_t now;
    int64_t ts; /* of the latest event, on the reader's clock */
    int64_t steady_offset;
    int64_t start, end; /* of its segments, on the reader's clock */
    int64_t oldest;     /* the start of all its input, on CLOCK_MONOTONIC */
    int64_t newest;     /* that end on CLOCK_MONOTONIC */
    size_t rank;        /* among lanes */
    struct reading *reading;
    struct map streams;
    ARRAY(struct feed *) growing; /* unsealed segments, when following */
    uint64_t serial;
    struct origin origin;
};

struct lane *lane_new(struct reading *reading, const struct origin *origin);
void lane_free(struct lane *lane);

void lane_add(struct lane *lane, struct segment *segment);

/* Adds one batch from before the time to decode, for the first `begins` that it leaves open. */
void lane_recall(struct lane *lane, struct segment *segment, uint64_t offset, uint64_t begins);

/* Looks at the unsealed segments again. */
void lane_extend(struct lane *lane);

void lane_end_threads(struct lane *lane);

/* The slow parts of lane_next(). */
struct cursor *lane_finish_head(struct lane *lane);
struct cursor *lane_settle(struct lane *lane);

/* The cursor that has the next event, or NULL if there is none before the horizon. */
static inline __attribute__((always_inline)) struct cursor *lane_next(struct lane *lane)
{
    struct cursor *cursor = lane->head;
    if (__builtin_expect(!cursor || !cursor_advance(cursor), 0))
        return lane_finish_head(lane);
    if (cursor->at->time < lane->alone_until)
        return cursor;

    struct score best =
        tournament_set(&lane->running, lane->seat, cursor->at->time, cursor->at->tie);
    size_t seat = score_seat(best);
    lane->streak = (lane->streak + 1) * (seat == lane->seat);
    lane->alone_until = INT64_MIN;
    if (__builtin_expect(best.time >= lane->calm_until || lane->streak >= LANE_STREAK, 0))
        return lane_settle(lane);
    lane->seat = seat;
    return lane->head = lane->running.players[seat];
}

#endif
