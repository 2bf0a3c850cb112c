/*
 * An eviction is counted exactly once, whoever is killed during it. The evictor locks the region
 * against its readers, stores the bus's new total together with the region's id in one write, and
 * only then frees the region. Whoever finds that id still there finishes the job.
 */
#include "shm/leftovers.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "shm/survey.h"

enum {
    EVICTIONS_A_LISTING = 32,
    BELIEVABLE_BITS = 48,
    ROOM_TO_JOIN = 512 << 10,
};

struct leftover {
    uint64_t id;
    uint64_t bytes;
    int64_t found_dead_at, opened_at;
};

struct leftover_list {
    const struct tbus_bus *bus;
    struct tbus_leftover_cap total;
    struct leftover oldest[EVICTIONS_A_LISTING + 1];
};

static bool read_header(int fd, struct tbus_region *header)
{
    return pread(fd, header, sizeof *header, 0) == sizeof *header &&
           header->magic == TBUS_REGION_MAGIC;
}

/* Returns a descriptor through which a dead region that nobody reads is locked, or -1. */
static int lock_leftover(const struct tbus_bus *bus, uint64_t id, struct stat *file)
{
    int fd = shm_open(tbus_region_name(bus, id).text, O_RDWR, 0);
    if (fd >= 0 &&
        (fstat(fd, file) != 0 || !tbus_bus_admits(bus, file) ||
         !tbus_lock(fd, TBUS_LOCK_OWNER, F_WRLCK) || !tbus_lock(fd, TBUS_LOCK_READING, F_WRLCK))) {
        close(fd);
        return -1;
    }
    return fd;
}

void tbus_trim_leftover(int fd)
{
    struct tbus_region header;
    if (!read_header(fd, &header) || header.found_dead_at)
        return;
    /* A count that is plainly wrecked must not cost the events. */
    if (header.heap.used > TBUS_TABLE_OFFSET + header.table_size &&
        header.heap.used <= header.heap.backed)
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)header.heap.used,
                  TBUS_MAX_REGION_SIZE);
    int64_t now = tbus_monotonic_ns();
    (void)!pwrite(fd, &now, sizeof now, offsetof(struct tbus_region, found_dead_at));
}

static bool died_later(const struct leftover *a, const struct leftover *b)
{
    /* Deaths that one listing finds have no order, so the processes' ages decide. */
    int64_t apart = a->found_dead_at - b->found_dead_at;
    return apart > SECOND / 100 || (apart >= -SECOND / 100 && a->opened_at > b->opened_at);
}

static void list_leftover(void *context, uint64_t id)
{
    struct leftover_list *list = context;
    struct stat file;
    int fd = lock_leftover(list->bus, id, &file);
    if (fd < 0)
        return;
    uint64_t magic = 0;
    bool empty = pread(fd, &magic, sizeof magic, 0) >= 0 && magic <= TBUS_REGION_DISCARDED;
    /* Never finished, or emptied by a writerd that was not allowed to remove the name. */
    if (empty && file.st_uid == geteuid())
        tbus_region_discard(list->bus, id, fd);
    tbus_trim_leftover(fd);
    struct tbus_region header;
    /* Only the next writerd can tell whether a killed one's last writes reached the file. */
    bool evictable = read_header(fd, &header) && !header.being_written && fstat(fd, &file) == 0;
    close(fd);
    if (!evictable)
        return;

    struct leftover leftover = {id, (uint64_t)file.st_blocks * 512,
                                header.found_dead_at & INT64_MAX, header.opened.at[COLUMN_REAL]};
    size_t place = MIN(list->total.regions, EVICTIONS_A_LISTING);
    for (; place > 0 && died_later(&list->oldest[place - 1], &leftover); place--)
        list->oldest[place] = list->oldest[place - 1];
    list->oldest[place] = leftover;
    list->total.bytes += leftover.bytes;
    list->total.regions++;
}

static void list_leftovers(struct leftover_list *list, const struct tbus_bus *bus)
{
    *list = (struct leftover_list){.bus = bus};
    tbus_bus_each_region(bus, list_leftover, list);
}

/* A wrecked region's counts must not wreck the bus's. What cannot be true counts as one event. */
static uint64_t believable(uint64_t count)
{
    return count >> BELIEVABLE_BITS ? 1 : count;
}

/* To read a hole would raise SIGBUS in a full /dev/shm. */
static bool is_backed(int fd, uint64_t offset, uint64_t size)
{
    return lseek(fd, (off_t)offset, SEEK_HOLE) >= (off_t)(offset + size);
}

/* `heap` maps `size` bytes from the offset `start` of the file. */
static uint64_t unreported_in_rings(int fd, uint8_t *heap, uint64_t start, uint64_t size,
                                    uint32_t rings)
{
    uint64_t events = 0, offset = 0;
    for (struct tbus_ring_map map; rings > 0; rings--) {
        if (!is_backed(fd, start + offset, sizeof *map.ring) ||
            !tbus_ring_at(&map, heap, size, offset))
            return events + 1;
        const struct tbus_ring *ring = map.ring;
        uint64_t head = atomic_load(&ring->head), records = 0;
        const uint8_t *last = head ? (const void *)tbus_ring_block(&map, head - 1, &records) : NULL;
        uint64_t used = MIN(records, (head - 1) % tbus_chunk_records(map.capacity) + 1);
        if (last &&
            !is_backed(fd, start + (uint64_t)(last - heap), used * sizeof(struct tbus_record)))
            return events + 1;
        uint64_t stored = atomic_load(&ring->stored_written) + atomic_load(&ring->stored_dropped);
        uint64_t copied = atomic_load(&ring->copied);
        events +=
            believable(tbus_ring_written(&map) + atomic_load(&ring->dropped) - MAX(stored, copied));
        offset = tbus_ring_next(&map, offset);
    }
    return events;
}

static bool count_unreported(int fd, const struct tbus_region *header, uint64_t *events)
{
    const struct tbus_tally *tally = &header->ringless;
    *events = believable(tally->lost - MAX(tally->stored, tally->copied));
    uint64_t start = TBUS_TABLE_OFFSET + header->table_size;
    uint64_t end = MIN(header->heap.used, (uint64_t)lseek(fd, 0, SEEK_END));
    if (start >= end || start % (uint64_t)getpagesize()) {
        *events += header->ring_count > 0;
        return true;
    }
    uint64_t size = end - start;
    void *heap = mmap(NULL, size, PROT_NONE, MAP_SHARED, fd, (off_t)start);
    if (heap == MAP_FAILED)
        return false;
    /* Unlocked before it is readable, or mlockall() would allocate every hole. */
    munlock(heap, size);
    bool readable = mprotect(heap, size, PROT_READ) == 0;
    if (readable)
        *events += unreported_in_rings(fd, heap, start, size, header->ring_count);
    munmap(heap, size);
    return readable;
}

static bool count_eviction(const struct tbus_bus *bus, int control_fd, uint64_t id, int fd)
{
    struct tbus_eviction eviction = bus->control->evicted;
    if (eviction.region == id)
        return true;
    struct tbus_region header;
    uint64_t events;
    if (!read_header(fd, &header) || header.being_written ||
        !count_unreported(fd, &header, &events))
        return false;
    int64_t opened_at = header.opened.at[COLUMN_MONOTONIC];
    if (eviction.events == atomic_load(&bus->control->evicted_stored) || opened_at < eviction.since)
        eviction.since = opened_at;
    eviction.region = id;
    eviction.events += events;
    return pwrite(control_fd, &eviction, sizeof eviction, offsetof(struct tbus_control, evicted)) ==
           sizeof eviction;
}

static bool evict(const struct tbus_bus *bus, int control_fd, uint64_t id)
{
    struct stat file;
    int fd = lock_leftover(bus, id, &file);
    if (fd < 0)
        return false;
    bool counted = count_eviction(bus, control_fd, id, fd);
    if (counted)
        tbus_region_discard(bus, id, fd);
    close(fd);
    return counted;
}

static void evict_listed(struct leftover_list *list, int control_fd, struct tbus_leftover_cap cap)
{
    for (size_t i = 0; list->total.bytes > cap.bytes || list->total.regions > cap.regions;) {
        if (!evict(list->bus, control_fd, list->oldest[i].id))
            return;
        list->total.bytes -= list->oldest[i].bytes;
        list->total.regions--;
        i = (i + 1) % EVICTIONS_A_LISTING;
        if (i == 0)
            list_leftovers(list, list->bus);
    }
}

/* Finishes the last eviction first, since the next one overwrites its record. */
static bool start_sweep(struct leftover_list *list, const struct tbus_bus *bus, int control_fd)
{
    if (tbus_file_size_limit() < sizeof *bus->control)
        return false;
    evict(bus, control_fd, bus->control->evicted.region);
    list_leftovers(list, bus);
    return true;
}

void tbus_evict_leftovers(const struct tbus_bus *bus, int control_fd, struct tbus_leftover_cap cap)
{
    struct leftover_list list;
    if (start_sweep(&list, bus, control_fd))
        evict_listed(&list, control_fd, cap);
}

/* Returns a descriptor for this very control object that holds TBUS_LOCK_SWEEP, or -1. */
static int lock_sweep(const struct tbus_bus *bus)
{
    int fd = shm_open(tbus_control_name(bus).text, O_RDWR, 0);
    uint64_t id = 0;
    if (fd >= 0 &&
        (pread(fd, &id, sizeof id, offsetof(struct tbus_control, id)) != sizeof id ||
         id != atomic_load(&bus->control->id) || !tbus_lock(fd, TBUS_LOCK_SWEEP, F_WRLCK))) {
        close(fd);
        return -1;
    }
    return fd;
}

/* How many bytes of leftovers may stay, now that they have been trimmed. */
static uint64_t bytes_to_keep(const struct tbus_bus *bus, const struct tbus_cgroup *cgroup,
                              uint64_t bytes)
{
    /* Those that other cgroups are charged for do not count against ours. */
    uint64_t excess = (uint64_t)-tbus_memory_room(bus, cgroup, TBUS_FOR_LEFTOVER, 0);
    uint64_t keep = MAX(tbus_memory_cap(cgroup, TBUS_FOR_LEFTOVER), bytes - MIN(excess, bytes));
    uint64_t missing =
        (uint64_t)(ROOM_TO_JOIN - tbus_memory_room(bus, cgroup, TBUS_FOR_JOINING, ROOM_TO_JOIN));
    return missing <= bytes ? MIN(keep, bytes - missing) : keep;
}

void tbus_sweep_leftovers(const struct tbus_bus *bus, const struct tbus_cgroup *cgroup)
{
    struct leftover_list list;
    /* A writerd may be stopped, but most likely it is about to store them. */
    enum tbus_purpose purpose =
        tbus_lease_is_held(&bus->control->writerd) ? TBUS_FOR_GROWTH : TBUS_FOR_LEFTOVER;
    if (tbus_memory_room(bus, cgroup, purpose, ROOM_TO_JOIN) == ROOM_TO_JOIN) {
        /* On a group's bus, names that writerd could not remove fall to their owners. */
        if (bus->shared && geteuid() != bus->owner)
            list_leftovers(&list, bus);
        return;
    }
    int fd = lock_sweep(bus);
    if (fd < 0)
        return;
    if (start_sweep(&list, bus, fd))
        evict_listed(
            &list, fd,
            (struct tbus_leftover_cap){bytes_to_keep(bus, cgroup, list.total.bytes), UINT64_MAX});
    close(fd);
}
