/*
 * The heap is the part of a region that holds its rings. Memory is only ever taken from its end,
 * and a ring keeps its blocks when it passes to a new thread.
 *
 * A thread normally starts with a small ring. The process keeps some spare memory, from which any
 * ring can grow without a system call (ring.c) and which writerd refills (writerd/refill.c). The
 * producer can map more of the heap only during set-up, so each new ring maps all that it may need.
 */
#include "libbus/heap.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>

enum {
    FIRST_RING_SIZE = 64 << 10,
    FIRST_BLOCKS = 4,
    CHILD_SPARE = 256 << 10, /* a child's first event pays for it */
    SPARE_KEPT = 1 << 20,
    LEAST_SPARE = 128 << 10,
};

bool tbus_has_room(enum tbus_purpose purpose, uint64_t size)
{
    return tbus_memory_room(tbus_own_bus(), &tbus_program.cgroup, purpose, size) == (int64_t)size;
}

bool tbus_extend_mapping(const struct tbus_presence *process, uint64_t start, uint64_t end,
                         uint64_t to)
{
    uint8_t *part = (uint8_t *)process->region + start,
            *last = part + end - start - TBUS_LARGEST_PAGE;
    /* Under mlockall() the kernel would allocate the new pages at once. This call tells. */
    if (msync(last, TBUS_LARGEST_PAGE, MS_INVALIDATE) != 0)
        mlock2(part, end - start, MLOCK_ONFAULT);
    if (!process->grows_in_place)
        return mprotect(last, TBUS_LARGEST_PAGE + to - end, PROT_READ | PROT_WRITE) == 0;
    return mremap(last, TBUS_LARGEST_PAGE, TBUS_LARGEST_PAGE + to - end, 0) != MAP_FAILED;
}

uint64_t tbus_heap_take(struct tbus_presence *process, uint64_t size)
{
    struct tbus_heap *heap = &process->region->heap;
    uint64_t used = atomic_load(&heap->used);
    do {
        /* The memory is there before we touch it. The partner is in tbus_heap_refill(). */
        uint64_t backed = atomic_load(&heap->backed), mapped = atomic_load(&process->heap_mapped);
        uint64_t end = MIN(backed, mapped);
        if (used < tbus_heap_start(process) || used % TBUS_HEAP_UNIT || used > end ||
            end - used < size)
            return 0;
    } while (!atomic_compare_exchange_weak(&heap->used, &used, used + size));
    return used;
}

/* The rest of the budget is kept for the first, small rings of threads to come. */
bool tbus_heap_may_grow(const struct tbus_presence *process, uint64_t size)
{
    uint64_t grown = atomic_load_explicit(&process->region->heap.grown, memory_order_relaxed);
    return grown + process->sized_bytes + size <= process->budget / 8 * 5;
}

static bool refill(struct tbus_presence *process, enum tbus_purpose purpose, uint64_t spare)
{
    struct tbus_heap_map heap = {tbus_own_bus(), &tbus_program.cgroup, process->region,
                                 tbus_heap_start(process), atomic_load(&process->heap_mapped)};
    return tbus_heap_refill(&heap, purpose, spare);
}

void tbus_heap_add_spare(struct tbus_presence *process, enum tbus_purpose purpose, uint64_t spare)
{
    if (tbus_heap_spare(process->region) < spare)
        refill(process, purpose, spare);
}

uint64_t tbus_address_space_share(void)
{
    struct rlimit space = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &space);
    return space.rlim_cur / 16;
}

static uint64_t heap_used(const struct tbus_presence *process)
{
    return MIN(atomic_load(&process->region->heap.used) - tbus_heap_start(process), process->size);
}

/* Maps `needed` bytes of the heap, and up to `wanted`: only what is mapped can become spare. */
static void map_heap(struct tbus_presence *process, uint64_t needed, uint64_t wanted)
{
    uint64_t start = tbus_heap_start(process), mapped = atomic_load(&process->heap_mapped);
    if (start + MAX(needed, wanted) <= mapped)
        return;
    /* In growing steps, because every other thread's page faults wait for each. */
    wanted += process->ring_count > 0 && !process->sized_bytes ? wanted / 2 : 0;
    uint64_t fair = tbus_address_space_share(),
             cap = tbus_memory_cap(&tbus_program.cgroup, TBUS_FOR_GROWTH);
    uint64_t size = MAX(needed, MIN(wanted, MIN(fair, cap)));
    size = MIN(size, process->budget + (process->ring_count + 1) * (uint64_t)TBUS_HEAP_UNIT);
    uint64_t to = MIN(roundup(start + size, TBUS_LARGEST_PAGE), process->size);
    if (to > mapped && tbus_extend_mapping(process, start, mapped, to)) {
        atomic_store(&process->heap_mapped, to);
        atomic_store(&process->region->heap.mapped, to);
    }
}

uint64_t tbus_chosen_ring_size(void)
{
    uint64_t size = tbus_program.config.ring_size;
    if (!size)
        size = atomic_load(&tbus_own_bus()->control->ring_size);
    /* History is all that such a ring is for, and no writerd will help it to grow. */
    if (!size && tbus_full_policy() == TBUS_ON_FULL_OVERWRITE &&
        !tbus_lease_is_held(&tbus_own_bus()->control->writerd) &&
        !tbus_lease_is_held(&tbus_own_bus()->control->collector))
        size = TBUS_DEFAULT_RING_SIZE;
    uint64_t rounded = size ? TBUS_MIN_RING_SIZE : 0;
    while (rounded < MIN(size, TBUS_MAX_RING_SIZE))
        rounded *= 2;
    return rounded;
}

/* Makes a ring that starts with `size` bytes of blocks, and may grow to `capacity` bytes. */
static struct tbus_ring_state *make_ring(struct tbus_presence *process, uint64_t size,
                                         uint64_t capacity, enum tbus_purpose purpose)
{
    uint64_t whole = TBUS_HEAP_UNIT + size, offset;
    uint64_t wanted = process->heap_wanted + whole + (size < capacity ? capacity : 0);
    while (true) {
        uint64_t used = heap_used(process), spare = tbus_heap_spare(process->region);
        if (used + size > process->budget + process->ring_count * (uint64_t)TBUS_HEAP_UNIT)
            return NULL;
        map_heap(process, used + whole, wanted);
        if ((offset = tbus_heap_take(process, whole)))
            break;
        /* Growing rings may take what we add, so this ends only when nothing changes. */
        if (!tbus_has_room(purpose, whole - MIN(spare, whole)) ||
            !refill(process, purpose, whole) ||
            (heap_used(process) == used && tbus_heap_spare(process->region) == spare))
            return NULL;
    }
    process->heap_wanted = wanted;

    struct tbus_ring_state *ring_state = &process->rings[process->ring_count];
    struct tbus_ring *ring = (void *)((uint8_t *)process->region + offset);
    *ring_state = (struct tbus_ring_state){.ring = ring,
                                           .process = process,
                                           .capacity = capacity / sizeof(struct tbus_record),
                                           .active_bit = tbus_active_bit(process->region->process)};
    ring->capacity = ring_state->capacity;
    ring->stored_ticks = ring->created_ticks = tbus_read_clock();
    uint64_t block = MIN(size / FIRST_BLOCKS,
                         tbus_chunk_records(ring_state->capacity) * sizeof(struct tbus_record));
    for (uint64_t at = 0; at < size; at += block, ring_state->block_count++)
        ring->blocks[ring_state->block_count] = ring_state->blocks[ring_state->block_count] =
            tbus_block(TBUS_HEAP_UNIT + at, block / sizeof(struct tbus_record));
    if (process->ring_count > 0)
        ring_state[-1].ring->next = (uint64_t)((uint8_t *)ring - (uint8_t *)ring_state[-1].ring);
    /* Release: the partner is the acquire in view_has_new_ring(). */
    atomic_store_explicit(&process->region->ring_count, ++process->ring_count,
                          memory_order_release);
    return ring_state;
}

/* A size that the user chose is reserved whole, for as long as half of the budget lasts. */
static struct tbus_ring_state *add_whole_ring(struct tbus_presence *process, uint64_t chosen)
{
    uint64_t least = MIN(chosen, TBUS_DEFAULT_RING_SIZE);
    for (uint64_t size = chosen; size >= least && process->sized_bytes < process->budget / 2;
         size /= 2) {
        struct tbus_ring_state *ring_state = make_ring(process, size, size, TBUS_FOR_GROWTH);
        if (ring_state) {
            process->sized_bytes += size;
            return ring_state;
        }
    }
    return NULL;
}

struct tbus_ring_state *tbus_heap_add_ring(struct tbus_presence *process)
{
    if (process->ring_count == TBUS_MAX_RINGS)
        return NULL;
    uint64_t chosen = tbus_chosen_ring_size();
    struct tbus_ring_state *ring_state = chosen ? add_whole_ring(process, chosen) : NULL;
    uint64_t capacity = chosen ? MIN(chosen, TBUS_DEFAULT_RING_SIZE) : TBUS_DEFAULT_RING_SIZE;
    if (!ring_state && (process->ring_count + 1) * (uint64_t)FIRST_RING_SIZE <= process->budget / 8)
        ring_state = make_ring(process, MIN(FIRST_RING_SIZE, capacity), capacity, TBUS_FOR_GROWTH);
    if (!ring_state)
        ring_state = make_ring(process, TBUS_MIN_RING_SIZE, capacity, TBUS_FOR_JOINING);
    if (ring_state && process->ring_count == 1) {
        tbus_heap_add_spare(process, TBUS_FOR_GROWTH, LEAST_SPARE);
        if (process->region->flags & TBUS_REGION_FORKED)
            tbus_heap_add_spare(process, TBUS_FOR_IDLE, CHILD_SPARE);
        else
            tbus_heap_add_spare(process, TBUS_FOR_OPENING, TBUS_DEFAULT_RING_SIZE);
        uint64_t spare = tbus_heap_spare(process->region);
        process->spare_kept = MIN(spare, SPARE_KEPT);
        /* Only now, so that writerd finds the ring and watches it from its first event. */
        tbus_ring_doorbell(tbus_own_bus()->control);
    }
    return ring_state;
}
