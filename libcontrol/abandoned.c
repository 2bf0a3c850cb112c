#include "libcontrol/abandoned.h"

#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/compare.h"
#include "shm/leftovers.h"
#include "shm/recorder.h"

#define PATH_PREFIX TBUS_SHM_FOLDER "/tracebus."

enum {
    MOST_BUSES = 64,
    MOST_BYTES = 256 << 20,
};

struct abandoned_bus {
    struct tbus_bus bus;
    int fd;            /* holds locks that keep everyone else from joining */
    int64_t joined_at; /* by its latest process, on the wall clock */
    uint64_t bytes;
};

/* Returns false unless it is this user's, and no process and no writerd is on it. */
static bool lock_abandoned(struct abandoned_bus *found, const char *path)
{
    const char *name = path + strlen(PATH_PREFIX);
    char *bus = xasprintf("%.*s", (int)(strrchr(name, '.') - name), name);
    *found = (struct abandoned_bus){0};
    found->fd = tbus_bus_name(&found->bus, bus) == 0 ? tbus_bus_attach(&found->bus, 0) : -1;
    free(bus);
    if (found->fd < 0)
        return false;
    if (found->bus.owner == geteuid() && tbus_lock(found->fd, TBUS_LOCK_MAPPED, F_WRLCK))
        return true;
    tbus_bus_detach(&found->bus);
    close(found->fd);
    return false;
}

static void measure_region(void *context, uint64_t id)
{
    struct abandoned_bus *found = context;
    struct stat file;
    int fd = shm_open(tbus_region_name(&found->bus, id).text, O_RDWR, 0);
    if (fd < 0)
        return;
    if (tbus_lock(fd, TBUS_LOCK_OWNER, F_WRLCK))
        tbus_trim_leftover(fd);
    if (fstat(fd, &file) == 0)
        found->bytes += (uint64_t)file.st_blocks * 512;
    struct tbus_region header;
    if (pread(fd, &header, sizeof header, 0) == sizeof header)
        found->joined_at = MAX(found->joined_at, header.opened.at[COLUMN_REAL]);
    close(fd);
}

static uint64_t remove_bus(struct abandoned_bus *found)
{
    const struct tbus_control *control = found->bus.control;
    tbus_evict_leftovers(&found->bus, found->fd, (struct tbus_leftover_cap){0});
    tbus_bus_remove_regions(&found->bus);
    shm_unlink(tbus_control_name(&found->bus).text);
    return control->evicted.events - atomic_load(&control->evicted_stored);
}

static int newest_first(const void *a, const void *b)
{
    const struct abandoned_bus *left = a, *right = b;
    return COMPARE(right->joined_at, left->joined_at);
}

uint64_t abandoned_buses_trim(void)
{
    glob_t paths = {0};
    glob(PATH_PREFIX TBUS_RECORDER_PREFIX "*.control", GLOB_NOSORT, NULL, &paths);
    struct abandoned_bus *buses = xcalloc(paths.gl_pathc + 1, sizeof *buses);
    size_t count = 0;
    for (size_t i = 0; i < paths.gl_pathc; i++)
        count += lock_abandoned(&buses[count], paths.gl_pathv[i]);
    globfree(&paths);
    for (size_t i = 0; i < count; i++)
        tbus_bus_each_region(&buses[i].bus, measure_region, &buses[i]);
    qsort(buses, count, sizeof *buses, newest_first);

    struct tbus_cgroup cgroup;
    tbus_cgroup_find(&cgroup);
    uint64_t share = tbus_memory_cap(&cgroup, TBUS_FOR_LEFTOVER) / 2, bytes = 0, events = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += buses[i].bytes;
        if (buses[i].bytes == 0 || i >= MOST_BUSES || bytes > MIN(share, MOST_BYTES))
            events += remove_bus(&buses[i]);
        tbus_bus_detach(&buses[i].bus);
        close(buses[i].fd);
    }
    free(buses);
    return events;
}
