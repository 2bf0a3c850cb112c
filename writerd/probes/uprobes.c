/*
 * uprobe_events is one list for the whole machine. Each writerd names its events after a random
 * number, and locks the byte of that number in the file while it lives. Events whose byte is not
 * locked are therefore left over, whatever namespace their writerd was in.
 */
#include "writerd/probes/uprobes.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shm/shm.h"
#include "writerd/kernel/tracefs.h"

#define GROUP "tracebus_"
#define EVENT_FORMAT GROUP "%" PRIx64 "/p%" PRIu32

static struct flock lock_of(uint64_t owner)
{
    return (struct flock){.l_type = F_WRLCK, .l_start = (off_t)owner, .l_len = 1};
}

/* Takes over the line. */
static int write_line(const struct uprobes *uprobes, char *line)
{
    int error = write(uprobes->definitions, line, strlen(line)) < 0 ? -errno : 0;
    free(line);
    return error;
}

/* Our own lock does not count against us, so this deletes our events too. */
static void delete_unowned(const struct uprobes *uprobes)
{
    int fd = openat(uprobes->tracefs, "uprobe_events", O_RDONLY | O_CLOEXEC);
    FILE *lines = fd < 0 ? NULL : fdopen(fd, "r");
    if (!lines)
        return;
    ARRAY(char *) deletions = {0};
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, lines) > 0;) {
        if (strncmp(line + 1, ":" GROUP, strlen(":" GROUP)) != 0)
            continue;
        const char *event = line + 2;
        struct flock lock = lock_of(strtoull(event + strlen(GROUP), NULL, 16));
        if (fcntl(uprobes->definitions, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK)
            *array_push(&deletions) = xasprintf("-:%.*s\n", (int)strcspn(event, " "), event);
    }
    free(line);
    fclose(lines);
    for (size_t i = 0; i < deletions.count; i++)
        write_line(uprobes, deletions.items[i]);
    free(deletions.items);
}

int uprobes_open(struct uprobes *uprobes)
{
    *uprobes = (struct uprobes){.tracefs = tracefs_open(), .owner = tbus_random_id() >> 2};
    if (uprobes->tracefs < 0)
        return uprobes->tracefs;
    /* Never O_TRUNC, which would delete everyone's probes. */
    uprobes->definitions =
        openat(uprobes->tracefs, "uprobe_events", O_WRONLY | O_APPEND | O_CLOEXEC);
    struct flock lock = lock_of(uprobes->owner);
    if (uprobes->definitions < 0 || fcntl(uprobes->definitions, F_OFD_SETLK, &lock) != 0)
        return -errno;
    delete_unowned(uprobes);
    return 0;
}

int uprobes_define(struct uprobes *uprobes, uint32_t number, const struct probe_point *point,
                   const char *arguments)
{
    char semaphore[32] = "";
    if (point->usdt && point->usdt->semaphore)
        snprintf(semaphore, sizeof semaphore, "(%#" PRIx64 ")",
                 elf_file_offset(point->file, point->usdt->semaphore));
    /* By its descriptor, since the file may be deleted, in a container, or have a space in its
     * path. */
    return write_line(uprobes, xasprintf("p:" EVENT_FORMAT " /proc/self/fd/%d:%#" PRIx64 "%s %s\n",
                                         uprobes->owner, number, point->file->fd,
                                         elf_file_offset(point->file, point->address), semaphore,
                                         arguments));
}

int uprobes_describe(const struct uprobes *uprobes, uint32_t number, struct uprobe_event *event)
{
    char *name = xasprintf(EVENT_FORMAT, uprobes->owner, number);
    int id = tracefs_event_id(uprobes->tracefs, name);
    int offset = id < 0 ? id : tracefs_field_offset(uprobes->tracefs, name, "base");
    free(name);
    *event = (struct uprobe_event){.id = id, .offset = (size_t)offset};
    return offset < 0 ? offset : 0;
}

int uprobes_hold(const struct uprobe_event *event, pid_t pid)
{
    struct perf_event_attr idle = {.type = PERF_TYPE_TRACEPOINT,
                                   .size = sizeof idle,
                                   .config = (uint64_t)event->id,
                                   .disabled = 1};
    int fd = (int)syscall(SYS_perf_event_open, &idle, pid, -1, -1, PERF_FLAG_FD_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

void uprobes_close(struct uprobes *uprobes)
{
    delete_unowned(uprobes);
    close(uprobes->definitions);
    close(uprobes->tracefs);
}
