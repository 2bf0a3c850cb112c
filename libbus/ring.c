/* The slow path of a ring: entering the next chunk, and what to do when there is none to enter. */
#include <errno.h>
#include <string.h>

#include "libbus/state.h"

#define WAIT_PATIENCE (5 * SECOND)
#define WAIT_SLICE (20 * MILLISECOND) /* how soon a waiting producer notices writerd's death */

static struct tbus_control *control(void)
{
    return tbus_program.config.bus.control;
}

static uint64_t tail_of(const struct tbus_lane *lane)
{
    /* Acquire: writerd has finished reading what we overwrite. Partner: cursor_release(). */
    return atomic_load_explicit(&lane->ring->tail, memory_order_acquire);
}

static bool is_drained_for(const struct tbus_lane *lane, uint64_t end)
{
    return end - tail_of(lane) <= lane->capacity;
}

/* Nobody drains a flight recorder's rings, so that setting of the bus outranks the program's. */
static enum tbus_on_full full_policy(void)
{
    enum tbus_on_full bus = atomic_load_explicit(&control()->on_full, memory_order_relaxed);
    enum tbus_on_full own = tbus_program.config.on_full;
    if (bus != TBUS_ON_FULL_OVERWRITE && own)
        bus = own;
    bool only_collecting =
        tbus_lease_is_held(&control()->collector) && !tbus_lease_is_held(&control()->writerd);
    return only_collecting ? TBUS_ON_FULL_OVERWRITE : bus;
}

/*
 * While a trigger waits for its snapshot, a ring may overwrite until it is a quarter further on.
 * That is measured even while the ring has room, or its first lap could erase the trigger itself.
 * tests/model/flight.pml has the same steps.
 */
static bool may_overwrite(struct tbus_lane *lane, uint64_t start, uint64_t end)
{
    /* Acquire: the snapshot has been read. The partner is host_serve_triggers(). */
    uint64_t served = atomic_load_explicit(&control()->triggers_served, memory_order_acquire);
    if (served == atomic_load_explicit(&control()->triggers, memory_order_relaxed) ||
        !tbus_lease_is_held(&control()->writerd)) {
        lane->frozen_for = 0;
        return true;
    }
    if (lane->frozen_for != served + 1) {
        /* This trigger may date from the last freeze, which free room let us run past. */
        uint64_t from = lane->frozen_for && lane->freeze_limit < start ? lane->freeze_limit : start;
        lane->frozen_for = served + 1;
        lane->freeze_limit = from + lane->capacity / 4;
    }
    return end <= lane->freeze_limit;
}

static bool wait_for_writerd(struct tbus_lane *lane, uint64_t end)
{
    uint64_t tail = tail_of(lane);
    if (lane->stalled_tail == tail + 1)
        return false;
    int saved_errno = errno;
    int64_t deadline = tbus_monotonic_ns() + WAIT_PATIENCE;
    while (tbus_lease_is_held(&control()->writerd) && full_policy() == TBUS_ON_FULL_WAIT) {
        atomic_store(&lane->ring->waiting, 1);
        /* Flag, then tail; cursor_release() has the matching fence between tail and flag. */
        atomic_thread_fence(memory_order_seq_cst);
        if (is_drained_for(lane, end))
            break;
        tbus_ring_doorbell(control());
        tbus_futex_wait(&lane->ring->waiting, 1, WAIT_SLICE);
        if (is_drained_for(lane, end))
            break;
        if (tail != tail_of(lane)) {
            tail = tail_of(lane);
            deadline = tbus_monotonic_ns() + WAIT_PATIENCE;
        } else if (tbus_monotonic_ns() > deadline) {
            lane->stalled_tail = tail + 1;
            break;
        }
    }
    errno = saved_errno;
    return is_drained_for(lane, end);
}

static bool may_enter(struct tbus_lane *lane, uint64_t start, uint64_t end)
{
    bool thawed = may_overwrite(lane, start, end);
    if (is_drained_for(lane, end))
        return true;
    switch (full_policy()) {
    case TBUS_ON_FULL_OVERWRITE:
        return thawed;
    case TBUS_ON_FULL_WAIT:
        return wait_for_writerd(lane, end);
    default:
        return false;
    }
}

static void write_sync(struct tbus_writer *self)
{
    struct tbus_lane *lane = self->lane;
    struct tbus_sync sync = {
        .ticks = tbus_read_clock(),
        .tag = TBUS_SHAPE_SYNC,
        .thread = lane->thread,
        .tid = (uint32_t)lane->tid,
        .written = self->head - lane->fillers,
        .dropped = atomic_load_explicit(&self->ring->dropped, memory_order_relaxed),
        .dropped_ticks = atomic_load_explicit(&self->ring->dropped_ticks, memory_order_relaxed),
        .thread_written = lane->thread_written,
        .thread_dropped = lane->thread_dropped,
        .lost_ends = self->lost_ends,
        .lost_begins = self->lost_begins,
    };
    memcpy(sync.name, lane->name, sizeof sync.name);
    memcpy(&self->ring->records[self->head & self->mask], &sync, sizeof sync);
    self->lost_ends = self->lost_begins = 0;
    self->wants_sync = false;
    lane->synced_dropped = sync.dropped;
    lane->fillers += TBUS_SYNC_RECORDS;
    tbus_publish(self, self->head + TBUS_SYNC_RECORDS);
}

static void stir(const struct tbus_lane *lane)
{
    uint32_t bit = lane->stir_bit;
    _Atomic uint64_t *word = &control()->stirred[bit / 64];
    if (!(atomic_load_explicit(word, memory_order_relaxed) >> bit % 64 & 1))
        atomic_fetch_or_explicit(word, UINT64_C(1) << bit % 64, memory_order_relaxed);
}

static bool enter_chunk(struct tbus_writer *self, uint64_t end)
{
    struct tbus_lane *lane = self->lane;
    stir(lane);
    if (!may_enter(lane, self->head, end))
        return false;
    if (end > lane->capacity) {
        /* Release: whoever sees it sees a head beyond it. The partner is the acquire in step(). */
        atomic_store_explicit(&self->ring->oldest, end - lane->capacity, memory_order_release);
        /* Warn first, overwrite second. The partner is the acquire fence in still_intact(). */
        atomic_thread_fence(memory_order_release);
    }
    write_sync(self);
    return true;
}

bool tbus_ring_make_room(struct tbus_writer *self, uint32_t records)
{
    struct tbus_lane *lane = self->lane;
    uint64_t chunk = tbus_chunk_records(lane->capacity);
    /* The end of the chunk that we hold, which is the head itself if we hold none. */
    uint64_t end = (self->head + chunk - 1) & ~(chunk - 1);
    bool sync =
        self->wants_sync ||
        lane->synced_dropped != atomic_load_explicit(&self->ring->dropped, memory_order_relaxed);

    if (end - self->head >= records + (sync ? TBUS_SYNC_RECORDS : 0)) {
        if (sync)
            write_sync(self);
        self->limit = end;
        return true;
    }
    if (self->head != end) {
        self->ring->records[self->head & self->mask].tag = TBUS_SHAPE_PAD;
        lane->fillers += end - self->head;
        tbus_publish(self, end);
    }
    if (!enter_chunk(self, end + chunk))
        return false;
    self->limit = end + chunk;
    return true;
}

bool tbus_ring_is_free(const struct tbus_lane *lane, bool roomy)
{
    uint64_t head = atomic_load_explicit(&lane->ring->head, memory_order_relaxed);
    uint64_t wanted = roomy ? lane->capacity / 2 : tbus_chunk_records(lane->capacity);
    if (is_drained_for(lane, head + TBUS_SYNC_RECORDS + wanted))
        return true;
    return full_policy() == TBUS_ON_FULL_OVERWRITE &&
           atomic_load(&control()->triggers) == atomic_load(&control()->triggers_served);
}

static void count_in(_Atomic uint64_t *count, _Atomic uint64_t *ticks, uint64_t now)
{
    atomic_store_explicit(ticks, now, memory_order_relaxed);
    /* Release: the partner is the acquire in cursor_next(), which reads the head after this. */
    atomic_fetch_add_explicit(count, 1, memory_order_release);
}

void tbus_count_loss(struct tbus_writer *self, enum tbus_kind kind)
{
    struct tbus_presence *process = tbus_ready_process();
    if (!process) {
        count_in(&control()->regionless.lost, &control()->regionless.ticks, 0);
        return;
    }
    if (!tbus_thread_is_attached() || !self->ring) {
        struct tbus_tally *tally = &process->region->ringless;
        count_in(&tally->lost, &tally->ticks, tbus_read_clock());
        return;
    }
    /* Following the depth through a loss lets the reader keep the spans round it. */
    if (kind == TBUS_KIND_BEGIN)
        self->lost_begins++;
    else if (kind == TBUS_KIND_END && self->lost_begins > 0)
        self->lost_begins--;
    else if (kind == TBUS_KIND_END)
        self->lost_ends++;
    self->limit = 0;
    count_in(&self->ring->dropped, &self->ring->dropped_ticks, tbus_read_clock());
}
