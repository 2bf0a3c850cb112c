/*
 * Packs one thread's events into the body of a batch, by column.
 *
 * Each shape (and, if keyed, first word) gets a slot. Events are taken in groups that fit the CPU's
 * cache. A first pass, in pack.c, notes each event's slot and the ticks since the one before, and
 * adds its place to its slot's list. A second, in pack_group.c, writes the first two as columns,
 * and then one column for each word of each slot. So neither pass branches on the events' values.
 */
#ifndef LIBSEGMENT_PACK_H
#define LIBSEGMENT_PACK_H

#include "libsegment/column.h"

enum {
    PACK_NO_CPU = 0xffff,
    PACK_TARGET_SIZE = 64 << 10, /* no group is added to a larger body */
    PACK_BUCKET_BITS = 12,
    PACK_BLOB_BITS = 10,
    PACK_STAGE_TARGET = 64 << 10,
    PACK_LIST_ROOM = 64 << 10, /* places */
};

/* Where an event is among the group's records. */
union pack_place {
    struct {
        uint16_t word, blob; /* its size, until the second pass puts its number there */
    };
    uint32_t both;
};

struct pack_slot {
    uint64_t tag; /* its shape; all ones if no record may have that */
    uint64_t key;
    union pack_place *end, *limit, *list; /* of its events in the group */
    uint32_t number;
    int32_t step; /* what its events add to the depth of open spans */
    uint32_t shape;
    uint16_t largest_blob;
    uint16_t bucket;
    uint16_t load;            /* the bytes of an event's words beyond two */
    uint16_t trial_successor; /* to see whether guessing would pay */
    bool backdated;
};

/* A blob that the body holds. */
struct pack_blob {
    uint64_t stamp; /* the batch in which it was written << 16, plus its size */
    uint64_t samples[4];
    uint32_t offset; /* in the body */
    uint32_t number;
};

/* The events that are noted but not yet in the body. */
struct pack_group {
    uint32_t count;
    uint32_t first_new_slot;
    uint32_t cpu_change_count;
    uint32_t load; /* bytes of blobs, and of words beyond two for each event */
    uint64_t gaps[GROUP_MAX_EVENTS + COLUMN_SLACK];
    uint64_t order[GROUP_MAX_EVENTS + COLUMN_SLACK]; /* the events' slots */
    struct {
        uint16_t event, cpu;
    } cpu_changes[GROUP_MAX_EVENTS];
};

struct packer {
    /* The owner may set these. Without kinds, a window finds no span that began long before it. */
    enum tbus_kind (*kind_of)(void *context, uint32_t site);
    void *context;
    bool portable; /* for tests: use the code that every CPU runs */

    uint64_t batch; /* counts them */
    uint64_t first_ticks, ticks;
    uint64_t reach_ticks;
    uint32_t cpu;
    uint32_t count; /* of events in the body */
    uint32_t size;  /* of the body */
    uint32_t slot_count;
    uint32_t blob_count;
    uint32_t most_words; /* in one group */
    int32_t depth;       /* of open spans, from 0 at the start */
    int32_t opens;       /* how far that is above its lowest */
    uint32_t staged;     /* records */
    uint32_t list_room_used;
    bool has_keys; /* in any slot */

    struct pack_group group;
    struct pack_slot slots[BATCH_MAX_SLOTS];
    struct pack_slot no_slot;             /* in every empty bucket */
    uint16_t successors[BATCH_MAX_SLOTS]; /* as a reader will guess them */
    struct pack_slot *buckets[1 << PACK_BUCKET_BITS];
    struct pack_blob blobs[1 << PACK_BLOB_BITS];
    union pack_place list_room[PACK_LIST_ROOM];
    /* packer_add() lays its events out as records here. */
    uint64_t stage[(PACK_STAGE_TARGET + TBUS_MAX_BLOB) / 8 + 2 * TBUS_MAX_WORDS];
    uint8_t body[BATCH_MAX_BODY];
};

struct pack_event {
    uint64_t ticks;
    uint32_t shape; /* with at most TBUS_MAX_WORDS words */
    uint32_t cpu;
    const uint64_t *words;
    const void *blob;
    uint32_t blob_size;  /* at most TBUS_MAX_BLOB */
    enum tbus_kind kind; /* of its site; if 0, `kind_of` is asked */
};

/* Starts a body whose first event has these ticks. The packer must be zeroed or used before. */
void packer_start(struct packer *packer, uint64_t first_ticks);

/* Adds an event, or returns false if it must go into a new batch. */
bool packer_add(struct packer *packer, const struct pack_event *event);

enum {
    PACK_RECORD_SIZE = 32,
    PACK_FIRST_SITE = 4, /* a record with a lower site id is no event */
};

/*
 * Adds events from an array of `count` records, which others may be writing to. An event is its
 * ticks, a tag (shape | cpu << 32 | blob size << 48), its words and its blob, padded to whole
 * records. It stops at what is no event or must go into a new batch, and returns how many records
 * it took.
 */
size_t packer_add_records(struct packer *packer, const void *records, size_t count);

static inline size_t pack_records_for(size_t words, size_t blob_size)
{
    return ((2 + words) * sizeof(uint64_t) + blob_size + PACK_RECORD_SIZE - 1) / PACK_RECORD_SIZE;
}

/* How many records the event with this tag takes, or 0 if it is no event or exceeds `room`. */
static inline uint32_t pack_event_records(uint64_t tag, uint64_t room)
{
    uint32_t shape = (uint32_t)tag, words = tbus_shape_words(shape);
    uint32_t blob_size = (uint32_t)(tag >> 48);
    uint32_t records = (uint32_t)pack_records_for(words, blob_size);
    bool sane = (shape & TBUS_SHAPE_SITE_MASK) >= PACK_FIRST_SITE && words <= TBUS_MAX_WORDS &&
                blob_size <= (shape & TBUS_SHAPE_BLOB ? TBUS_MAX_BLOB : 0) &&
                (words > 0 || !(shape & TBUS_SHAPE_KEYED));
    return sane && records <= room ? records : 0;
}

/* The CPU of the latest event, or PACK_NO_CPU. */
static inline uint32_t packer_last_cpu(const struct packer *packer)
{
    return packer->cpu;
}

/* Fills in the batch's `to`, its ticks and its sizes, from its `from` and what was added. */
void packer_finish(struct packer *packer, struct batch *batch);

/* Reads, once, a word that another process may be writing. gcc makes slower code of an atomic. */
static inline uint64_t pack_read(const uint64_t *word)
{
    return *(const volatile uint64_t *)word;
}

/* For pack.c: writes the group, whose events are in `records`, and empties it. */
void pack_group_write(struct packer *packer, const uint64_t *records);

#endif
