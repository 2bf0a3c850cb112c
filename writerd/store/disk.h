/* A queue of writes that finish in order: through io_uring, or at once through pwrite(). */
#ifndef WRITERD_STORE_DISK_H
#define WRITERD_STORE_DISK_H

#include <liburing.h>

#include "common/buffer.h"
#include "writerd/settings.h"

enum {
    DISK_DEPTH = 8
};

struct disk_write {
    struct buffer data;
    int fd;
    uint64_t offset;
    size_t written;
    int error; /* 0 or -errno */
    bool done;
};

struct disk {
    bool uses_uring;
    struct io_uring uring;
    struct disk_write writes[DISK_DEPTH];
    uint64_t submitted, retired;
};

/* With IO_URING, exits with a message if the kernel refuses it; with IO_AUTO, falls back. */
void disk_open(struct disk *disk, enum io_choice choice);
void disk_close(struct disk *disk);

static inline size_t disk_pending(const struct disk *disk)
{
    return disk->submitted - disk->retired;
}

/* Takes the bytes out of `data`, leaving it empty. Fewer than DISK_DEPTH writes must be pending. */
void disk_submit(struct disk *disk, int fd, uint64_t offset, struct buffer *data);

/* Retires the oldest write if it finishes within that time; it is valid until the next submit. */
const struct disk_write *disk_retire(struct disk *disk, int64_t nanoseconds);

/* Returns 0 or -errno. */
int write_fully(int fd, const uint8_t *data, size_t size, uint64_t offset);

#endif
