/*
 * A cursor walks a ring's positions. A sync record tells it whose events follow and how many came
 * before, and any difference from its own counts is a loss, which it reports first. The producer
 * may overwrite what the cursor is reading, so everything is read first and checked against the
 * ring's `oldest` afterwards. What fails that check is read again from there; what passes it and
 * still makes no sense is corruption.
 */
#include "libcontrol/cursor.h"

#include <sys/param.h>

#include "shm/shm.h"

_Static_assert((int)TBUS_NO_CPU == (int)PACK_NO_CPU, "a record's cpu is packed as it is");
_Static_assert(sizeof(struct tbus_record) == PACK_RECORD_SIZE &&
                   (int)TBUS_FIRST_SITE == (int)PACK_FIRST_SITE,
               "the packer reads records as they are");

enum step {
    STEP_BATCH = CURSOR_BATCH,
    STEP_EMPTY = CURSOR_EMPTY,
    STEP_CORRUPT = CURSOR_CORRUPT,
    STEP_AGAIN,
};

enum {
    MOST_COPIED_RECORDS = 2048
};

/* Where events go: one of the two is NULL. */
struct event_sink {
    struct packer *packer;
    struct buffer *copy;
};

struct cursor_mark cursor_stored(const struct tbus_ring *ring)
{
    return (struct cursor_mark){
        atomic_load(&ring->tail),
        {atomic_load(&ring->stored_written), atomic_load(&ring->stored_dropped)},
        atomic_load(&ring->stored_ticks)};
}

void cursor_start(struct ring_cursor *cursor, struct tbus_ring_map map, struct cursor_mark mark)
{
    /* Back to the sync that starts the chunk, to learn whose events and losses come next. */
    if (mark.position > 0)
        mark.position = (mark.position - 1) & ~(tbus_chunk_records(map.capacity) - 1);
    *cursor = (struct ring_cursor){.map = map, .at = mark};
}

void cursor_release(struct tbus_ring *ring, struct cursor_mark mark)
{
    atomic_store_explicit(&ring->stored_written, mark.place.written, memory_order_relaxed);
    atomic_store_explicit(&ring->stored_dropped, mark.place.dropped, memory_order_relaxed);
    atomic_store_explicit(&ring->stored_ticks, mark.ticks, memory_order_relaxed);
    /* Release: our reads, and those counts, come first. The partner is the acquire in tail_of(). */
    atomic_store_explicit(&ring->tail, mark.position, memory_order_release);
    /* Tail, then flag; wait_for_writerd() has the matching fence between flag and tail. */
    atomic_thread_fence(memory_order_seq_cst);
    if (atomic_load_explicit(&ring->waiting, memory_order_relaxed)) {
        atomic_store_explicit(&ring->waiting, 0, memory_order_relaxed);
        tbus_futex_wake(&ring->waiting);
    }
}

void cursor_describe(const struct ring_cursor *cursor, struct batch *batch)
{
    *batch = (struct batch){
        .thread = cursor->sync.thread,
        .tid = cursor->sync.tid,
        .from = cursor->at.place,
        .to = cursor->at.place,
        .first_ticks = cursor->at.ticks,
        .last_ticks = cursor->at.ticks,
    };
    memcpy(batch->thread_name, cursor->sync.name, sizeof batch->thread_name - 1);
}

/* Whether what was just read at the position had not been overwritten by then. */
static bool still_intact(const struct ring_cursor *cursor)
{
    /* Read first, check second. The partner is the release fence in reuse_oldest(). */
    atomic_thread_fence(memory_order_acquire);
    return atomic_load_explicit(&cursor->map.ring->oldest, memory_order_relaxed) <=
           cursor->at.position;
}

/* Nonsense is to be expected where the producer has lapped us. */
static enum step nonsense(const struct ring_cursor *cursor)
{
    return still_intact(cursor) ? STEP_CORRUPT : STEP_AGAIN;
}

static enum step report_loss(struct ring_cursor *cursor, struct batch *batch,
                             struct stream_place to, uint64_t first_ticks, uint64_t last_ticks)
{
    struct stream_place *place = &cursor->at.place;
    first_ticks = MAX(first_ticks, cursor->at.ticks);
    cursor->at.ticks = last_ticks;
    cursor_describe(cursor, batch);
    batch_start_loss(batch, first_ticks);
    batch->loss = to.written > place->written ? TBUS_LOSS_OVERWRITTEN : TBUS_LOSS_FULL;
    if (to.written > place->written &&
        to.written <= atomic_load(&cursor->map.ring->skipped_written))
        batch->loss = atomic_load(&cursor->map.ring->skip_reason) == TBUS_LOSS_DISK_FULL
                          ? TBUS_LOSS_DISK_FULL
                          : TBUS_LOSS_MISSING;
    place->written = MAX(place->written, to.written);
    place->dropped = MAX(place->dropped, to.dropped);
    batch->to = *place;
    return STEP_BATCH;
}

static bool is_behind(const struct ring_cursor *cursor, struct stream_place place)
{
    return cursor->at.place.written < place.written || cursor->at.place.dropped < place.dropped;
}

/* Reports, one to a call, the losses that a sync reveals. Then it moves past the sync. */
static enum step read_sync(struct ring_cursor *cursor, const struct tbus_record *record,
                           struct batch *batch)
{
    struct tbus_sync sync;
    uint64_t words[sizeof sync / sizeof(uint64_t)];
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        words[i] = pack_read((const uint64_t *)record + i);
    memcpy(&sync, words, sizeof sync);
    if (!still_intact(cursor))
        return STEP_AGAIN;
    if ((cursor->synced && sync.written != cursor->sync.written) || sync.thread == 0 ||
        sync.written > cursor->at.position || sync.dropped > CURSOR_MAX_COUNT ||
        sync.thread_written > sync.written || sync.thread_dropped > sync.dropped)
        return STEP_CORRUPT;

    uint64_t ticks = cursor->synced ? MAX(sync.dropped_ticks, cursor->at.ticks) : sync.ticks;
    uint64_t first_ticks = cursor->synced ? sync.first_dropped_ticks : 0;
    struct stream_place earlier_threads = {sync.thread_written, sync.thread_dropped};
    if (is_behind(cursor, earlier_threads)) {
        if (!cursor->synced)
            cursor->sync = (struct tbus_sync){0};
        return report_loss(cursor, batch, earlier_threads, first_ticks,
                           MAX(MIN(ticks, sync.thread_ticks), cursor->at.ticks));
    }
    /* A loss may have two syncs after it, before the event that its depths are for. */
    if (cursor->synced && sync.thread == cursor->sync.thread) {
        uint32_t paired =
            sync.lost_ends < cursor->sync.lost_begins ? sync.lost_ends : cursor->sync.lost_begins;
        sync.lost_ends += cursor->sync.lost_ends - paired;
        sync.lost_begins += cursor->sync.lost_begins - paired;
        sync.stalled_ticks += cursor->sync.stalled_ticks;
    }
    cursor->sync = sync;
    cursor->synced = true;
    cursor->at.position += TBUS_SYNC_RECORDS;
    struct stream_place now = {sync.written, sync.dropped};
    if (is_behind(cursor, now))
        return report_loss(cursor, batch, now, MAX(first_ticks, sync.thread_ticks), ticks);
    cursor->at.ticks = sync.ticks;
    return STEP_AGAIN;
}

static size_t pack_events(struct packer *packer, const struct tbus_record *start, size_t room,
                          struct batch *batch)
{
    packer_start(packer, pack_read(&start->ticks));
    size_t taken = packer_add_records(packer, start, room);
    if (taken > 0)
        packer_finish(packer, batch);
    return taken;
}

static size_t copy_events(struct buffer *copy, const struct tbus_record *start, size_t room,
                          struct batch *batch)
{
    room = MIN(room, MOST_COPIED_RECORDS);
    copy->size = 0;
    buffer_append(copy, start, room * sizeof *start);
    const struct tbus_record *records = (const void *)copy->data;
    batch->first_ticks = records[0].ticks;
    size_t taken = 0;
    for (size_t length;
         taken < room && (length = pack_event_records(records[taken].tag, room - taken));
         taken += length) {
        batch->last_ticks = records[taken].ticks;
        batch->to.written++;
    }
    copy->size = taken * sizeof *start;
    return taken;
}

static enum step read_events(struct ring_cursor *cursor, const struct tbus_record *start,
                             uint64_t room, struct event_sink sink, struct batch *batch)
{
    cursor_describe(cursor, batch);
    size_t taken = sink.packer ? pack_events(sink.packer, start, room, batch)
                               : copy_events(sink.copy, start, room, batch);
    if (taken == 0 || !still_intact(cursor))
        return nonsense(cursor);

    batch->lost_ends = cursor->sync.lost_ends;
    batch->lost_begins = cursor->sync.lost_begins;
    batch->stalled_ticks = cursor->sync.stalled_ticks;
    cursor->sync.stalled_ticks = cursor->sync.lost_ends = cursor->sync.lost_begins = 0;
    cursor->sync.written = batch->to.written;
    cursor->at = (struct cursor_mark){cursor->at.position + taken, batch->to, batch->last_ticks};
    return STEP_BATCH;
}

/* Passes an event that is in a segment already. */
static enum step skip_event(struct ring_cursor *cursor, const struct tbus_record *record,
                            uint64_t room)
{
    uint32_t records = pack_event_records(pack_read(&record->tag), room);
    uint64_t ticks = pack_read(&record->ticks);
    if (records == 0 || !still_intact(cursor))
        return nonsense(cursor);
    cursor->sync.stalled_ticks = cursor->sync.lost_ends = cursor->sync.lost_begins = 0;
    cursor->sync.written++;
    cursor->at.ticks = ticks;
    cursor->at.position += records;
    return STEP_AGAIN;
}

static enum step read_records(struct ring_cursor *cursor, uint64_t head, struct event_sink sink,
                              struct batch *batch)
{
    uint64_t position = cursor->at.position, chunk = tbus_chunk_records(cursor->map.capacity),
             length;
    uint64_t start = position & ~(chunk - 1), chunk_end = start + chunk;
    const struct tbus_record *block = tbus_ring_block(&cursor->map, position, &length);
    if (!block)
        return nonsense(cursor);
    /* The end of a short block is like padding. */
    bool in_block = position < start + length;
    uint64_t room = in_block ? MIN(head, start + length) - position : 0;
    const struct tbus_record *record = in_block ? &block[position - start] : block;
    uint64_t tag = in_block ? pack_read(&record->tag) : TBUS_SHAPE_PAD;
    if (tag == TBUS_SHAPE_SYNC && room >= TBUS_SYNC_RECORDS)
        return read_sync(cursor, record, batch);
    if (!cursor->synced)
        return nonsense(cursor);
    if (tag == TBUS_SHAPE_PAD && head >= chunk_end) {
        if (still_intact(cursor))
            cursor->at.position = chunk_end;
        return STEP_AGAIN;
    }
    if (!in_block)
        return nonsense(cursor);
    if (cursor->sync.written < cursor->at.place.written)
        return skip_event(cursor, record, room);
    return read_events(cursor, record, room, sink, batch);
}

static enum step step(struct ring_cursor *cursor, uint64_t until, struct event_sink sink,
                      struct batch *batch)
{
    struct tbus_ring *ring = cursor->map.ring;
    /* Acquire, so that the head is read after them. Partners: count_in() and reuse_oldest(). */
    uint64_t dropped = atomic_load_explicit(&ring->dropped, memory_order_acquire);
    uint64_t oldest = atomic_load_explicit(&ring->oldest, memory_order_acquire);
    /* Acquire: the partner is the release in tbus_publish(). */
    uint64_t head = atomic_load_explicit(&ring->head, memory_order_acquire);
    if (head > CURSOR_MAX_COUNT || head < cursor->at.position || oldest > head ||
        dropped > CURSOR_MAX_COUNT || oldest % tbus_chunk_records(cursor->map.capacity) ||
        cursor->at.place.written > head || cursor->at.place.dropped > dropped)
        return STEP_CORRUPT;

    if (cursor->at.position < oldest) {
        cursor->at.position = oldest;
        cursor->synced = false;
    } else if (cursor->at.position >= until && cursor->at.position < head) {
        return STEP_EMPTY;
    }
    if (head - cursor->at.position > TBUS_RING_SLOTS * tbus_chunk_records(cursor->map.capacity))
        return nonsense(cursor);
    if (cursor->at.position < head)
        return read_records(cursor, until > cursor->at.position && until < head ? until : head,
                            sink, batch);

    /* No sync has told of these drops yet, and none will if the thread stays quiet. */
    if (cursor->synced && dropped > cursor->at.place.dropped) {
        uint64_t ticks = atomic_load_explicit(&ring->dropped_ticks, memory_order_relaxed);
        return report_loss(cursor, batch, (struct stream_place){0, dropped},
                           atomic_load_explicit(&ring->first_dropped_ticks, memory_order_relaxed),
                           MAX(ticks, cursor->at.ticks));
    }
    return cursor->sync.written < cursor->at.place.written ? STEP_CORRUPT : STEP_EMPTY;
}

static enum cursor_result next(struct ring_cursor *cursor, uint64_t until, struct event_sink sink,
                               struct batch *batch)
{
    /* Bounded, so that a producer that keeps lapping us cannot keep us from the other rings. */
    for (uint64_t steps = 2 * cursor->map.capacity; steps > 0; steps--) {
        enum step result = step(cursor, until, sink, batch);
        if (result != STEP_AGAIN)
            return (enum cursor_result)result;
    }
    return CURSOR_EMPTY;
}

enum cursor_result cursor_next(struct ring_cursor *cursor, uint64_t until, struct packer *packer,
                               struct batch *batch)
{
    return next(cursor, until, (struct event_sink){.packer = packer}, batch);
}

enum cursor_result cursor_copy_next(struct ring_cursor *cursor, uint64_t until, struct buffer *copy,
                                    struct batch *batch)
{
    return next(cursor, until, (struct event_sink){.copy = copy}, batch);
}

void cursor_skip(struct ring_cursor *cursor)
{
    /* Only a sync tells the counts, so the last chunk is read through. */
    uint64_t head = cursor_head(cursor);
    cursor_start(cursor, cursor->map, (struct cursor_mark){.position = head});
    struct buffer copy = {0};
    struct batch batch;
    while (cursor_copy_next(cursor, head, &copy, &batch) == CURSOR_BATCH &&
           (cursor->at.position < head || !batch.loss))
        continue;
    buffer_free(&copy);
}
