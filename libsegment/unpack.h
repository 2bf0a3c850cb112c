/*
 * The inverse of pack.h, for a body that nobody vouches for. It decodes a group at a time, in two
 * steps. Between them the caller says which slots it wants, and the others' columns are passed
 * over.
 */
#ifndef LIBSEGMENT_UNPACK_H
#define LIBSEGMENT_UNPACK_H

#include "libsegment/column.h"

struct unpack_slot {
    const void *user; /* the caller's; NULL at first */
    /* The words of its next event, and then its blob's number. Add `row_words` after each event. */
    uint64_t *row;
    uint64_t key;
    struct unpack_slot *successor; /* the guess at the slot that comes after it */
    uint32_t shape;
    uint16_t in_group; /* its events; for an unwanted slot at last, how many were dropped */
    uint16_t number;
    uint8_t row_words;
    bool wanted;     /* the caller's, */
    uint8_t nesting; /* and so is this */
};

struct unpack_blob {
    const uint8_t *bytes;
    uint32_t size;
};

/* An event of the group. */
struct unpack_event {
    uint64_t ticks;
    uint16_t slot;
    uint16_t cpu; /* + 1, and 0 if unknown */
} __attribute__((packed, aligned(4)));

struct unpacker {
    struct decoder in;
    uint64_t ticks;
    uint64_t left; /* events in the groups to come */
    uint32_t event_count;
    uint32_t dropped; /* from the group */
    uint32_t slot_count, slot_limit;
    uint32_t word_limit;
    uint16_t cpu;
    bool at_start; /* the group is the first */
    struct unpack_slot *slots;
    struct unpack_event *events;
    uint64_t *rows;
    ARRAY(struct unpack_blob) blobs;
};

/* The memory, aligned for a pointer, that unpacker_start() needs. */
size_t unpacker_size(const struct batch *batch);

/* Returns where in `memory` the caller must put the body, uncompressed. */
uint8_t *unpacker_start(struct unpacker *unpacker, const struct batch *batch, void *memory);

/* Reads the next group, which the batch must have, as far as its slots and its events' ticks. */
bool unpacker_read_events(struct unpacker *unpacker);

/*
 * Reads the words of the wanted slots, and drops the events of the others, except for the batch's
 * first and last. With `check_all` it decodes the others' words too, to see that they are sound.
 */
bool unpacker_read_words(struct unpacker *unpacker, bool check_all);

void unpacker_free(struct unpacker *unpacker);

/* The blob of the event at the slot's `row`. */
static inline struct unpack_blob unpacker_blob(const struct unpacker *unpacker,
                                               const struct unpack_slot *slot)
{
    if (!(slot->shape & TBUS_SHAPE_BLOB))
        return (struct unpack_blob){unpacker->in.end, 0};
    return unpacker->blobs.items[slot->row[slot->row_words - 1]];
}

#endif
