/* The output folder: its lock, and the names and permissions of the segments in it. */
#ifndef WRITERD_STORE_FOLDER_H
#define WRITERD_STORE_FOLDER_H

#include <semaphore.h>
#include <sys/types.h>

#include "common/alloc.h"
#include "libsegment/files.h"
#include "libsegment/format.h"

#define NO_GROUP ((gid_t)-1)

/* kill -9 returns before its target has let go of its locks, and a restart may follow at once. */
#define PREDECESSOR_GRACE (500 * MILLISECOND)

/* Pauses between two attempts at a lock. Returns false once the deadline has passed. */
bool waited_before(int64_t deadline);

struct folder {
    char *path; /* absolute */
    gid_t group;
    struct origin origin;
    int lock_fd;
    uint64_t next_number;
    sem_t *handover; /* with --on-rotate, segments are sealed as pending, and this is posted */
};

/* Makes and locks the folder, or exits with a message. */
void folder_open(struct folder *folder, const char *path, gid_t group);

/* Makes and locks it again if it has been removed. Returns 0 or -errno. */
int folder_restore(struct folder *folder);

void folder_close(struct folder *folder);

/* Returns a locked descriptor for a new open segment and its path, to free; or -errno. */
int folder_create_segment(struct folder *folder, char **path);

/* Syncs an open segment and its name. Returns 0 or -errno. */
int folder_sync_segment(const struct folder *folder, int fd);

/* Syncs an open segment, gives it its final name, and syncs that. Returns 0 or -errno. */
int folder_seal_segment(const struct folder *folder, int fd, const char *path);

#endif
