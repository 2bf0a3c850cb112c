/*
 * The slow path of a ring: entering the next chunk, and finding a block for it.
 *
 * A ring's blocks hold its latest chunks, and the next chunk normally reuses the oldest of them. If
 * writerd has not stored that one yet, or it was filled only a moment ago, the ring takes one more
 * from the process's spare memory instead. Only when it can do neither does it drop, wait or
 * overwrite. tests/model/ has the same steps.
 */
#include <errno.h>
#include <sys/param.h>

#include "libbus/state.h"
#include "libbus/text.h"

#define WAIT_PATIENCE (5 * SECOND)
#define WAIT_SLICE (20 * MILLISECOND) /* how soon a waiting producer notices writerd's death */

enum {
    FULL_BLOCKS = 16,     /* a ring at its capacity has this many, so their slots are kept free */
    SMALLEST_BLOCK = 512, /* records */
    LAPS_A_SECOND = 4,    /* any faster, and `collect` and `top` could not read behind writerd */
    FAULT_AROUND = 64 << 10,
};

static struct tbus_control *control(void)
{
    return tbus_program.config.bus.control;
}

static uint64_t tail_of(const struct tbus_ring_state *ring_state)
{
    /* Acquire: writerd has finished reading what we overwrite. Partner: cursor_release(). */
    return atomic_load_explicit(&ring_state->ring->tail, memory_order_acquire);
}

/* How many positions the ring's blocks cover. */
static uint64_t span_of(const struct tbus_ring_state *ring_state)
{
    return ring_state->block_count * tbus_chunk_records(ring_state->capacity);
}

static struct tbus_record *records_of(const struct tbus_ring_state *ring_state, uint32_t block)
{
    return (struct tbus_record *)((uint8_t *)ring_state->ring + tbus_block_distance(block));
}

static bool is_drained_for(const struct tbus_ring_state *ring_state, uint64_t end)
{
    return end - tail_of(ring_state) <= span_of(ring_state);
}

/* Nobody drains a flight recorder's rings, so that setting of the bus outranks the program's. */
enum tbus_on_full tbus_full_policy(void)
{
    bool only_collecting =
        tbus_lease_is_held(&control()->collector) && !tbus_lease_is_held(&control()->writerd);
    if (only_collecting || atomic_load_explicit(&control()->flight, memory_order_relaxed))
        return TBUS_ON_FULL_OVERWRITE;
    enum tbus_on_full own = tbus_program.config.on_full;
    return own ? own : atomic_load_explicit(&control()->on_full, memory_order_relaxed);
}

/*
 * While a trigger waits for its snapshot, a ring may overwrite until it is a quarter further on.
 * That is measured even while the ring has room, or its first lap could erase the trigger itself.
 */
static bool may_overwrite(struct tbus_ring_state *ring_state, uint64_t start, uint64_t end)
{
    /* Acquire: the snapshot has been read. The partner is host_serve_triggers(). */
    uint64_t served = atomic_load_explicit(&control()->triggers_served, memory_order_acquire);
    if (served == atomic_load_explicit(&control()->triggers, memory_order_relaxed) ||
        !tbus_lease_is_held(&control()->writerd)) {
        ring_state->frozen_for = 0;
        return true;
    }
    if (ring_state->frozen_for != served + 1) {
        /* This trigger may date from the last freeze, which free room let us run past. */
        uint64_t from = ring_state->frozen_for && ring_state->freeze_limit < start
                            ? ring_state->freeze_limit
                            : start;
        ring_state->frozen_for = served + 1;
        ring_state->freeze_limit = from + MIN(span_of(ring_state), ring_state->capacity) / 4;
    }
    return end <= ring_state->freeze_limit;
}

static bool wait_for_writerd(struct tbus_ring_state *ring_state, uint64_t end)
{
    uint64_t tail = tail_of(ring_state);
    if (ring_state->stalled_tail == tail + 1)
        return false;
    int saved_errno = errno;
    uint64_t began = tbus_read_clock();
    bool slept = false;
    int64_t deadline = tbus_monotonic_ns() + WAIT_PATIENCE;
    while (tbus_lease_is_held(&control()->writerd) && tbus_full_policy() == TBUS_ON_FULL_WAIT) {
        atomic_store(&ring_state->ring->waiting, 1);
        /* Flag, then tail; cursor_release() has the matching fence between tail and flag. */
        atomic_thread_fence(memory_order_seq_cst);
        if (is_drained_for(ring_state, end))
            break;
        slept = true;
        tbus_ring_doorbell(control());
        tbus_futex_wait(&ring_state->ring->waiting, 1, WAIT_SLICE);
        if (is_drained_for(ring_state, end))
            break;
        if (tail != tail_of(ring_state)) {
            tail = tail_of(ring_state);
            deadline = tbus_monotonic_ns() + WAIT_PATIENCE;
        } else if (tbus_monotonic_ns() > deadline) {
            ring_state->stalled_tail = tail + 1;
            break;
        }
    }
    errno = saved_errno;
    bool drained = is_drained_for(ring_state, end);
    if (slept && drained)
        ring_state->waited_ticks += tbus_read_clock() - began;
    return drained;
}

static void set_block(struct tbus_ring_state *ring_state, uint64_t number, uint32_t block)
{
    ring_state->blocks[number % TBUS_RING_SLOTS] = block;
    /* Relaxed: readers come to it only after the release in tbus_publish(). */
    atomic_store_explicit(&ring_state->ring->blocks[number % TBUS_RING_SLOTS], block,
                          memory_order_relaxed);
    /* A signal handler may never return, and the count that follows is what commits this. */
    atomic_signal_fence(memory_order_seq_cst);
}

static bool is_at_capacity(const struct tbus_ring_state *ring_state)
{
    uint64_t records = 0;
    for (uint32_t i = 0; i < ring_state->block_count; i++)
        records +=
            tbus_block_records(ring_state->blocks[(ring_state->first_chunk + i) % TBUS_RING_SLOTS]);
    return records >= ring_state->capacity || ring_state->block_count == TBUS_RING_SLOTS;
}

/* Gives the chunk with this number a new block: a full one, or else what the spare still has. */
static bool grow(struct tbus_ring_state *ring_state, uint64_t number)
{
    uint64_t records = tbus_chunk_records(ring_state->capacity),
             size = records * sizeof(struct tbus_record);
    if (is_at_capacity(ring_state) || !tbus_heap_may_grow(ring_state->process, size))
        return false;
    struct tbus_region *region = ring_state->process->region;
    uint64_t offset;
    while (!(offset = tbus_heap_take(ring_state->process, size))) {
        if (!atomic_load_explicit(&region->heap.starved, memory_order_relaxed))
            atomic_store_explicit(&region->heap.starved, true, memory_order_relaxed);
        records /= 2;
        size /= 2;
        if (records < SMALLEST_BLOCK || ring_state->block_count >= TBUS_RING_SLOTS - FULL_BLOCKS)
            return false;
    }
    const volatile uint8_t *block = (uint8_t *)region + offset, *ring = (uint8_t *)ring_state->ring;
    if (block <= ring)
        return false; /* the program has wrecked the heap's counts */
    atomic_fetch_add_explicit(&region->heap.grown, size, memory_order_relaxed);
    /* If writerd backed it, a read maps many of its pages at once, and a write only one. */
    for (uint64_t at = 0; at < size; at += FAULT_AROUND)
        (void)block[at];
    (void)block[size - 1];
    set_block(ring_state, number, tbus_block((uint64_t)(block - ring), records));
    ring_state->block_count++;
    return true;
}

static void reuse_oldest(struct tbus_ring_state *ring_state, uint64_t number)
{
    /* Release: whoever sees it sees a head beyond it. The partner is the acquire in step(). */
    atomic_store_explicit(&ring_state->ring->oldest,
                          (ring_state->first_chunk + 1) * tbus_chunk_records(ring_state->capacity),
                          memory_order_release);
    /* Warn first, overwrite second. The partner is the acquire fence in still_intact(). */
    atomic_thread_fence(memory_order_release);
    set_block(ring_state, number, ring_state->blocks[ring_state->first_chunk % TBUS_RING_SLOTS]);
    ring_state->first_chunk++;
}

/* Whether a reader other than writerd may still want the oldest block. */
static bool is_oldest_recent(const struct tbus_ring_state *ring_state)
{
    uint64_t second = tbus_program.monotonic ? SECOND
                                             : atomic_load_explicit(&control()->ticks_per_second,
                                                                    memory_order_relaxed);
    /* The block after it began when it was filled. */
    uint64_t filled =
        records_of(ring_state, ring_state->blocks[(ring_state->first_chunk + 1) % TBUS_RING_SLOTS])
            ->ticks;
    return tbus_read_clock() - filled < second / LAPS_A_SECOND ||
           tbus_lease_is_held(&control()->collector);
}

static bool find_block(struct tbus_ring_state *ring_state, uint64_t start)
{
    uint64_t chunk = tbus_chunk_records(ring_state->capacity), number = start / chunk;
    uint64_t end = start + chunk;
    bool thawed = may_overwrite(ring_state, start, end);
    if (number - ring_state->first_chunk < ring_state->block_count)
        return true; /* one of those that it started with */
    bool reusable = is_drained_for(ring_state, end);
    if ((!reusable || is_oldest_recent(ring_state)) && grow(ring_state, number))
        return true;
    if (!reusable) {
        enum tbus_on_full policy = tbus_full_policy();
        reusable = policy == TBUS_ON_FULL_WAIT ? wait_for_writerd(ring_state, end)
                                               : policy == TBUS_ON_FULL_OVERWRITE && thawed;
    }
    if (reusable)
        reuse_oldest(ring_state, number);
    return reusable;
}

static void write_sync(struct tbus_writer *self)
{
    struct tbus_ring_state *ring_state = self->ring_state;
    struct tbus_sync sync = {
        .ticks = tbus_read_clock(),
        .tag = TBUS_SHAPE_SYNC,
        .thread = ring_state->thread,
        .tid = (uint32_t)ring_state->tid,
        .written = self->head - ring_state->fillers,
        .dropped = atomic_load_explicit(&self->ring->dropped, memory_order_relaxed),
        .dropped_ticks = atomic_load_explicit(&self->ring->dropped_ticks, memory_order_relaxed),
        .thread_written = ring_state->thread_written,
        .thread_dropped = ring_state->thread_dropped,
        .lost_ends = self->lost_ends,
        .lost_begins = self->lost_begins,
        .first_dropped_ticks =
            atomic_load_explicit(&self->ring->first_dropped_ticks, memory_order_relaxed),
        .stalled_ticks = ring_state->waited_ticks,
        .thread_ticks = ring_state->thread_ticks,
    };
    tbus_copy(sync.kernel_name, ring_state->kernel_name, sizeof sync.kernel_name);
    tbus_copy(sync.name, ring_state->name, sizeof sync.name);
    tbus_copy(tbus_record_at(self, self->head), &sync, sizeof sync);
    self->lost_ends = self->lost_begins = 0;
    self->wants_sync = false;
    ring_state->waited_ticks = 0;
    ring_state->synced_dropped = sync.dropped;
    ring_state->fillers += TBUS_SYNC_RECORDS;
    tbus_publish(self, self->head + TBUS_SYNC_RECORDS);
}

static void mark_active(const struct tbus_ring_state *ring_state)
{
    uint32_t bit = ring_state->active_bit;
    _Atomic uint64_t *word = &control()->active[bit / 64];
    if (!(atomic_load_explicit(word, memory_order_relaxed) >> bit % 64 & 1))
        atomic_fetch_or_explicit(word, UINT64_C(1) << bit % 64, memory_order_relaxed);
}

/*
 * Points the event path at the block of the chunk that starts here. Returns where the block ends.
 */
static uint64_t use_block(struct tbus_writer *self, uint64_t start)
{
    const struct tbus_ring_state *ring_state = self->ring_state;
    uint32_t block =
        ring_state->blocks[start / tbus_chunk_records(ring_state->capacity) % TBUS_RING_SLOTS];
    self->origin = (uintptr_t)records_of(ring_state, block) - start * sizeof(struct tbus_record);
    return start + tbus_block_records(block);
}

bool tbus_ring_make_room(struct tbus_writer *self, uint32_t records)
{
    struct tbus_ring_state *ring_state = self->ring_state;
    uint64_t chunk = tbus_chunk_records(ring_state->capacity), start = self->head & ~(chunk - 1);
    /* At the very start of a chunk, it holds no block. */
    if (self->head != start) {
        uint64_t limit = use_block(self, start);
        bool sync = self->wants_sync ||
                    ring_state->synced_dropped !=
                        atomic_load_explicit(&self->ring->dropped, memory_order_relaxed);
        if (self->head + records + (sync ? TBUS_SYNC_RECORDS : 0) <= limit) {
            if (sync)
                write_sync(self);
            self->limit = limit;
            return true;
        }
        if (self->head < limit)
            tbus_record_at(self, self->head)->tag = TBUS_SHAPE_PAD;
        start += chunk;
        ring_state->fillers += start - self->head;
        tbus_publish(self, start);
    }
    mark_active(ring_state);
    if (!find_block(ring_state, start))
        return false;
    uint64_t limit = use_block(self, start);
    write_sync(self);
    self->limit = limit;
    return true;
}

bool tbus_ring_is_free(const struct tbus_ring_state *ring_state, bool roomy)
{
    uint64_t head = atomic_load_explicit(&ring_state->ring->head, memory_order_relaxed);
    uint64_t wanted = roomy ? span_of(ring_state) / 2 : tbus_chunk_records(ring_state->capacity);
    if (is_drained_for(ring_state, head + TBUS_SYNC_RECORDS + wanted))
        return true;
    return tbus_full_policy() == TBUS_ON_FULL_OVERWRITE &&
           atomic_load(&control()->triggers) == atomic_load(&control()->triggers_served);
}

static void count_in(_Atomic uint64_t *count, _Atomic uint64_t *ticks, uint64_t now)
{
    atomic_store_explicit(ticks, now, memory_order_relaxed);
    /* Release: the partner is the acquire in cursor_next(), which reads the head after this. */
    atomic_fetch_add_explicit(count, 1, memory_order_release);
}

static void count_in_tally(struct tbus_tally *tally, uint64_t now)
{
    if (atomic_load_explicit(&tally->lost, memory_order_relaxed) ==
        atomic_load_explicit(&tally->stored, memory_order_relaxed))
        atomic_store_explicit(&tally->first_ticks, now, memory_order_relaxed);
    count_in(&tally->lost, &tally->ticks, now);
}

void tbus_count_loss(struct tbus_writer *self, enum tbus_kind kind)
{
    struct tbus_presence *process = tbus_ready_process();
    if (!process) {
        count_in_tally(&control()->regionless, (uint64_t)tbus_monotonic_ns());
        return;
    }
    if (!tbus_thread_is_attached() || !self->ring) {
        count_in_tally(&process->region->ringless, tbus_read_clock());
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
    struct tbus_ring *ring = self->ring;
    uint64_t now = tbus_read_clock();
    if (atomic_load_explicit(&ring->dropped, memory_order_relaxed) ==
        self->ring_state->synced_dropped)
        atomic_store_explicit(&ring->first_dropped_ticks, now, memory_order_relaxed);
    count_in(&ring->dropped, &ring->dropped_ticks, now);
}
