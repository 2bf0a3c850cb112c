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
};

struct pack_word {
    uint64_t value;
    uint64_t stride;
};

struct pack_slot {
    uint32_t shape;
    uint32_t bucket;
    struct pack_word *words; /* if keyed, the first is the key and never changes */
    struct pack_slot *next;  /* at first, the slot itself */
    uint32_t blob;           /* where in the body its last one is spelt out; 0 if it has had none */
    int32_t step;            /* what its events add to the depth of open spans */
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
    const uint64_t *words; /* each is read once, so they may lie in memory that others write */
    const void *blob;
    uint32_t blob_size; /* at most TBUS_MAX_BLOB */
};

/* Starts a body whose first event has these ticks. The packer must be zeroed or used before. */
void packer_start(struct packer *packer, uint64_t first_ticks);

/* Adds an event, or returns false if it must go into a new batch. */
bool packer_add(struct packer *packer, const struct pack_event *event);

/* Fills in the batch's `to`, its ticks and its sizes, from its `from` and what was added. */
void packer_finish(const struct packer *packer, struct batch *batch);

static inline bool packer_is_full(const struct packer *packer, const struct pack_state *state)
{
    return state->out >= packer->body + PACK_TARGET_SIZE;
}

static inline void packer_count(struct pack_state *state, struct pack_slot *slot, uint64_t ticks)
{
    state->last = slot;
    state->ticks = ticks;
    state->count++;
    state->depth += slot->step;
    state->lowest_depth = state->depth < state->lowest_depth ? state->depth : state->lowest_depth;
}

/*
 * The cheap case of packer_add(), for an event with no blob and at most two words, given as
 * values. Returns false, having changed nothing, unless both guesses hold.
 */
static inline bool packer_add_guessed(struct pack_state *state, uint64_t ticks, uint32_t shape,
                                      const uint64_t words[2])
{
    struct pack_slot *slot = state->last->next;
    uint64_t gap = ticks - state->ticks;
    if (slot->shape != shape || gap >> PACK_MAX_GAP_BITS)
        return false;

    uint32_t count = tbus_shape_words(shape);
    struct pack_word *known = slot->words;
    if (count > 0 && words[0] - known[0].value != known[0].stride)
        return false;
    if (count > 1 && words[1] - known[1].value != known[1].stride)
        return false;
    if (count > 0)
        known[0].value = words[0];
    if (count > 1)
        known[1].value = words[1];

    if (gap < 64)
        *state->out++ = (uint8_t)(gap << 2 | 3);
    else
        state->out = varint_put(state->out, gap << 1 | 1);
    packer_count(state, slot, ticks);
    return true;
}

/* The rare parts of packer_add_to(). Each returns where it stopped writing; the first may fail. */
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
        if (slot->shape == shape && (!(shape & TBUS_SHAPE_KEYED) || slot->words[0].value == key))
            return slot;
    }
    *out = packer_new_slot(packer, *out, bucket, shape, key);
    return *out ? &packer->slots[packer->slot_count - 1] : NULL;
}

/* packer_add(), for a loop that holds the state itself. */
static inline __attribute__((always_inline)) bool
packer_add_to(struct packer *packer, struct pack_state *state, const struct pack_event *event)
{
    uint64_t gap = event->ticks - state->ticks;
    if (gap >> PACK_MAX_GAP_BITS || packer_is_full(packer, state))
        return false;

    uint8_t *out = state->out;
    uint32_t shape = event->shape;
    uint32_t keyed = (shape & TBUS_SHAPE_KEYED) != 0;
    uint64_t key = keyed ? __atomic_load_n(&event->words[0], __ATOMIC_RELAXED) : 0;
    struct pack_slot *slot = packer_find_slot(packer, &out, shape, key);
    if (!slot)
        return false;
    if (event->cpu != state->cpu) {
        state->cpu = event->cpu;
        out = varint_put(out, PACK_CPU << 1);
        out = varint_put(out, (uint16_t)(event->cpu + 1));
    }

    struct pack_word *known = slot->words;
    uint32_t count = tbus_shape_words(shape);
    uint64_t surprise = 0;
    for (uint32_t i = keyed; i < count; i++) {
        uint64_t value = __atomic_load_n(&event->words[i], __ATOMIC_RELAXED);
        uint64_t stride = value - known[i].value;
        surprise |= stride ^ known[i].stride;
        known[i] = (struct pack_word){value, stride};
    }

    if (!surprise && slot == state->last->next) {
        out = varint_put(out, gap << 1 | 1);
    } else {
        out = varint_put(out, (PACK_EVENT + 2 * (uint64_t)(slot - packer->slots) + !surprise) << 1);
        out = varint_put(out, gap);
        for (uint32_t i = keyed; surprise && i < count; i++)
            out = varint_put(out, zigzag(known[i].stride));
    }
    if (shape & TBUS_SHAPE_BLOB)
        out = packer_put_blob(packer, out, slot, event->blob, event->blob_size);

    state->last->next = slot;
    state->out = out;
    packer_count(state, slot, event->ticks);
    return true;
}

#endif
