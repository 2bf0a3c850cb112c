#include "libcontrol/thread_name.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

static bool read_last_name(const struct ring_cursor *cursor, char *name)
{
    uint32_t thread = cursor->sync.thread;
    const struct tbus_last_name *last = &cursor->map.ring->last_names[thread % TBUS_LAST_NAMES];
    /* Acquire: the partner is the release in tbus_note_last_name(). */
    if (atomic_load_explicit(&last->thread, memory_order_acquire) != thread)
        return false;
    memcpy(name, last->name, TBUS_KERNEL_NAME_SIZE - 1);
    return true;
}

static void read_current_name(const struct tbus_region *region, uint32_t tid, char *name)
{
    struct stat own = {0};
    if (stat("/proc/self/ns/pid", &own) != 0 || own.st_ino != region->pid_namespace)
        return;
    char path[64], line[TBUS_KERNEL_NAME_SIZE];
    snprintf(path, sizeof path, "/proc/%u/task/%u/comm", region->pid, tid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    ssize_t size = read(fd, line, sizeof line);
    if (size > 0) {
        line[size - 1] = '\0';
        memcpy(name, line, (size_t)size);
    }
    close(fd);
}

void thread_name_update(struct thread_name *known, const struct ring_cursor *cursor,
                        const struct tbus_region *region, bool alive, struct batch *batch)
{
    const struct tbus_sync *sync = &cursor->sync;
    if (!sync->kernel_name[0] || batch->thread != sync->thread)
        return;
    if (known->thread != sync->thread)
        *known = (struct thread_name){.thread = sync->thread, .interval = MILLISECOND};
    int64_t now = tbus_monotonic_ns();
    if (!read_last_name(cursor, known->kernel_name) && alive && now >= known->next_look) {
        read_current_name(region, sync->tid, known->kernel_name);
        /* Most threads name themselves at once, or never. */
        known->next_look = now + known->interval;
        known->interval = MIN(2 * known->interval, SECOND);
    }
    if (known->kernel_name[0] &&
        strncmp(known->kernel_name, sync->kernel_name, sizeof sync->kernel_name) != 0)
        memcpy(batch->thread_name, known->kernel_name, sizeof known->kernel_name);
}
