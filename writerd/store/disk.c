#include "writerd/store/disk.h"

#include <errno.h>
#include <sched.h>
#include <unistd.h>

#include "common/message.h"
#include "common/ticks.h"

/* The kernel's workers do not inherit a thread's CPUs, and would run on the application's. */
static void confine_workers(struct io_uring *uring)
{
    cpu_set_t cpus;
    int error = sched_getaffinity(0, sizeof cpus, &cpus) == 0
                    ? io_uring_register_iowq_aff(uring, sizeof cpus, &cpus)
                    : 0;
    if (error < 0)
        say("cannot keep io_uring's workers on writerd's CPUs: %s; use --io pwrite",
            strerror(-error));
}

void disk_open(struct disk *disk, enum io_choice choice)
{
    *disk = (struct disk){0};
    if (choice == IO_PWRITE)
        return;
    int error = io_uring_queue_init(DISK_DEPTH, &disk->uring, 0);
    /* A filter may let the ring be made and still refuse to enter it. */
    if (!error && (error = io_uring_get_events(&disk->uring)) < 0)
        io_uring_queue_exit(&disk->uring);
    disk->uses_uring = error >= 0;
    if (disk->uses_uring)
        confine_workers(&disk->uring);
    if (error < 0 && choice == IO_URING)
        die(STATUS_FAILURE, "io_uring is refused here (%s); use --io auto or --io pwrite",
            strerror(-error));
    if (error < 0)
        say("io_uring is refused here (%s); writing with pwrite instead", strerror(-error));
}

void disk_close(struct disk *disk)
{
    if (disk->uses_uring)
        io_uring_queue_exit(&disk->uring);
    for (size_t i = 0; i < DISK_DEPTH; i++)
        buffer_free(&disk->writes[i].data);
}

int write_fully(int fd, const uint8_t *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(fd, data + done, size - done, (off_t)(offset + done));
        if (written == 0 || (written < 0 && errno != EINTR))
            return written ? -errno : -EIO;
        done += written > 0 ? (size_t)written : 0;
    }
    return 0;
}

/* If the kernel is short of memory the entry stays queued, and disk_retire() submits it again. */
static void queue_rest(struct disk *disk, struct disk_write *write)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&disk->uring);
    io_uring_prep_write(entry, write->fd, write->data.data + write->written,
                        (unsigned)(write->data.size - write->written),
                        write->offset + write->written);
    io_uring_sqe_set_data(entry, write);
    io_uring_submit(&disk->uring);
}

void disk_submit(struct disk *disk, int fd, uint64_t offset, struct buffer *data)
{
    struct disk_write *write = &disk->writes[disk->submitted++ % DISK_DEPTH];
    struct buffer spare = {write->data.data, 0, write->data.capacity};
    *write = (struct disk_write){*data, fd, offset};
    *data = spare;
    if (disk->uses_uring) {
        queue_rest(disk, write);
    } else {
        write->error = write_fully(fd, write->data.data, write->data.size, offset);
        write->done = true;
    }
}

static void complete(struct disk *disk, struct io_uring_cqe *completion)
{
    struct disk_write *write = io_uring_cqe_get_data(completion);
    int result = completion->res;
    io_uring_cqe_seen(&disk->uring, completion);
    if (result > 0)
        write->written += (size_t)result;
    else if (result != -EINTR && result != -EAGAIN)
        write->error = result ? result : -EIO;
    write->done = write->error || write->written == write->data.size;
    if (!write->done)
        queue_rest(disk, write);
}

const struct disk_write *disk_retire(struct disk *disk, int64_t nanoseconds)
{
    if (disk_pending(disk) == 0)
        return NULL;
    const struct disk_write *oldest = &disk->writes[disk->retired % DISK_DEPTH];
    while (!oldest->done) {
        if (io_uring_sq_ready(&disk->uring) > 0)
            io_uring_submit(&disk->uring);
        struct io_uring_cqe *completion;
        struct __kernel_timespec timeout = {nanoseconds / SECOND, nanoseconds % SECOND};
        if ((nanoseconds > 0 ? io_uring_wait_cqe_timeout(&disk->uring, &completion, &timeout)
                             : io_uring_peek_cqe(&disk->uring, &completion)) != 0)
            return NULL;
        complete(disk, completion);
    }
    disk->retired++;
    return oldest;
}
