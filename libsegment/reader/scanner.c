#include "libsegment/reader/scanner.h"

#include <errno.h>
#include <unistd.h>

enum {
    READ_AHEAD = 128 << 10,
    SECTOR = 512,
    /* False frames can claim a megabyte every few bytes. These keep the search linear. */
    MAX_WASTED = 8 * BLOCK_MAX_SIZE,
    ALLOWANCE_PER_BYTE = 8,
};

size_t read_at(int fd, void *data, size_t size, uint64_t offset)
{
    size_t done = 0;
    while (done < size) {
        errno = 0;
        ssize_t got = pread(fd, (char *)data + done, size - done, (off_t)(offset + done));
        if (got <= 0 && errno != EINTR)
            break;
        done += got > 0 ? (size_t)got : 0;
    }
    return done;
}

static void refill(struct scanner *scanner, size_t size)
{
    struct buffer *window = scanner->window;
    uint64_t skipped = scanner->at - scanner->window_offset, left = scanner->end - scanner->at;
    size_t kept = skipped < scanner->window_size ? scanner->window_size - skipped : 0;
    size_t wanted = 2 * size + READ_AHEAD < left ? 2 * size + READ_AHEAD : left;
    window->size = 0;
    uint8_t *data = buffer_room(window, wanted);
    memmove(data, data + (kept ? skipped : 0), kept);

    size_t got = read_at(scanner->fd, data + kept, wanted - kept, scanner->at + kept);
    if (got < wanted - kept && errno == 0) {
        scanner->end = scanner->at + kept + got;
    } else if (got < wanted - kept) {
        scanner->error = errno;
        size_t unreadable = wanted - kept - got < 8 * SECTOR ? wanted - kept - got : 8 * SECTOR;
        memset(data + kept + got, 0, unreadable);
        got += unreadable;
    }
    scanner->window_offset = scanner->at;
    scanner->window_size = kept + got;
}

/* The `size` bytes at `at`, or NULL if the end comes first. */
static const uint8_t *peek(struct scanner *scanner, size_t size)
{
    while (scanner->at <= scanner->end && size <= scanner->end - scanner->at) {
        uint64_t skipped = scanner->at - scanner->window_offset;
        if (skipped <= scanner->window_size && size <= scanner->window_size - skipped)
            return scanner->window->data + skipped;
        refill(scanner, size);
    }
    return NULL;
}

static size_t claimed_size(struct scanner *scanner)
{
    const uint8_t *frame = peek(scanner, sizeof(struct block_frame));
    return frame ? block_claimed_size(frame) : 0;
}

bool scanner_take(struct scanner *scanner, struct block *block)
{
    size_t size = claimed_size(scanner);
    const uint8_t *data = size ? peek(scanner, size) : NULL;
    if (!data)
        return false;
    if (!block_check(data, size, block)) {
        scanner->wasted += size;
        return false;
    }
    scanner->block_offset = scanner->at;
    scanner->at += size;
    return true;
}

static bool is_unwritten(struct scanner *scanner)
{
    static const uint8_t zeros[SECTOR];
    const uint8_t *data = scanner->at % SECTOR == 0 ? peek(scanner, SECTOR) : NULL;
    return data && memcmp(data, zeros, SECTOR) == 0;
}

/* Moves to the next byte that may start a frame, or to the next sector. */
static void skip_ahead(struct scanner *scanner)
{
    uint64_t start = scanner->at++;
    size_t size = (SECTOR - scanner->at % SECTOR) % SECTOR;
    size = size < scanner->end - scanner->at ? size : scanner->end - scanner->at;
    const uint8_t *data = size ? peek(scanner, size) : NULL;
    const uint8_t *found = data ? memchr(data, BLOCK_MAGIC & 0xff, size) : NULL;
    scanner->at += found ? (size_t)(found - data) : size;

    uint64_t allowance = (scanner->at - start) * ALLOWANCE_PER_BYTE;
    scanner->wasted -= allowance < scanner->wasted ? allowance : scanner->wasted;
}

static bool search(struct scanner *scanner, struct block *block)
{
    while (scanner->at < scanner->end && !(scanner->growing && is_unwritten(scanner))) {
        if (scanner->wasted < MAX_WASTED && scanner_take(scanner, block))
            return true;
        scanner->gap_blocks += scanner->at == scanner->gap_offset || claimed_size(scanner);
        if (scanner->at < scanner->end)
            skip_ahead(scanner);
    }
    return false;
}

bool scanner_next(struct scanner *scanner, struct block *block)
{
    scanner->gap_offset = scanner->at;
    scanner->gap_blocks = 0;
    if (!search(scanner, block))
        return false;
    if (!scanner->growing || scanner->gap_blocks == 0)
        return true;

    /* The gap may be a write that landed while it was being read. */
    scanner->at = scanner->gap_offset;
    scanner->gap_blocks = 0;
    scanner->window_size = 0;
    return search(scanner, block);
}
