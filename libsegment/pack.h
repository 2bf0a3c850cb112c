/*
 * Packs one thread's events into the body of a batch.
 *
 * Each shape (and, if keyed, first word) gets a slot, which remembers its words, their strides and
 * the slot that came next last time. An event that follows both guesses costs only its tick delta.
 */
#ifndef LIBSEGMENT_PACK_H
#define LIBSEGMENT_PACK_H

#include "libsegment/format.h"
#include "libsegment/varint.h"

/*
 * The body is a run of varint codes. An odd code is a whole event: code >> 1 ticks later, in the
 * guessed slot, with the guessed words. Otherwise code >> 1 is one of these.
 */
enum pack_code {
    PACK_CPU = 0,      /* then cpu + 1, for the events that follow; 0 if unknown, as at the start */
    PACK_NEW_SLOT = 1, /* then the shape, and the key if it is keyed */
    /* From here, PACK_EVENT + 2 * slot + guessed; then the ticks, and the words unless guessed. */
    PACK_EVENT = 2,
};

enum {
    PACK_NO_CPU = 0xffff,
    PACK_TARGET_SIZE = 64 << 10,
    PACK_MAX_GAP_BITS = 32, /* a longer silence, or a step back, starts a new batch */
    PACK_BUCKETS = 2 * BATCH_MAX_SLOTS,
    PACK_BLOB_BITS = 9,
    PACK_NEAR_WORDS = 2, /* handled with no branch, whether the event has them or not */
};

struct pack_word {
    uint64_t value;
    uint64_t stride;
};

/* -1 for a word that events code; 0 for a key, which never changes, and for no word at all. */
static inline int8_t pack_word_mask(uint32_t shape, uint32_t word)
{
    return word < tbus_shape_words(shape) && (word > 0 || !(shape & TBUS_SHAPE_KEYED)) ? -1 : 0;
}

struct pack_slot {
    uint32_t shape;
    int16_t step;           /* what its events add to the depth of open spans */
    uint8_t load;           /* its number of words; with a blob, more than are near */
    struct pack_slot *next; /* at first, the slot itself */
    struct pack_word near[PACK_NEAR_WORDS];
    struct pack_word *far; /* the rest, each under its number */
    uint32_t blob;         /* where in the body its last one is spelt out; 0 if it has had none */
    uint16_t bucket;
    int8_t masks[PACK_NEAR_WORDS];
    uint32_t events; /* in the batch; right once it is finished */
};

/*
 * A blob's code is size << 1 | 1, before its bytes; or offset << 1, for the one spelt out at that
 * offset of the body; or 0, for the slot's last.
 */
struct pack_blob {
    uint64_t batch; /* in which it was spelt out */
    const uint8_t *bytes;
    uint32_t size;
    uint32_t offset;
};

/* What changes with every event. A hot loop keeps a copy of it in registers. */
struct pack_state {
    uint8_t *out;
    struct pack_slot *last;
    uint64_t ticks;
    uint32_t cpu;
    uint32_t count;
    int32_t depth; /* of open spans, from 0 at the start */
    int32_t lowest_depth;
};

struct packer {
    /* The owner may set these. Without them, a reader's window finds no span that began long ago.
     */
    enum tbus_kind (*kind_of)(void *context, uint32_t site);
    void *context;
    bool portable; /* for tests: use the code that every CPU runs */

    struct pack_state state;
    uint64_t batch; /* counts them */
    uint64_t first_ticks;
    uint32_t slot_count;
    uint32_t word_count;
    struct pack_slot start; /* stands before the first event, and matches none */
    struct pack_slot slots[BATCH_MAX_SLOTS];
    struct pack_word words[BATCH_MAX_WORDS];
    uint16_t buckets[PACK_BUCKETS]; /* slot + 1 */
    struct pack_blob blobs[1 << PACK_BLOB_BITS];
    uint8_t body[BATCH_MAX_BODY];
};

struct pack_event {
    uint64_t ticks;
    uint32_t shape; /* with at most TBUS_MAX_WORDS words */
    uint32_t cpu;
    /* Each is read once, so they may lie in memory that others write. */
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

/* How many records the event with this tag takes, or 0 if it is no event or exceeds `room`. */
static inline uint32_t pack_event_records(uint64_t tag, uint64_t room)
{
    uint32_t shape = (uint32_t)tag, words = tbus_shape_words(shape);
    uint32_t blob_size = (uint32_t)(tag >> 48);
    uint32_t records = ((2 + words) * 8 + blob_size + PACK_RECORD_SIZE - 1) / PACK_RECORD_SIZE;
    bool sane = (shape & TBUS_SHAPE_SITE_MASK) >= PACK_FIRST_SITE && words <= TBUS_MAX_WORDS &&
                blob_size <= (shape & TBUS_SHAPE_BLOB ? TBUS_MAX_BLOB : 0) &&
                (words > 0 || !(shape & TBUS_SHAPE_KEYED));
    return sane && records <= room ? records : 0;
}

/* The CPU of the latest event, or PACK_NO_CPU. */
static inline uint32_t packer_last_cpu(const struct packer *packer)
{
    return packer->state.cpu;
}

/* Fills in the batch's `to`, its ticks and its sizes, from its `from` and what was added. */
void packer_finish(const struct packer *packer, struct batch *batch);

static inline uint64_t pack_read(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_RELAXED);
}

static inline bool packer_is_full(const struct packer *packer, const struct pack_state *state)
{
    return state->out >= packer->body + PACK_TARGET_SIZE;
}

static inline void packer_count(struct pack_state *state, struct pack_slot *slot, uint64_t ticks)
{
    state->last = slot;
    state->ticks = ticks;
    state->count++;
    slot->events++;
    state->depth += slot->step;
    state->lowest_depth = state->depth < state->lowest_depth ? state->depth : state->lowest_depth;
}

/*
 * The cheap case of packer_add(), for a packer that is not full. Returns false, having changed
 * nothing, unless both guesses hold and the event has near words alone. A caller may leave more of
 * its own in the upper half of `shape`, which then fails the guess.
 */
static inline bool packer_add_guessed(struct pack_state *state, uint64_t ticks, uint64_t shape,
                                      const uint64_t *words)
{
    struct pack_slot *slot = state->last->next;
    uint64_t gap = ticks - state->ticks;
    if (slot->shape != shape || gap >> PACK_MAX_GAP_BITS)
        return false;

    struct pack_word *known = slot->near;
    if (slot->load > 0) {
        uint64_t first = pack_read(&words[0]);
        if (first - known[0].value != known[0].stride)
            return false;
        if (slot->load > 1) {
            uint64_t second = pack_read(&words[1]);
            if (slot->load > PACK_NEAR_WORDS || second - known[1].value != known[1].stride)
                return false;
            known[1].value = second;
        }
        known[0].value = first;
    }
    state->out = varint_put_small(state->out, gap << 1 | 1);
    packer_count(state, slot, ticks);
    return true;
}

/* The rare parts of packer_add_near(). Each returns where it stopped writing; the first may fail.
 */
uint8_t *packer_new_slot(struct packer *packer, uint8_t *out, uint32_t bucket, uint32_t shape,
                         uint64_t key);
uint8_t *packer_put_blob(struct packer *packer, uint8_t *out, struct pack_slot *slot,
                         const void *blob, uint32_t size);

static inline struct pack_slot *packer_find_slot(struct packer *packer, uint8_t **out,
                                                 uint32_t shape, uint64_t key)
{
    uint32_t bucket = (uint32_t)(((key << 20) + shape) * 0x9e3779b97f4a7c15U >> 40) % PACK_BUCKETS;
    for (; packer->buckets[bucket]; bucket = (bucket + 1) % PACK_BUCKETS) {
        struct pack_slot *slot = &packer->slots[packer->buckets[bucket] - 1];
        if (slot->shape == shape && (!(shape & TBUS_SHAPE_KEYED) || slot->near[0].value == key))
            return slot;
    }
    *out = packer_new_slot(packer, *out, bucket, shape, key);
    return *out ? &packer->slots[packer->slot_count - 1] : NULL;
}

/* Moves a word on, and returns something other than 0 if its stride has changed. */
static inline uint64_t pack_word_advance(struct pack_word *word, uint64_t stride)
{
    uint64_t surprise = stride ^ word->stride;
    *word = (struct pack_word){word->value + stride, stride};
    return surprise;
}

enum pack_result {
    PACK_REFUSED,
    PACK_SPELT,
    PACK_GUESSED,
};

/* packer_add(), for a hot loop that has read the near words. */
static inline __attribute__((always_inline)) enum pack_result
packer_add_near(struct packer *packer, const struct pack_event *event,
                const uint64_t near[PACK_NEAR_WORDS])
{
    struct pack_state *state = &packer->state;
    uint64_t gap = event->ticks - state->ticks;
    if (gap >> PACK_MAX_GAP_BITS || packer_is_full(packer, state))
        return PACK_REFUSED;

    uint8_t *out = state->out;
    uint32_t shape = event->shape, count = tbus_shape_words(shape);
    struct pack_slot *slot =
        packer_find_slot(packer, &out, shape, shape & TBUS_SHAPE_KEYED ? near[0] : 0);
    if (!slot)
        return PACK_REFUSED;
    if (event->cpu != state->cpu) {
        state->cpu = event->cpu;
        out = varint_put(out, PACK_CPU << 1);
        out = varint_put(out, (uint16_t)(event->cpu + 1));
    }

    bool follows = slot == state->last->next;
    uint64_t masks[] = {(uint64_t)slot->masks[0], (uint64_t)slot->masks[1]};
    uint64_t strides[] = {(near[0] - slot->near[0].value) & masks[0],
                          (near[1] - slot->near[1].value) & masks[1]};
    uint64_t surprise = pack_word_advance(&slot->near[0], strides[0]) |
                        pack_word_advance(&slot->near[1], strides[1]);
    struct pack_word *far = slot->far;
    for (uint32_t i = PACK_NEAR_WORDS; i < count; i++)
        surprise |= pack_word_advance(&far[i], pack_read(&event->words[i]) - far[i].value);
    state->last->next = slot;
    packer_count(state, slot, event->ticks);

    bool guessed = !(surprise | !follows);
    if (guessed) {
        out = varint_put(out, gap << 1 | 1);
    } else {
        uint64_t spelt = -(uint64_t)(surprise != 0);
        out = varint_put_small(out, (PACK_EVENT + 2 * (uint64_t)(slot - packer->slots) + !surprise)
                                        << 1);
        out = varint_put(out, gap);
        out = varint_put_if(out, zigzag(strides[0]), spelt & masks[0]);
        if (masks[1])
            out = varint_put_if(out, zigzag(strides[1]), spelt);
        for (uint32_t i = PACK_NEAR_WORDS; i < (count & spelt); i++)
            out = varint_put(out, zigzag(far[i].stride));
    }
    if (shape & TBUS_SHAPE_BLOB)
        out = packer_put_blob(packer, out, slot, event->blob, event->blob_size);
    state->out = out;
    return guessed ? PACK_GUESSED : PACK_SPELT;
}

#endif
