#include "shm/memory.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define UNLIMITED (UINT64_C(1) << 50)
#define CGROUP_ROOT "/sys/fs/cgroup"

enum {
    CGROUP_DIVISOR = 3, /* a program's own needs may grow, so a limit counts for less */
    REFILL_STEP = 256 << 10,
    DEMAND_FACTOR = 4,
    LARGEST_HEADROOM = 16 << 20,
};

/* The share of what other users leave, and a ceiling, for each purpose. */
static const struct share {
    uint8_t percent;
    uint8_t mebibytes; /* 0 for no ceiling */
} shares[] = {
    [TBUS_FOR_IDLE] = {12, 24},  [TBUS_FOR_OPENING] = {12, 64}, [TBUS_FOR_LEFTOVER] = {25, 0},
    [TBUS_FOR_GROWTH] = {33, 0}, [TBUS_FOR_JOINING] = {40, 0},
};

static uint64_t share_of(uint64_t bytes, enum tbus_purpose purpose)
{
    uint64_t share = bytes / 100 * shares[purpose].percent;
    uint64_t ceiling = (uint64_t)shares[purpose].mebibytes << 20;
    return ceiling ? MIN(share, ceiling) : share;
}

/* Gives an empty text on failure. No stdio: a forked child may get here in a signal handler. */
static void read_text(const char *path, char *text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? 0 : read(fd, text, size - 1);
    text[got > 0 ? got : 0] = '\0';
    if (fd >= 0)
        close(fd);
}

static void consider_limit(struct tbus_cgroup *cgroup, char *path, char *end, const char *file)
{
    char text[32];
    stpcpy(end, file);
    read_text(path, text, sizeof text);
    uint64_t limit = strtoull(text, NULL, 10); /* 0 for "max" */
    if (limit == 0 || limit >= (cgroup->limit ? cgroup->limit : UNLIMITED))
        return;
    cgroup->limit = limit;
    stpcpy(end, "/memory.stat");
    stpcpy(cgroup->stat_path, path);
}

void tbus_cgroup_find(struct tbus_cgroup *cgroup)
{
    char text[2048] = "\n", path[sizeof cgroup->stat_path];
    cgroup->limit = 0;
    read_text("/proc/self/cgroup", text + 1, sizeof text - 1);
    const char *version_1 = strstr(text, ":memory:");
    const char *line = version_1 ? version_1 : strstr(text, "\n0::");
    const char *own = line ? strchr(line, '/') : NULL;
    if (!own)
        return;
    char *root = stpcpy(path, version_1 ? CGROUP_ROOT "/memory" : CGROUP_ROOT);
    size_t room = (size_t)(path + sizeof path - root) - sizeof "/memory.limit_in_bytes";
    /* A container may see its own cgroup at the root, and so none of the folders below. */
    char *end = mempcpy(root, own, MIN(strcspn(own, "\n"), room));
    for (; end; end = memrchr(root, '/', (size_t)(end - root))) {
        consider_limit(cgroup, path, end, version_1 ? "/memory.limit_in_bytes" : "/memory.max");
        if (!version_1)
            consider_limit(cgroup, path, end, "/memory.high");
    }
}

/* The number after the first of two names, for cgroups of version 1 and 2, that the text has. */
static uint64_t statistic(const char *text, const char *version_1, const char *version_2)
{
    const char *line = strstr(text, version_1);
    line = line ? line : strstr(text, version_2);
    return line ? strtoull(strchr(line, ' '), NULL, 10) : 0;
}

/* A supply of memory. The bus's own part of it is unknown, but at most `shared`. */
struct supply {
    uint64_t free;
    uint64_t shared;
    uint64_t ceiling;
};

static struct supply shm_supply(void)
{
    struct statvfs folder;
    if (statvfs(TBUS_SHM_FOLDER, &folder) != 0 || folder.f_blocks == 0)
        return (struct supply){UNLIMITED, UNLIMITED, UNLIMITED};
    return (struct supply){folder.f_bavail * folder.f_frsize,
                           (folder.f_blocks - folder.f_bfree) * folder.f_frsize,
                           folder.f_blocks * folder.f_frsize};
}

/* The page cache counts as free, because the kernel takes it back before it kills. */
static struct supply cgroup_supply(const struct tbus_cgroup *cgroup)
{
    char text[2048] = "\n";
    read_text(cgroup->stat_path, text + 1, sizeof text - 1);
    uint64_t shared = statistic(text, "\ntotal_shmem ", "\nshmem ");
    uint64_t used = shared + statistic(text, "\ntotal_rss ", "\nanon ");
    return (struct supply){cgroup->limit - MIN(used, cgroup->limit), shared,
                           cgroup->limit / CGROUP_DIVISOR};
}

static int64_t room_in(struct supply supply, enum tbus_purpose purpose, uint64_t bus_bytes)
{
    uint64_t held = MIN(bus_bytes, supply.shared);
    return (int64_t)(share_of(MIN(supply.free + held, supply.ceiling), purpose) - held);
}

struct size_sum {
    const struct tbus_bus *bus;
    uint64_t bytes, enough;
};

static void add_size(void *context, uint64_t id)
{
    struct size_sum *sum = context;
    char path[sizeof TBUS_SHM_FOLDER + sizeof(struct tbus_shm_name)];
    struct stat file;
    if (sum->bytes >= sum->enough)
        return;
    stpcpy(stpcpy(path, TBUS_SHM_FOLDER), tbus_region_name(sum->bus, id).text);
    if (lstat(path, &file) == 0 && tbus_bus_admits(sum->bus, &file))
        sum->bytes += (uint64_t)file.st_blocks * 512;
}

int64_t tbus_memory_room(const struct tbus_bus *bus, const struct tbus_cgroup *cgroup,
                         enum tbus_purpose purpose, uint64_t wanted)
{
    struct supply shm = shm_supply(), charged = cgroup->limit ? cgroup_supply(cgroup) : shm;
    /* Usually there is room even if all shared memory is the bus's, and nothing need be listed. */
    if (MIN(room_in(shm, purpose, UNLIMITED), room_in(charged, purpose, UNLIMITED)) >=
        (int64_t)wanted)
        return (int64_t)wanted;
    struct size_sum sum = {bus, .enough = share_of(UNLIMITED, purpose)};
    tbus_bus_each_region(bus, add_size, &sum);
    int64_t room = MIN(room_in(shm, purpose, sum.bytes), room_in(charged, purpose, sum.bytes));
    return MIN(room, (int64_t)wanted);
}

uint64_t tbus_memory_cap(const struct tbus_cgroup *cgroup, enum tbus_purpose purpose)
{
    uint64_t size = shm_supply().ceiling;
    return share_of(cgroup->limit ? MIN(size, cgroup->limit / CGROUP_DIVISOR) : size, purpose);
}

bool tbus_populate(void *mapping, uint64_t from, uint64_t to)
{
    from -= from % (uint64_t)getpagesize();
    return madvise((uint8_t *)mapping + from, to - from, MADV_POPULATE_WRITE) == 0;
}

uint64_t tbus_heap_spare(const struct tbus_region *region)
{
    uint64_t used = atomic_load(&region->heap.used), backed = atomic_load(&region->heap.backed);
    return backed > used ? backed - used : 0;
}

bool tbus_heap_refill(const struct tbus_heap_map *heap, enum tbus_purpose purpose, uint64_t spare)
{
    struct tbus_heap *shared = &heap->region->heap;
    uint64_t goal = MIN(roundup(atomic_load(&shared->used) + spare, TBUS_HEAP_UNIT), heap->end);
    uint64_t backed = MAX(atomic_load(&shared->backed), heap->start);
    if (backed < goal && goal - backed > spare + TBUS_HEAP_UNIT)
        return false; /* more is in use than is backed, so the header is wrecked */
    while (backed < goal) {
        uint64_t step = MIN(goal - backed, REFILL_STEP), to = backed + step;
        if (tbus_memory_room(heap->bus, heap->cgroup, purpose, step) < (int64_t)step ||
            !tbus_populate(heap->region, backed, to))
            return false;
        /* Back first, announce second. The partner is the load in tbus_heap_take(). */
        if (atomic_compare_exchange_strong(&shared->backed, &backed, to))
            backed = to;
        else if (backed <= to - step)
            return false;
    }
    return true;
}

uint64_t tbus_heap_demand(const struct tbus_region *region)
{
    uint64_t grown = MIN(atomic_load(&region->heap.grown), LARGEST_HEADROOM);
    uint64_t demand = MIN(DEMAND_FACTOR * grown, LARGEST_HEADROOM);
    return atomic_load(&region->heap.starved) ? MAX(demand, TBUS_DEFAULT_RING_SIZE) : demand;
}
