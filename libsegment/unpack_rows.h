/*
 * Reads the bodies of version 1, which are packed by row and which nobody vouches for.
 *
 * Each shape (and, if keyed, first word) has a slot, which remembers its words, their strides and
 * the slot that came next last time. An event that follows both guesses is only its tick delta.
 */
#ifndef LIBSEGMENT_UNPACK_ROWS_H
#define LIBSEGMENT_UNPACK_ROWS_H

#include "libsegment/codec.h"
#include "libsegment/varint.h"

/*
 * The body is a run of varint codes. An odd code is a whole event: code >> 1 ticks later, in the
 * guessed slot, with the guessed words. Otherwise code >> 1 is one of these.
 */
enum row_code {
    ROW_CPU = 0,      /* then cpu + 1, for the events that follow; 0 if unknown, as at the start */
    ROW_NEW_SLOT = 1, /* then the shape, and the key if it is keyed */
    /* From here, ROW_EVENT + 2 * slot + guessed; then the ticks, and the words unless guessed. */
    ROW_EVENT = 2,
};

struct row_word {
    uint64_t value;
    uint64_t stride;
};

struct row_slot {
    struct row_slot *next;
    struct row_word *words;
    const void *user; /* the caller's; NULL at first */
    const uint8_t *blob;
    uint32_t blob_size;
    uint32_t word_count;
    uint32_t shape;
    bool wanted; /* the caller's */
};

/* What changes with every event. A hot loop keeps a copy of it in registers. */
struct row_state {
    const uint8_t *at;
    struct row_slot *last;
    uint64_t ticks;
};

struct row_unpacker {
    struct row_state state;
    const uint8_t *end;
    int32_t cpu; /* -1 if unknown */
    uint32_t slot_count, slot_limit;
    struct row_slot *slots;                  /* the first stands before the first event */
    struct row_word *free_words, *words_end; /* the body follows the words */
};

/* The memory, aligned for a pointer, that row_unpacker_start() needs. */
size_t row_unpacker_size(const struct batch *batch);

/* Returns where in `memory` the caller must put the body, uncompressed. */
uint8_t *row_unpacker_start(struct row_unpacker *unpacker, const struct batch *batch, void *memory);

/* The rare parts of row_unpacker_next(). Each returns where it stopped, or NULL. */
const uint8_t *row_unpacker_prefixes(struct row_unpacker *unpacker, const uint8_t *at);
const uint8_t *row_unpacker_blob(const struct row_unpacker *unpacker, struct row_slot *slot,
                                 const uint8_t *at);

static inline bool row_code_is_prefix(uint64_t code)
{
    return !(code & 1) && code >> 1 < ROW_EVENT;
}

/*
 * Reads the next event, which the batch must have, and copies its words to `words`. Returns its
 * slot, or NULL if the body is malformed.
 */
static inline __attribute__((always_inline)) struct row_slot *
row_unpacker_next(struct row_unpacker *unpacker, struct row_state *state, uint64_t *words)
{
    const uint8_t *at = state->at;
    uint64_t code = varint_get_small(&at);
    if (__builtin_expect(row_code_is_prefix(code), 0)) {
        if (!(at = row_unpacker_prefixes(unpacker, state->at)))
            return NULL;
        code = varint_get(&at);
    }

    struct row_slot *slot = state->last->next;
    uint64_t gap = code >> 1;
    if (!(code & 1)) {
        uint64_t choice = (code >> 1) - ROW_EVENT;
        if (choice / 2 >= unpacker->slot_count)
            return NULL;
        slot = state->last->next = &unpacker->slots[1 + choice / 2];
        gap = varint_get(&at);
        if (choice % 2 == 0)
            for (uint32_t i = !!(slot->shape & TBUS_SHAPE_KEYED); i < slot->word_count; i++)
                slot->words[i].stride = unzigzag(varint_get(&at));
    }
    if (__builtin_expect(!slot || at > unpacker->end, 0))
        return NULL;
    if (slot->shape & TBUS_SHAPE_BLOB && !(at = row_unpacker_blob(unpacker, slot, at)))
        return NULL;

    struct row_word *known = slot->words;
    for (size_t i = 0, count = slot->word_count; i < count; i++)
        words[i] = known[i].value += known[i].stride;
    *state = (struct row_state){at, slot, state->ticks + gap};
    return slot;
}

#endif
