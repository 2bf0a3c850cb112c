/* The inverse of pack.h, for a body that nobody vouches for. */
#ifndef LIBSEGMENT_UNPACK_H
#define LIBSEGMENT_UNPACK_H

#include "libsegment/pack.h"

enum {
    /* An event is read first and checked afterwards, so this much must follow the body. */
    UNPACK_PADDING = (TBUS_MAX_WORDS + 4) * VARINT_MAX
};

struct unpack_slot {
    struct unpack_slot *next;
    struct pack_word *words;
    const void *user; /* the caller's; NULL at first */
    const uint8_t *blob;
    uint32_t blob_size;
    uint32_t word_count;
    uint32_t shape;
};

/* What changes with every event. A hot loop keeps a copy of it in registers. */
struct unpack_state {
    const uint8_t *at;
    struct unpack_slot *last;
    uint64_t ticks;
};

struct unpacker {
    struct unpack_state state;
    const uint8_t *end;
    int32_t cpu; /* -1 if unknown */
    uint32_t slot_count, slot_limit;
    struct unpack_slot *slots;                /* the first stands before the first event */
    struct pack_word *free_words, *words_end; /* the body follows the words */
};

/* The memory, aligned for a pointer, that unpacker_start() needs. */
size_t unpacker_size(const struct batch *batch);

/* Returns where in `memory` the caller must put the body, uncompressed. */
uint8_t *unpacker_start(struct unpacker *unpacker, const struct batch *batch, void *memory);

/* The rare parts of unpacker_next(). Each returns where it stopped, or NULL. */
const uint8_t *unpacker_prefixes(struct unpacker *unpacker, const uint8_t *at);
const uint8_t *unpacker_blob(const struct unpacker *unpacker, struct unpack_slot *slot,
                             const uint8_t *at);

static inline bool pack_code_is_prefix(uint64_t code)
{
    return !(code & 1) && code >> 1 < PACK_EVENT;
}

/*
 * Reads the next event, which the batch must have, and copies its words to `words`. Returns its
 * slot, or NULL if the body is malformed.
 */
static inline __attribute__((always_inline)) struct unpack_slot *
unpacker_next(struct unpacker *unpacker, struct unpack_state *state, uint64_t *words)
{
    const uint8_t *at = state->at;
    uint64_t code = varint_get_small(&at);
    if (__builtin_expect(pack_code_is_prefix(code), 0)) {
        if (!(at = unpacker_prefixes(unpacker, state->at)))
            return NULL;
        code = varint_get(&at);
    }

    struct unpack_slot *slot = state->last->next;
    uint64_t gap = code >> 1;
    if (!(code & 1)) {
        uint64_t choice = (code >> 1) - PACK_EVENT;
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
    if (slot->shape & TBUS_SHAPE_BLOB && !(at = unpacker_blob(unpacker, slot, at)))
        return NULL;

    struct pack_word *known = slot->words;
    for (size_t i = 0, count = slot->word_count; i < count; i++)
        words[i] = known[i].value += known[i].stride;
    *state = (struct unpack_state){at, slot, state->ticks + gap};
    return slot;
}

#endif
