#include "shm/leftovers.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "shm/survey.h"

enum {
    OLDEST_KEPT_IN_MIND = 16,
    BELIEVABLE_BITS = 48,
};

struct leftover {
    uint64_t id;
    uint64_t bytes;
    int64_t born;
};

struct census {
    const struct tbus_bus *bus;
    uint64_t bytes;
    size_t count;
    struct leftover oldest[OLDEST_KEPT_IN_MIND + 1];
};

/* Returns a descriptor through which a dead region is locked, or -1. */
static int seize(const struct tbus_bus *bus, uint64_t id, struct stat *file)
{
    int fd = shm_open(tbus_region_name(bus, id).text, O_RDWR, 0);
    if (fd >= 0 && (fstat(fd, file) != 0 || !tbus_bus_admits(bus, file) ||
                    !tbus_lock(fd, TBUS_LOCK_OWNER, F_WRLCK))) {
        close(fd);
        return -1;
    }
    return fd;
}

static void count_leftover(void *context, uint64_t id)
{
    struct census *census = context;
    struct stat file;
    int fd = seize(census->bus, id, &file);
    if (fd < 0)
        return;
    uint64_t magic = 0;
    bool empty = pread(fd, &magic, sizeof magic, 0) >= 0 && magic <= TBUS_REGION_DISCARDED;
    /* Stillborn, or emptied by a writerd that was not allowed to remove the name. */
    if (empty && file.st_uid == geteuid())
        tbus_region_discard(census->bus, id, fd);
    close(fd);
    if (magic != TBUS_REGION_MAGIC)
        return;

    struct leftover leftover = {id, (uint64_t)file.st_blocks * 512,
                                file.st_mtim.tv_sec * SECOND + file.st_mtim.tv_nsec};
    census->bytes += leftover.bytes;
    size_t place = census->count;
    for (; place > 0 && census->oldest[place - 1].born > leftover.born; place--)
        census->oldest[place] = census->oldest[place - 1];
    census->oldest[place] = leftover;
    census->count += census->count < OLDEST_KEPT_IN_MIND;
}

/* A wrecked region's counts must not wreck the bus's. What cannot be true counts as one event. */
static uint64_t believable(uint64_t count)
{
    return count >> BELIEVABLE_BITS ? 1 : count;
}

/* How much follows the offset before a hole. To read one would raise SIGBUS in a full /dev/shm. */
static uint64_t backed_size(int fd, uint64_t offset)
{
    off_t end = lseek(fd, (off_t)offset, SEEK_HOLE);
    return end < 0 ? 0 : (uint64_t)end - offset;
}

static uint64_t unreported_events(struct tbus_region *region, int fd, uint64_t size)
{
    uint64_t events =
        believable(atomic_load(&region->ringless.lost) - atomic_load(&region->ringless.stored));
    uint64_t offset = TBUS_TABLE_OFFSET + region->table_size, capacity;
    for (uint32_t left = atomic_load(&region->ring_count); left > 0; left--) {
        uint64_t backed = backed_size(fd, offset);
        const struct tbus_ring *ring =
            backed < sizeof *ring ? NULL : tbus_next_ring(region, size, &offset, &capacity);
        if (!ring)
            break;
        /* A flight recorder frees the records that a dead process never used. */
        uint64_t head = atomic_load(&ring->head), used = head < capacity ? head : capacity;
        if (backed < sizeof *ring + used * sizeof *ring->records)
            return events + 1;
        events +=
            believable(tbus_ring_written(ring, capacity) - atomic_load(&ring->stored_written)) +
            believable(atomic_load(&ring->dropped) - atomic_load(&ring->stored_dropped));
    }
    return events;
}

/* The count and the region's id are stored together, so that death here counts nothing twice. */
static bool count_eviction(const struct tbus_bus *bus, int control_fd, uint64_t id, int fd,
                           uint64_t size)
{
    if (bus->control->evicted.region == id)
        return true;
    void *region =
        size < TBUS_TABLE_OFFSET ? MAP_FAILED : mmap(NULL, size, PROT_NONE, MAP_SHARED, fd, 0);
    if (region == MAP_FAILED)
        return false;
    /* Unlocked before it is readable, or mlockall() would allocate every hole. */
    munlock(region, size);
    bool counted = mprotect(region, size, PROT_READ) == 0;
    if (counted) {
        struct tbus_eviction eviction = {id, bus->control->evicted.events +
                                                 unreported_events(region, fd, size)};
        counted = pwrite(control_fd, &eviction, sizeof eviction,
                         offsetof(struct tbus_control, evicted)) == sizeof eviction;
    }
    munmap(region, size);
    return counted;
}

static bool evict(const struct tbus_bus *bus, int control_fd, uint64_t id)
{
    struct stat file;
    int fd = seize(bus, id, &file);
    if (fd < 0)
        return false;
    bool counted = count_eviction(bus, control_fd, id, fd, (uint64_t)file.st_size);
    if (counted)
        tbus_region_discard(bus, id, fd);
    close(fd);
    return counted;
}

/* The cap, or 0 if all of /dev/shm holds less than that. */
static uint64_t pressing_cap(const struct tbus_bus *bus)
{
    struct statvfs folder;
    if (statvfs(TBUS_SHM_FOLDER, &folder) != 0 || tbus_file_size_limit() < sizeof *bus->control)
        return 0;
    uint64_t cap = folder.f_blocks / 4 * folder.f_frsize;
    return (folder.f_blocks - folder.f_bfree) * folder.f_frsize > cap ? cap : 0;
}

void tbus_evict_leftovers(const struct tbus_bus *bus, int control_fd,
                          void (*gone)(void *context, uint64_t id), void *context)
{
    uint64_t cap = pressing_cap(bus);
    evict(bus, control_fd, bus->control->evicted.region);
    while (cap) {
        struct census census = {.bus = bus};
        tbus_bus_each_region(bus, count_leftover, &census);
        for (size_t i = 0; i < OLDEST_KEPT_IN_MIND; i++) {
            if (census.bytes <= cap || !evict(bus, control_fd, census.oldest[i].id))
                return;
            census.bytes -= census.oldest[i].bytes;
            if (gone)
                gone(context, census.oldest[i].id);
        }
    }
}

void tbus_sweep_leftovers(const struct tbus_bus *bus)
{
    if (tbus_lease_is_held(&bus->control->writerd) || !pressing_cap(bus)) {
        /* On a group's bus, names that writerd could not remove fall to their owners. */
        if (bus->shared && geteuid() != bus->owner)
            tbus_bus_each_region(bus, count_leftover, &(struct census){.bus = bus});
        return;
    }
    int fd = shm_open(tbus_control_name(bus).text, O_RDWR, 0);
    if (fd < 0)
        return;
    uint64_t id = 0;
    if (pread(fd, &id, sizeof id, offsetof(struct tbus_control, id)) == sizeof id &&
        id == atomic_load(&bus->control->id) && tbus_lock(fd, TBUS_LOCK_SWEEP, F_WRLCK) &&
        !tbus_is_locked(fd, TBUS_LOCK_OWNER))
        tbus_evict_leftovers(bus, fd, NULL, NULL);
    close(fd);
}
