/*
 * Merges the segments of one boot, on CLOCK_MONOTONIC, which no step of the wall clock disturbs.
 *
 * As time advances a segment is loaded, its extents are read, their batches fall due, and each
 * stream runs one cursor. Only what overlaps the present is in memory.
 */
#ifndef LIBSEGMENT_READER_BOOT_READER_H
#define LIBSEGMENT_READER_BOOT_READER_H

#include "libsegment/reader/stream_reader.h"
#include "libsegment/reader/tournament.h"

enum {
    LONG_STREAK = 8 /* wins in a row, after which a cursor is likely to win again */
};

struct boot_reader {
    struct tournament running; /* cursors, by their event's time */
    struct heap waiting;       /* found batches that are not due, by their start */
    struct heap feeds;         /* struct feed, by when their next extent is due */
    struct batch_cursor *head; /* has the event that boot_reader_next() gave last */
    int64_t next_load;         /* before this, only cursors matter */
    int64_t head_until;        /* before this, only the head matters */
    size_t leaf;               /* of the head */
    size_t streak;
    int64_t horizon; /* nothing later is given out */
    int64_t now;
    int64_t ts; /* of the latest event, on the reader's clock */
    int64_t steady_offset;
    int64_t start, end; /* of its segments, on the reader's clock */
    int64_t oldest;     /* the start of all its input, on CLOCK_MONOTONIC */
    int64_t newest;     /* that end on CLOCK_MONOTONIC */
    size_t rank;        /* among boots */
    struct reading *reading;
    struct map streams;
    ARRAY(struct feed *) growing; /* unsealed segments, when following */
    uint64_t serial;
    struct origin origin;
};

struct boot_reader *boot_reader_new(struct reading *reading, const struct origin *origin);
void boot_reader_free(struct boot_reader *boot);

void boot_reader_add(struct boot_reader *boot, struct segment *segment);

/* Adds one batch from before the time to decode, for the first `begins` that it leaves open. */
void boot_reader_recall(struct boot_reader *boot, struct segment *segment, uint64_t offset,
                        uint64_t begins);

/* Looks at the unsealed segments again. */
void boot_reader_extend(struct boot_reader *boot);

void boot_reader_end_threads(struct boot_reader *boot);

/* The slow parts of boot_reader_next(). */
struct batch_cursor *boot_reader_finish_head(struct boot_reader *boot);
struct batch_cursor *boot_reader_settle(struct boot_reader *boot);

/* The cursor that has the next event, or NULL if there is none before the horizon. */
static inline __attribute__((always_inline)) struct batch_cursor *
boot_reader_next(struct boot_reader *boot)
{
    struct batch_cursor *cursor = boot->head;
    if (__builtin_expect(!cursor || !batch_cursor_advance(cursor), 0))
        return boot_reader_finish_head(boot);
    if (cursor->at->time < boot->head_until)
        return cursor;

    struct tournament_key best =
        tournament_set(&boot->running, boot->leaf, cursor->at->time, cursor->at->tie);
    size_t leaf = key_leaf(best);
    boot->streak = (boot->streak + 1) * (leaf == boot->leaf);
    boot->head_until = INT64_MIN;
    if (__builtin_expect(best.time >= boot->next_load || boot->streak >= LONG_STREAK, 0))
        return boot_reader_settle(boot);
    boot->leaf = leaf;
    return boot->head = boot->running.items[leaf];
}

#endif
