/* What writerd keeps, privately, about one region and each of its rings. */
#ifndef WRITERD_PRODUCER_H
#define WRITERD_PRODUCER_H

#include "common/alloc.h"
#include "common/map.h"
#include "libcontrol/cursor.h"
#include "libcontrol/thread_name.h"
#include "libcontrol/view.h"

/* A producer's streams by number. Ring n is stream FIRST_RING_STREAM + n. */
enum {
    RINGLESS_STREAM = 0, /* no events: only the count of those that had no ring */
    FIRST_RING_STREAM = 1,
    EVICTED_STREAM = 1, /* of a bus, which has no rings: the count of evicted events */
};

struct producer_stream {
    struct producer *producer;
    uint32_t number;
    struct ring_cursor cursor; /* it has no ring if the stream is only a count */
    struct thread_name name;
    struct cursor_mark stored; /* as far as the last receipt */
    uint64_t head;             /* when the sweep looked, and so how far it drains */
    struct map sites; /* kind << 32 | shape, by id. Not the producer's, so that it needs no lock. */
    struct batch left_out; /* events that are yet to be reported as one loss, if `loss` is set */
    struct cursor_mark left_out_end;
    int64_t left_out_since;
    void *held;   /* a drain_holder's own, while it has anything of this stream */
    bool corrupt; /* it is not read again */
    bool ended;   /* its corruption or its end has been reported */
    bool end_stored;
    bool accounted;    /* since the last rewind */
    bool owes_account; /* what was stored has been deleted, and is to be counted lost */
};

/* A region; or a bus's control object, for the events that had no region. */
struct producer {
    struct view view;             /* unmapped if it was wrecked when found, and for a bus */
    struct tbus_control *control; /* for a bus */
    struct source source;
    ARRAY(struct producer_stream *) streams;

    uint64_t annotated_serial; /* the segment that has its annotations, as far as the offset */
    uint64_t annotated_offset;

    uint32_t
        writes_under_way; /* batches that are on their way to a file; under the output's lock */

    pid_t local_pid; /* for --sched: in our PID namespace; 0 until sought, negative if not found */
    int64_t found_at, probe_at, died_at;
    bool dead;
    bool wrecked;
    bool abandoned;
    bool read_only; /* we read its rings from their start, whatever a writerd has stored */

    /* A flight recorder's. */
    bool watched;
    int pidfd;          /* or -1 */
    int64_t dead_bytes; /* the bytes that it holds, once its death has been reviewed; else 0 */
};

/* Takes over the view, in which `state` is VIEW_GOOD or VIEW_WRECKED. */
struct producer *producer_of_region(const struct view *view, enum view_state state);
struct producer *producer_of_bus(struct tbus_control *control);
void producer_free(struct producer *producer);

/* Adds the rings that the process has made since the last call. Returns whether there were any. */
bool producer_find_rings(struct producer *producer);

/* Learns whether the process has died, or wrecked its region. */
void producer_probe(struct producer *producer);

/* Whether its ticks are CLOCK_MONOTONIC nanoseconds. */
static inline bool producer_is_monotonic(const struct producer *producer)
{
    return producer->control || producer->view.header.flags & TBUS_REGION_MONOTONIC;
}

/* Its events from now on are a loss of unknown size. */
void producer_abandon(struct producer *producer);

/* Returns and clears the cause of the process's first unserved trigger, or 0. */
uint32_t producer_take_trigger(const struct producer *producer);

/* Whether the stream has anything to report. Looks at shared memory only. */
bool stream_has_news(const struct producer_stream *stream);

/* For a stream with no ring: how many events it has lost, and when. Unknown ticks are 0. */
struct loss_count {
    uint64_t events;
    uint64_t first_ticks, last_ticks;
    enum tbus_loss reason;
};
struct loss_count stream_loss_count(const struct producer_stream *stream);

/* Counts a batch that starts or stops being on its way to a file. Meanwhile nobody may evict. */
void producer_note_write(struct producer *producer, enum tbus_write write, bool starts);

/* Records that a snapshot accounts for all before the mark, so that an eviction does not. */
void stream_note_copied(struct producer_stream *stream, struct cursor_mark mark);

/* Records, here and in shared memory, that all before the mark is in a segment. */
void stream_release(struct producer_stream *stream, struct cursor_mark mark);

/* Frees the ring up to the mark, though what lies before it is in no segment yet. */
void stream_release_unstored(struct producer_stream *stream, struct cursor_mark mark,
                             enum tbus_loss reason);

/* Moves the cursor to the present, past all events and losses. */
void stream_skip(struct producer_stream *stream);

/* Goes back to what is stored. */
void stream_rewind(struct producer_stream *stream);

#endif
