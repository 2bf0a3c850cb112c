#include "writerd/store/recovery.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/message.h"
#include "libsegment/composer.h"
#include "writerd/store/disk.h"

enum {
    SECTOR_SIZE = 512
};

struct recovery {
    struct clocks *clocks;
    void (*stored)(void *context, const struct batch *batch);
    void *context;
    struct composer composer;
    bool has_events;
    bool has_footer;
};

static void replay_blocks(struct recovery *recovery, const uint8_t *data, size_t size)
{
    struct composer *composer = &recovery->composer;
    struct block block;
    while (block_check(data + composer->size, size - composer->size, &block)) {
        struct decoder payload = block.payload;
        struct batch batch;
        if (block.type == BLOCK_EVENTS && decode_batch(&payload, &batch)) {
            recovery->stored(recovery->context, &batch);
            recovery->has_events = true;
        }
        recovery->has_footer = block.type == BLOCK_FOOTER;
        composer_replay(composer, &block);
    }
    /* The gap until we started is then bridged alike in its segment and in ours. */
    if (composer->clock.samples.count > 0)
        clocks_adopt(recovery->clocks,
                     &composer->clock.samples.items[composer->clock.samples.count - 1]);
}

/*
 * A write that did not land leaves zeros up to the next one's first block: from its start, or from
 * the sector where it stopped. Its events are still in the rings. Anything else before a good block
 * is damage, which cutting would make worse.
 */
static bool tail_is_only_torn(const uint8_t *data, size_t from, size_t size)
{
    struct block block;
    for (size_t next = from + 1; next < size; next++) {
        if (!block_check(data + next, size - next, &block))
            continue;
        size_t zeros = next;
        while (zeros > from && data[zeros - 1] == 0)
            zeros--;
        return zeros == from || zeros <= (next - 1) / SECTOR_SIZE * SECTOR_SIZE;
    }
    return true;
}

static int append_trailer(struct composer *composer, int fd)
{
    uint64_t end = composer->size;
    composer->out.size = 0;
    composer_seal(composer);
    return ftruncate(fd, (off_t)end) == 0
               ? write_fully(fd, composer->out.data, composer->out.size, end)
               : -errno;
}

static int finish(struct recovery *recovery, const struct folder *folder, const char *path, int fd,
                  const uint8_t *data, size_t size)
{
    struct segment_header header;
    enum header_verdict verdict = header_check(data, size, &header);
    if (verdict == HEADER_NEWER) {
        say("%s is from a newer writerd, and stays open; upgrade to seal it", path);
        return 0;
    }
    if (verdict == HEADER_GOOD) {
        composer_start(&recovery->composer, &header.origin, header.required);
        recovery->composer.size = header.size;
        replay_blocks(recovery, data, size);
    }
    if (!tail_is_only_torn(
            data, verdict == HEADER_GOOD ? recovery->composer.size : sizeof header - 1, size))
        say("%s is damaged, and is sealed as it is; 'tracebus verify' says what it lost", path);
    else if (!recovery->has_events)
        return unlink(path) == 0 ? 0 : -errno;
    else if (!recovery->has_footer) {
        int error = append_trailer(&recovery->composer, fd);
        if (error)
            return error;
    }
    return folder_seal_segment(folder, fd, path);
}

static int recover_file(struct recovery recovery, const struct folder *folder, const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0)
        return -errno;
    /* A dead writerd's writes may still be landing. They hold its lock until they have. */
    while (flock(fd, LOCK_EX) != 0 && errno == EINTR)
        continue;
    off_t size = lseek(fd, 0, SEEK_END);
    void *data = size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, fd, 0) : NULL;
    int error = size < 0 || data == MAP_FAILED
                    ? -errno
                    : finish(&recovery, folder, path, fd, data, (size_t)size);
    if (data && data != MAP_FAILED)
        munmap(data, (size_t)size);
    composer_free(&recovery.composer);
    close(fd);
    return error;
}

int recover_folder(const struct folder *folder, struct clocks *clocks,
                   void (*stored)(void *context, const struct batch *batch), void *context)
{
    static int64_t last_said;
    int last_error = 0;
    struct segment_listing list = segment_listing_read(folder->path);
    for (size_t i = 0; i < list.files.count; i++) {
        const char *path = list.files.items[i].path;
        int error = list.files.items[i].open
                        ? recover_file((struct recovery){clocks, stored, context}, folder, path)
                        : 0;
        if (error) {
            say_rarely(&last_said, "cannot seal %s yet: %s; it can be read as it is", path,
                       strerror(-error));
            last_error = error;
        }
    }
    segment_listing_free(&list);
    return last_error;
}
