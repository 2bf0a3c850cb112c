/*
 * Reads a ring into batches, beside a producer that never stops. Any number of cursors may read one
 * ring, in any mode, as long as only one releases it.
 */
#ifndef LIBCONTROL_CURSOR_H
#define LIBCONTROL_CURSOR_H

#include "common/buffer.h"
#include "libsegment/pack.h"
#include "shm/survey.h"

/* No real count gets here, and sums of such counts cannot overflow. */
#define CURSOR_MAX_COUNT (UINT64_C(1) << 60)

struct cursor_mark {
    uint64_t position;
    struct stream_place place; /* all before it has been reported, as events or as losses */
    uint64_t ticks;            /* of the last thing read; 0 if unknown */
};

struct ring_cursor {
    struct tbus_ring_map map;
    struct cursor_mark at;
    bool synced;           /* `sync` describes the records at the position */
    struct tbus_sync sync; /* the last one, with `written` kept up to date */
};

/* Where the last writerd left the ring. */
struct cursor_mark cursor_stored(const struct tbus_ring *ring);

/* Events before the mark's place are skipped, even if they lie after its position. */
void cursor_start(struct ring_cursor *cursor, struct tbus_ring_map map, struct cursor_mark mark);

enum cursor_result {
    CURSOR_BATCH,
    CURSOR_EMPTY,
    CURSOR_CORRUPT,
};

/*
 * Gives the next events before position `until`, packed, or the next loss. Fills in all of `batch`
 * but its source, stream and flags.
 */
enum cursor_result cursor_next(struct ring_cursor *cursor, uint64_t until, struct packer *packer,
                               struct batch *batch);

/*
 * The same, but the events are not packed: their records replace the contents of `copy`, whole and
 * checked. Of what describes a batch's body, only the ticks are set.
 */
enum cursor_result cursor_copy_next(struct ring_cursor *cursor, uint64_t until, struct buffer *copy,
                                    struct batch *batch);

/* Moves to the present, past all events and losses. */
void cursor_skip(struct ring_cursor *cursor);

/* How many records the checked event at this one takes. */
static inline uint32_t record_length(const struct tbus_record *record)
{
    return tbus_event_records(tbus_shape_words((uint32_t)record->tag),
                              (uint32_t)(record->tag >> 48));
}

/* Starts a batch that holds nothing yet, for the cursor's thread at the cursor's place. */
void cursor_describe(const struct ring_cursor *cursor, struct batch *batch);

/* Dates the start of a loss that ends at `last_ticks`. To a reader, no length means no start. */
static inline void batch_start_loss(struct batch *batch, uint64_t ticks)
{
    if (ticks > 0 && ticks <= batch->last_ticks)
        batch->first_ticks = ticks - (ticks == batch->last_ticks);
}

/* Lets the producer reuse what lies before the mark, and wakes it if it waits. */
void cursor_release(struct tbus_ring *ring, struct cursor_mark mark);

static inline uint64_t cursor_head(const struct ring_cursor *cursor)
{
    return atomic_load_explicit(&cursor->map.ring->head, memory_order_relaxed);
}

#endif
