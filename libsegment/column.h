/*
 * A column is up to GROUP_MAX_EVENTS integers, stored in as few bits each as most of them need.
 *
 * Values are a level of low bits, of one width for all. Those that do not fit are exceptions: their
 * positions follow, and then their remaining bits as a further level. A column of event words first
 * says whether its values are the words themselves, their distances from a base, or the surprises
 * in their steps. docs/format.md specifies the bytes.
 */
#ifndef LIBSEGMENT_COLUMN_H
#define LIBSEGMENT_COLUMN_H

#include "libsegment/codec.h"

enum column_mode {
    MODE_PLAIN = 0,
    MODE_BASE = 1,  /* then the base; each value is zigzag(word - base) */
    MODE_STEPS = 2, /* then the first word and a stride; zigzag(word - word before - stride) */
};

enum {
    LEVEL_WIDTH_MASK = 0x7f, /* of a level's first byte: at most LEVEL_MAX_PACKED, or 64 */
    LEVEL_HAS_EXCEPTIONS = 0x80,
    LEVEL_MAX_PACKED = 56, /* so that one unaligned load gets any value */
    MAX_LEVELS = 3,
    SHORT_COLUMN = 4,  /* one with fewer words is plain numbers */
    COLUMN_SLACK = 16, /* values are packed this many at a time */
};

/*
 * These read `count` values from bytes that nobody vouches for, and that have UNPACK_PADDING more
 * after `in->end`. With NULL for `values` they only pass over them. False if they are malformed.
 */
bool column_get_values(struct decoder *in, uint64_t *values, size_t count);
bool column_get_words(struct decoder *in, uint64_t *words, size_t count);

#endif
