#include "writerd/store/segment_writer.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/message.h"
#include "common/number.h"

#define HASTY_WAIT (300 * MICROSECOND)

enum {
    LARGEST_WRITE = 1 << 20,
    LARGEST_TRAILER = 8 << 20, /* readers hold a segment's definitions in memory */
};

void segment_writer_start(struct segment_writer *output, const struct settings *settings,
                          struct folder *folder, struct clocks *clocks)
{
    *output = (struct segment_writer){
        settings, folder, clocks, sync_thread_start(folder, settings), PTHREAD_MUTEX_INITIALIZER,
        .fd = -1};
    disk_open(&output->disk, settings->io);
    space_start(&output->space, settings, folder->path);
}

static void forget_segment(struct segment_writer *output)
{
    composer_free(&output->composer);
    output->fd = -1;
    output->path = NULL;
}

/* Leaves the segment open on disk, exactly as a kill -9 would. */
static void fail(struct segment_writer *output, int error)
{
    static int64_t last_said;
    say_rarely(&last_said,
               "cannot write to %s: %s; events wait in the rings, or are counted as lost, until "
               "that is mended",
               output->folder->path, error == -ENOENT ? "it was removed" : strerror(-error));
    output->error = error;
    while (disk_pending(&output->disk) > 0)
        disk_retire(&output->disk, SECOND);
    output->unsent.list.count = 0;
    if (output->fd >= 0)
        close(output->fd);
    free(output->path);
    forget_segment(output);
}

/* Returns false if no write finished in time. */
static bool retire(struct segment_writer *output, int64_t nanoseconds)
{
    const struct disk_write *write = disk_retire(&output->disk, nanoseconds);
    if (!write)
        return false;
    /* Writing to a deleted file succeeds. */
    struct stat file;
    bool vanished = fstat(write->fd, &file) == 0 && file.st_nlink == 0;
    output->vanished |= vanished;
    if (write->error || vanished) {
        fail(output, vanished ? -ENOENT : write->error);
        return true;
    }
    output->bytes_written += write->data.size;
    output->unsynced = true;
    const struct receipts *receipts = &output->sent[write - output->disk.writes];
    for (size_t i = 0; i < receipts->list.count; i++) {
        const struct receipt *receipt = &receipts->list.items[i];
        receipt->redeem(receipt->owner, receipt->mark);
    }
    return true;
}

/* With every buffer in flight, bytes gather for the next write; `urgent` waits for a buffer. */
static void send_locked(struct segment_writer *output, bool urgent)
{
    while (retire(output, 0))
        continue;
    while (urgent && disk_pending(&output->disk) == DISK_DEPTH)
        retire(output, SECOND);
    struct buffer *data = &output->composer.out;
    if (data->size == 0 || disk_pending(&output->disk) == DISK_DEPTH)
        return;
    struct receipts *sent = &output->sent[output->disk.submitted % DISK_DEPTH], spare = *sent;
    *sent = output->unsent;
    output->unsent = spare;
    output->unsent.list.count = 0;
    disk_submit(&output->disk, output->fd, output->composer.size - data->size, data);
    retire(output, 0);
}

/* No write goes to the next segment before this one's are done, so a crash leaves no gap. */
void segment_writer_seal(struct segment_writer *output)
{
    if (output->fd < 0)
        return;
    composer_seal(&output->composer);
    send_locked(output, true);
    while (disk_pending(&output->disk) > 0)
        retire(output, SECOND);
    if (output->error)
        return;
    sync_thread_seal(output->sync_thread, output->fd, output->path);
    forget_segment(output);
}

static void start_segment(struct segment_writer *output)
{
    int error = folder_restore(output->folder);
    int fd = error ? error : folder_create_segment(output->folder, &output->path);
    if (fd < 0) {
        fail(output, fd);
        return;
    }
    output->fd = fd;
    output->serial++;
    output->has_batch = false;
    output->repeated_size = 0;
    output->opened_at = output->synced_at = tbus_monotonic_ns();
    composer_start(&output->composer, &output->folder->origin,
                   output->settings->compress == COMPRESS_ZSTD ? SEGMENT_FEATURE_ZSTD : 0);
}

/* Rotating cannot shed what every segment must repeat, so that never takes over half of a limit. */
static bool is_full(const struct segment_writer *output, size_t block_size)
{
    const struct composer *composer = &output->composer;
    return output->has_batch &&
           (composer_sealed_size(composer) + block_size >
                MAX(output->settings->segment_size, 2 * output->repeated_size) ||
            composer->trailer.size > MAX(LARGEST_TRAILER, output->repeated_size));
}

static void look_at_space(struct segment_writer *output)
{
    uint64_t unwritten =
        output->fd < 0 ? 0 : output->composer.out.size + output->composer.trailer.size;
    for (uint64_t i = output->disk.retired; i < output->disk.submitted; i++)
        unwritten += output->disk.writes[i % DISK_DEPTH].data.size;
    space_look(&output->space, output->folder->path, unwritten);
    if (output->space.level == SPACE_AMPLE || output->said_low)
        return;
    output->said_low = true;
    say("the disk of %s is down to the %s that writerd leaves free, so events are %s until there "
        "is room; delete segments, or use --keep-size or --keep-free",
        output->folder->path, size_text(output->space.reserve).text,
        output->counts_when_low ? "counted as lost" : "not stored");
}

static bool has_space(struct segment_writer *output, size_t block_size)
{
    output->space.allowance -= (int64_t)block_size;
    if (output->space.allowance < 0)
        look_at_space(output);
    return output->space.level <= (output->counts_when_low ? SPACE_LOW : SPACE_AMPLE);
}

bool segment_writer_is_short_of_space(struct segment_writer *output)
{
    pthread_mutex_lock(&output->lock);
    bool low = output->space.level == SPACE_LOW && output->counts_when_low;
    pthread_mutex_unlock(&output->lock);
    return low;
}

struct composer *segment_writer_begin(struct segment_writer *output, size_t block_size)
{
    pthread_mutex_lock(&output->lock);
    bool fits = output->error || has_space(output, block_size);
    if (output->fd >= 0 && (!fits || is_full(output, block_size)))
        segment_writer_seal(output);
    if (!fits && !output->error)
        fail(output, -ENOSPC);
    if (output->fd < 0 && !output->error)
        start_segment(output);
    if (!output->error)
        return &output->composer;
    pthread_mutex_unlock(&output->lock);
    return NULL;
}

void segment_writer_commit(struct segment_writer *output, const struct batch *batch,
                           const struct buffer *block, const struct receipt *receipt)
{
    if (block) {
        composer_add_batch(&output->composer, batch, block->data, block->size,
                           &output->clocks->history);
        output->clocks->latest_is_used = true;
        output->has_batch = true;
    }
    if (block && receipt)
        *array_push(&output->unsent.list) = *receipt;
    if (output->composer.out.size >= LARGEST_WRITE)
        send_locked(output, true);
    pthread_mutex_unlock(&output->lock);
}

void segment_writer_send(struct segment_writer *output)
{
    pthread_mutex_lock(&output->lock);
    send_locked(output, false);
    pthread_mutex_unlock(&output->lock);
}

void segment_writer_hasten(struct segment_writer *output)
{
    pthread_mutex_lock(&output->lock);
    send_locked(output, false);
    retire(output, HASTY_WAIT);
    pthread_mutex_unlock(&output->lock);
}

bool segment_writer_wait(struct segment_writer *output, int64_t nanoseconds)
{
    if (disk_pending(&output->disk) == 0)
        return true;
    int64_t deadline = tbus_monotonic_ns() + nanoseconds;
    while (retire(output, deadline - tbus_monotonic_ns()))
        send_locked(output, false);
    return disk_pending(&output->disk) == 0;
}

void segment_writer_tend(struct segment_writer *output, int64_t now)
{
    if (output->space.level != SPACE_AMPLE)
        look_at_space(output);
    else
        output->space.allowance = 0;
    bool was_low = output->low;
    output->low = output->space.level != SPACE_AMPLE;
    if (output->fd < 0)
        return;
    /* Only a sealed segment can be handed over or deleted, and so make room. */
    if (now - output->opened_at >= output->settings->segment_age || (output->low && !was_low)) {
        segment_writer_seal(output);
    } else if (output->unsynced && now - output->synced_at >= output->settings->sync_interval &&
               sync_thread_sync(output->sync_thread, output->fd)) {
        output->unsynced = false;
        output->synced_at = now;
    }
}

void segment_writer_resume(struct segment_writer *output)
{
    output->error = 0;
    output->vanished = false;
    output->space.allowance = 0;
}

bool segment_writer_close(struct segment_writer *output)
{
    disk_close(&output->disk);
    free(output->unsent.list.items);
    for (size_t i = 0; i < DISK_DEPTH; i++)
        free(output->sent[i].list.items);
    return sync_thread_stop(output->sync_thread);
}
