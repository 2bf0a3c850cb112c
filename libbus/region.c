/*
 * Makes this process's region and grows it. The file is sized once, sparsely. Its two growing
 * parts, the table and the heap, are mapped only as far as they may soon be used, and backed with
 * memory before they are touched. Growing them needs no descriptor, name or privilege.
 *
 * A thread normally starts with a small ring. The process keeps some spare memory, from which any
 * ring can grow without a system call (ring.c) and which writerd refills (writerd/refill.c).
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "libbus/state.h"
#include "shm/leftovers.h"

enum {
    DEFAULT_BUDGET = 256 << 20,
    TABLE_SPARE = 256 << 10,      /* for the sites of plugins that are loaded later */
    CHILD_TABLE_SPARE = 64 << 10, /* most children load none, and there may be hundreds */
    MIN_TABLE = 16 << 10,
    MAX_STATIC_TABLE_NEED = 16 << 20,
    MIN_REGION = TBUS_TABLE_OFFSET + 4 * TBUS_MIN_RING_SIZE,
    LARGEST_PAGE = 64 << 10,
    HUGE_PAGE = 2 << 20,
    NAME_ATTEMPTS = 8,

    FIRST_RING_SIZE = 64 << 10,
    FIRST_BLOCKS = 4,
    CHILD_SPARE = 256 << 10, /* a child's first event pays for it */
    SPARE_KEPT = 1 << 20,
    LEAST_SPARE = 128 << 10,
};

static const struct tbus_bus *bus(void)
{
    return &tbus_program.config.bus;
}

static bool has_room(enum tbus_purpose purpose, uint64_t size)
{
    return tbus_memory_room(bus(), &tbus_program.cgroup, purpose, size) == (int64_t)size;
}

static uint64_t heap_start(const struct tbus_presence *process)
{
    return TBUS_TABLE_OFFSET + process->table_size;
}

/* Extends the part that starts at `start` and is mapped up to `end`, so that it reaches `to`. */
static bool extend_mapping(const struct tbus_presence *process, uint64_t start, uint64_t end,
                           uint64_t to)
{
    uint8_t *part = (uint8_t *)process->region + start, *last = part + end - start - LARGEST_PAGE;
    /* Under mlockall() the kernel would allocate the new pages at once. This call tells. */
    if (msync(last, LARGEST_PAGE, MS_INVALIDATE) != 0)
        mlock2(part, end - start, MLOCK_ONFAULT);
    if (!process->grows_in_place)
        return mprotect(last, LARGEST_PAGE + to - end, PROT_READ | PROT_WRITE) == 0;
    return mremap(last, LARGEST_PAGE, LARGEST_PAGE + to - end, 0) != MAP_FAILED;
}

void tbus_region_grow_table(struct tbus_presence *process)
{
    uint64_t reserved = atomic_load(&process->table_reserved);
    uint64_t used = tbus_program.mapped.table_used = atomic_load(&process->table_used);
    uint64_t need = MIN(atomic_load(&tbus_program.static_table_need), process->most_static_table) +
                    atomic_load(&tbus_program.dynamic_table_need);
    need = MAX(need, used);
    uint64_t spare = process->region->flags & TBUS_REGION_FORKED ? CHILD_TABLE_SPARE : TABLE_SPARE;
    if (reserved >= MIN(need + spare / 2, process->table_size))
        return;

    uint64_t step = MIN(need + spare, process->table_size) - reserved;
    int64_t room = tbus_memory_room(bus(), &tbus_program.cgroup, TBUS_FOR_JOINING, 4 * step) / 4;
    if (room < (int64_t)MIN(step, MIN_TABLE))
        return;
    uint64_t from = TBUS_TABLE_OFFSET + reserved, to = from + (uint64_t)room;
    uint64_t mapped = roundup(to, LARGEST_PAGE);
    if (mapped > process->table_mapped) {
        if (!extend_mapping(process, 0, process->table_mapped, mapped))
            return;
        process->table_mapped = mapped;
        if (tbus_program.mapped.start == (uint8_t *)process->region)
            tbus_program.mapped.table_end = mapped;
    }
    if (tbus_populate(process->region, from, to))
        atomic_store(&process->table_reserved, (uint32_t)(to - TBUS_TABLE_OFFSET));
}

/* ---- The heap ---- */

uint64_t tbus_heap_take(struct tbus_presence *process, uint64_t size)
{
    struct tbus_heap *heap = &process->region->heap;
    uint64_t used = atomic_load(&heap->used);
    do {
        /* The memory is there before we touch it. The partner is in tbus_heap_refill(). */
        uint64_t backed = atomic_load(&heap->backed), mapped = atomic_load(&process->heap_mapped);
        uint64_t end = MIN(backed, mapped);
        if (used < heap_start(process) || used % TBUS_HEAP_UNIT || used > end || end - used < size)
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
    struct tbus_heap_map heap = {bus(), &tbus_program.cgroup, process->region, heap_start(process),
                                 atomic_load(&process->heap_mapped)};
    return tbus_heap_refill(&heap, purpose, spare);
}

void tbus_region_refill(struct tbus_presence *process, enum tbus_purpose purpose, uint64_t spare)
{
    if (tbus_heap_spare(process->region) < spare)
        refill(process, purpose, spare);
}

/* Under a limit on address space, a region takes little of what the program may need. */
static uint64_t address_space_share(void)
{
    struct rlimit space = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &space);
    return space.rlim_cur / 16;
}

static uint64_t heap_used(const struct tbus_presence *process)
{
    return MIN(atomic_load(&process->region->heap.used) - heap_start(process), process->size);
}

/* Maps `needed` bytes of the heap, and up to `wanted`: only what is mapped can become spare. */
static void map_heap(struct tbus_presence *process, uint64_t needed, uint64_t wanted)
{
    uint64_t start = heap_start(process), mapped = atomic_load(&process->heap_mapped);
    if (start + MAX(needed, wanted) <= mapped)
        return;
    /* In growing steps, because every other thread's page faults wait for each. */
    wanted += process->lane_count > 0 && !process->sized_bytes ? wanted / 2 : 0;
    uint64_t fair = address_space_share(),
             cap = tbus_memory_cap(&tbus_program.cgroup, TBUS_FOR_GROWTH);
    uint64_t size = MAX(needed, MIN(wanted, MIN(fair, cap)));
    size = MIN(size, process->budget + (process->lane_count + 1) * (uint64_t)TBUS_HEAP_UNIT);
    uint64_t to = MIN(roundup(start + size, LARGEST_PAGE), process->size);
    if (to > mapped && extend_mapping(process, start, mapped, to)) {
        atomic_store(&process->heap_mapped, to);
        atomic_store(&process->region->heap.mapped, to);
    }
}

/* 0 unless the user has chosen one. */
static uint64_t chosen_ring_size(void)
{
    uint64_t size = tbus_program.config.ring_size;
    if (!size)
        size = atomic_load(&bus()->control->ring_size);
    /* History is all that such a ring is for, and no writerd will help it to grow. */
    if (!size && tbus_full_policy() == TBUS_ON_FULL_OVERWRITE &&
        !tbus_lease_is_held(&bus()->control->writerd) &&
        !tbus_lease_is_held(&bus()->control->collector))
        size = TBUS_DEFAULT_RING_SIZE;
    uint64_t rounded = size ? TBUS_MIN_RING_SIZE : 0;
    while (rounded < MIN(size, TBUS_MAX_RING_SIZE))
        rounded *= 2;
    return rounded;
}

/* Makes a ring that starts with `size` bytes of blocks, and may grow to `capacity` bytes. */
static struct tbus_lane *make_ring(struct tbus_presence *process, uint64_t size, uint64_t capacity,
                                   enum tbus_purpose purpose)
{
    uint64_t whole = TBUS_HEAP_UNIT + size, offset;
    uint64_t wanted = process->heap_wanted + whole + (size < capacity ? capacity : 0);
    while (true) {
        uint64_t used = heap_used(process), spare = tbus_heap_spare(process->region);
        if (used + size > process->budget + process->lane_count * (uint64_t)TBUS_HEAP_UNIT)
            return NULL;
        map_heap(process, used + whole, wanted);
        if ((offset = tbus_heap_take(process, whole)))
            break;
        /* Growing rings may take what we add, so this ends only when nothing changes. */
        if (!has_room(purpose, whole - MIN(spare, whole)) || !refill(process, purpose, whole) ||
            (heap_used(process) == used && tbus_heap_spare(process->region) == spare))
            return NULL;
    }
    process->heap_wanted = wanted;

    struct tbus_lane *lane = &process->lanes[process->lane_count];
    struct tbus_ring *ring = (void *)((uint8_t *)process->region + offset);
    *lane = (struct tbus_lane){.ring = ring,
                               .process = process,
                               .capacity = capacity / sizeof(struct tbus_record),
                               .active_bit = tbus_active_bit(process->region->process)};
    ring->capacity = lane->capacity;
    ring->created_ticks = ring->stored_ticks = tbus_read_clock();
    uint64_t block =
        MIN(size / FIRST_BLOCKS, tbus_chunk_records(lane->capacity) * sizeof(struct tbus_record));
    for (uint64_t at = 0; at < size; at += block, lane->block_count++)
        ring->blocks[lane->block_count] = lane->blocks[lane->block_count] =
            tbus_block(TBUS_HEAP_UNIT + at, block / sizeof(struct tbus_record));
    if (process->lane_count > 0)
        lane[-1].ring->next = (uint64_t)((uint8_t *)ring - (uint8_t *)lane[-1].ring);
    /* Release: the partner is the acquire in view_has_new_ring(). */
    atomic_store_explicit(&process->region->ring_count, ++process->lane_count,
                          memory_order_release);
    return lane;
}

/* A size that the user chose is reserved whole, for as long as half of the budget lasts. */
static struct tbus_lane *add_whole_ring(struct tbus_presence *process, uint64_t chosen)
{
    uint64_t least = MIN(chosen, TBUS_DEFAULT_RING_SIZE);
    for (uint64_t size = chosen; size >= least && process->sized_bytes < process->budget / 2;
         size /= 2) {
        struct tbus_lane *lane = make_ring(process, size, size, TBUS_FOR_GROWTH);
        if (lane) {
            process->sized_bytes += size;
            return lane;
        }
    }
    return NULL;
}

struct tbus_lane *tbus_region_add_ring(struct tbus_presence *process)
{
    if (process->lane_count == TBUS_MAX_RINGS)
        return NULL;
    uint64_t chosen = chosen_ring_size();
    struct tbus_lane *lane = chosen ? add_whole_ring(process, chosen) : NULL;
    uint64_t capacity = chosen ? MIN(chosen, TBUS_DEFAULT_RING_SIZE) : TBUS_DEFAULT_RING_SIZE;
    if (!lane && (process->lane_count + 1) * (uint64_t)FIRST_RING_SIZE <= process->budget / 8)
        lane = make_ring(process, MIN(FIRST_RING_SIZE, capacity), capacity, TBUS_FOR_GROWTH);
    if (!lane)
        lane = make_ring(process, TBUS_MIN_RING_SIZE, capacity, TBUS_FOR_JOINING);
    if (lane && process->lane_count == 1) {
        tbus_region_refill(process, TBUS_FOR_GROWTH, LEAST_SPARE);
        if (process->region->flags & TBUS_REGION_FORKED)
            tbus_region_refill(process, TBUS_FOR_IDLE, CHILD_SPARE);
        else
            tbus_region_refill(process, TBUS_FOR_OPENING, TBUS_DEFAULT_RING_SIZE);
        uint64_t spare = tbus_heap_spare(process->region);
        process->spare_kept = MIN(spare, SPARE_KEPT);
        /* Only now, so that writerd finds the ring and watches it from its first event. */
        tbus_ring_doorbell(bus()->control);
    }
    return lane;
}

/* ---- The region ---- */

static int plan_sizes(struct tbus_presence *process)
{
    uint64_t budget = tbus_program.config.budget, two_rings = 2 * chosen_ring_size();
    if (!budget)
        budget = MAX(two_rings, DEFAULT_BUDGET);
    process->budget = MAX(MIN(budget, TBUS_MAX_BUDGET), TBUS_MIN_RING_SIZE);

    uint64_t size =
        TBUS_MAX_TABLE_SIZE + process->budget + TBUS_MAX_RINGS * (uint64_t)TBUS_HEAP_UNIT;
    uint64_t fair = address_space_share(), largest_file = tbus_file_size_limit();
    size = MIN(size, MIN(fair, largest_file));
    process->size = size - size % LARGEST_PAGE;
    if (process->size < MIN_REGION)
        return -EFBIG;

    uint64_t heap = MIN(process->size / 2, TBUS_MAX_TABLE_SIZE);
    process->table_size = heap - heap % LARGEST_PAGE - TBUS_TABLE_OFFSET;
    process->budget = MIN(process->budget, process->size - heap_start(process));
    return 0;
}

/* A region must be readable by whoever may run the bus's writerd, and by nobody else. */
static bool share_with_bus(int fd)
{
    if (bus()->shared && fchown(fd, (uid_t)-1, bus()->group) == 0)
        return fchmod(fd, 0660) == 0;
    return geteuid() == bus()->owner && fchmod(fd, 0600) == 0;
}

/*
 * Makes the file and takes the lock that shows this process to be alive. A mapping that children
 * do not inherit keeps the lock once the descriptor is closed. Returns -EAGAIN if someone took
 * the file for a dead one before it was locked.
 */
static int create_locked(const char *name, uint64_t size, void **anchor)
{
    int fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (fd < 0)
        return -errno;
    struct stat file;
    int error = 0;
    if (!tbus_lock(fd, TBUS_LOCK_OWNER, F_WRLCK) || fstat(fd, &file) != 0 || file.st_nlink == 0)
        error = -EAGAIN;
    else if (file.st_dev != bus()->device)
        error = -EXDEV; /* a chroot or a mount has brought a /dev/shm that writerd never sees */
    else if (!share_with_bus(fd))
        error = -EACCES;
    else if (ftruncate(fd, (off_t)size) != 0 ||
             (*anchor = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0)) == MAP_FAILED ||
             madvise(*anchor, 1, MADV_DONTFORK) != 0)
        error = -errno;
    close(fd);
    return error;
}

/*
 * An address far below where the kernel places mappings. Nothing else is likely to be mapped near
 * it, so the region can grow there without holding the address space in the meantime.
 */
static void *remote_address(const void *mapping)
{
    uintptr_t near = (uintptr_t)mapping;
    uintptr_t far = near - near / 16 - tbus_random_id() % (near / 32);
    return (void *)(far - far % HUGE_PAGE);
}

/* Leaves a first piece of the table and of the heap writable. */
static bool open_mapping(struct tbus_presence *process)
{
    uint8_t *table = (uint8_t *)process->region, *heap = table + heap_start(process);
    uint64_t heap_size = process->size - heap_start(process);
    /* A core dump would read the holes, and so allocate them. */
    madvise(table, process->size, MADV_DONTDUMP);
    /* A child only tests the table's gates, and may be short of address space. */
    madvise(heap, heap_size, MADV_DONTFORK);
    if (mprotect(table, LARGEST_PAGE, PROT_READ | PROT_WRITE) != 0 ||
        mprotect(heap, LARGEST_PAGE, PROT_READ | PROT_WRITE) != 0 ||
        !tbus_populate(table, 0, TBUS_TABLE_OFFSET + MIN_TABLE))
        return false;
    if (process->grows_in_place) {
        munmap(table + LARGEST_PAGE, heap_start(process) - LARGEST_PAGE);
        munmap(heap + LARGEST_PAGE, heap_size - LARGEST_PAGE);
    }
    process->table_mapped = LARGEST_PAGE;
    atomic_store(&process->table_reserved, MIN_TABLE);
    atomic_store(&process->heap_mapped, heap_start(process) + LARGEST_PAGE);
    process->region->heap = (struct tbus_heap){heap_start(process), heap_start(process),
                                               heap_start(process) + LARGEST_PAGE};
    return true;
}

static int map_region(struct tbus_presence *process, const char *name)
{
    int fd = shm_open(name, O_RDWR, 0);
    if (fd < 0)
        return errno == ENOENT ? -EAGAIN : -errno;
    tbus_lock(fd, TBUS_LOCK_MAPPED, F_RDLCK);
    void *remote = remote_address(process);
    process->region = mmap(remote, process->size, PROT_NONE, MAP_SHARED, fd, 0);
    close(fd);
    if (process->region == MAP_FAILED)
        return -ENOMEM;
    process->grows_in_place = process->region == remote;
    if (open_mapping(process))
        return 0;
    munmap(process->region, process->size);
    return -ENOSPC;
}

static int open_region(struct tbus_presence *process)
{
    int error = -EAGAIN;
    for (int attempt = 0; error == -EAGAIN && attempt < NAME_ATTEMPTS; attempt++) {
        struct tbus_shm_name name = tbus_region_name(bus(), tbus_random_id());
        process->anchor = MAP_FAILED;
        error = create_locked(name.text, process->size, &process->anchor);
        if (!error)
            error = map_region(process, name.text);
        if (error)
            shm_unlink(name.text);
        if (error && process->anchor != MAP_FAILED)
            munmap(process->anchor, 1);
    }
    return error;
}

/* Inherited sites point at an ancestor's gates. Zero pages in their place send them all to us. */
static void forget_ancestor(void)
{
    uint8_t *start = tbus_program.mapped.start;
    __atomic_store_n(&tbus_program.mapped.start, NULL, __ATOMIC_SEQ_CST);
    (void)!mmap(start, tbus_program.mapped.table_end, PROT_READ,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

static void describe_process(struct tbus_presence *process, bool forked)
{
    struct tbus_identity *identity = atomic_load(&tbus_identity_link);
    atomic_compare_exchange_strong(&identity->process, &(uint64_t){0}, tbus_random_id());
    struct stat pid_namespace = {0};
    stat("/proc/self/ns/pid", &pid_namespace);

    struct tbus_region *region = process->region;
    region->process = atomic_load(&identity->process);
    region->pid_namespace = pid_namespace.st_ino;
    process->pid = process->pid ? process->pid : getpid();
    region->pid = (uint32_t)process->pid;
    region->flags =
        (tbus_program.monotonic ? TBUS_REGION_MONOTONIC : 0) | (forked ? TBUS_REGION_FORKED : 0);
    region->table_size = process->table_size;
    region->opened = tbus_program.opened = tbus_clock_sample();
    region->time_offset = tbus_program.monotonic ? tbus_time_namespace_offset() : 0;
    memcpy(region->name, tbus_program.config.name, sizeof region->name);
}

static int prepare(struct tbus_presence *process)
{
    if (atomic_load(&bus()->control->dissolved))
        return -ENOTCONN;
    if (!tbus_program.mapped.start) /* a child is in its parent's */
        tbus_cgroup_find(&tbus_program.cgroup);
    tbus_sweep_leftovers(bus(), &tbus_program.cgroup);
    return has_room(TBUS_FOR_JOINING, TBUS_TABLE_OFFSET + MIN_TABLE) ? plan_sizes(process)
                                                                     : -ENOSPC;
}

/* Room for every site of a large program would be too much for each of its many workers. */
static uint64_t most_static_table(bool forked)
{
    uint64_t all = MIN(atomic_load(&tbus_program.static_table_need), MAX_STATIC_TABLE_NEED);
    uint64_t likely = tbus_program.mapped.table_used + TABLE_SPARE / 2;
    return forked && all > likely && !has_room(TBUS_FOR_IDLE, all) ? likely : MAX_STATIC_TABLE_NEED;
}

int tbus_region_create(struct tbus_presence *process)
{
    int error = prepare(process);
    if (!error)
        error = open_region(process);
    atomic_store(&process->error, error);
    if (error)
        return error;

    bool forked = tbus_program.mapped.start != NULL;
    if (forked)
        forget_ancestor();
    process->most_static_table = most_static_table(forked);
    tbus_program.mapped.table_end = process->table_mapped;
    __atomic_store_n(&tbus_program.mapped.start, (uint8_t *)process->region, __ATOMIC_SEQ_CST);
    describe_process(process, forked);
    tbus_region_grow_table(process);

    /* Release: the partners are the acquires in view_open() and tbus_table(). */
    atomic_store_explicit(&process->region->magic, TBUS_REGION_MAGIC, memory_order_release);
    atomic_store_explicit(&process->table, (uint8_t *)process->region + TBUS_TABLE_OFFSET,
                          memory_order_release);
    tbus_repeat_code_names();
    atomic_fetch_add(&bus()->control->regions_made, 1);
    return 0;
}

void tbus_region_unmap(const struct tbus_presence *process)
{
    uint8_t *start = (uint8_t *)process->region;
    munmap(start, process->grows_in_place ? process->table_mapped : process->size);
    if (process->grows_in_place)
        munmap(start + heap_start(process), process->heap_mapped - heap_start(process));
    munmap(process->anchor, 1);
}

int tbus_process_attach(void)
{
    struct tbus_presence *process = tbus_process();
    if (!tbus_table() && !atomic_load(&process->error)) {
        struct tbus_setup setup;
        tbus_setup_begin(&setup, &process->setup);
        if (!tbus_table() && !atomic_load(&process->error))
            tbus_region_create(process);
        tbus_setup_end(&setup);
    }
    return atomic_load(&process->error);
}
