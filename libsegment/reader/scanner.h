/* Reads the sound blocks of a part of a file, and finds its way past whatever lies between. */
#ifndef LIBSEGMENT_READER_SCANNER_H
#define LIBSEGMENT_READER_SCANNER_H

#include "libsegment/codec.h"

/* Set the first five members and zero the rest. */
struct scanner {
    int fd;
    struct buffer *window; /* scratch space, which holds the latest block */
    uint64_t at;           /* where the next block should start */
    uint64_t end;
    bool growing; /* the file is still being written: stop at a write that has not landed */

    uint64_t block_offset; /* of the latest block */
    uint64_t gap_offset;   /* where the search for it began */
    uint64_t gap_blocks;   /* how many damaged blocks that search seems to have passed */
    int error;             /* the last errno of a read; what cannot be read counts as damage */

    uint64_t window_offset;
    size_t window_size;
    uint64_t wasted; /* bytes hashed in vain, less an allowance for the bytes passed */
};

/* The next sound block. False at the end, where `gap_blocks` tells of a damaged tail. */
bool scanner_next(struct scanner *scanner, struct block *block);

/* The block at `at`, if it is sound. It does not search. */
bool scanner_take(struct scanner *scanner, struct block *block);

/* Like pread(), but short only at the end of the file or with `errno` set. */
size_t read_at(int fd, void *data, size_t size, uint64_t offset);

#endif
