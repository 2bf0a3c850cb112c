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
    uint64_t *words;  /* of the latest event, and then their strides */
    const void *user; /* the caller's; NULL at first */
    const uint8_t *blob;
    uint32_t blob_size;
    uint32_t word_count;
    uint32_t shape;
};

struct unpacker {
    const uint8_t *at, *end;
    struct unpack_slot *last; /* holds the latest event, with `ticks` and `cpu` */
    uint64_t ticks;
    int32_t cpu; /* -1 if unknown */
    uint32_t slot_count, slot_limit;
    struct unpack_slot *slots; /* the first stands before the first event */
    uint64_t *free_words, *words_end;
};

/* The memory, aligned for a pointer, that unpacker_start() needs. */
size_t unpacker_size(const struct batch *batch);

/* Returns where in `memory` the caller must put the body, uncompressed. */
uint8_t *unpacker_start(struct unpacker *unpacker, const struct batch *batch, void *memory);

/* The rare part of unpacker_next(): codes that stand before an event. Returns the event's code. */
uint64_t unpacker_prefixes(struct unpacker *unpacker, uint64_t code);

bool unpacker_blob(struct unpacker *unpacker, struct unpack_slot *slot);

/* The next event, which the batch must have. NULL if the body is malformed. */
static inline __attribute__((always_inline)) struct unpack_slot *
unpacker_next(struct unpacker *unpacker)
{
    const uint8_t *at = unpacker->at;
    uint64_t code = varint_get(&at);
    if (__builtin_expect(!(code & 1) && code >> 1 < PACK_EVENT, 0)) {
        unpacker->at = at;
        code = unpacker_prefixes(unpacker, code);
        at = unpacker->at;
    }

    struct unpack_slot *slot = unpacker->last->next;
    uint64_t gap = code >> 1;
    if (!(code & 1)) {
        uint64_t choice = (code >> 1) - PACK_EVENT;
        if (choice / 2 >= unpacker->slot_count)
            return NULL;
        slot = unpacker->last->next = &unpacker->slots[1 + choice / 2];
        gap = varint_get(&at);
        if (choice % 2 == 0)
            for (uint32_t i = !!(slot->shape & TBUS_SHAPE_KEYED); i < slot->word_count; i++)
                slot->words[slot->word_count + i] = unzigzag(varint_get(&at));
    }
    if (__builtin_expect(!slot || at > unpacker->end, 0))
        return NULL;

    uint64_t *words = slot->words;
    for (size_t i = 0, count = slot->word_count; i < count; i++)
        words[i] += words[count + i];
    unpacker->at = at;
    unpacker->last = slot;
    unpacker->ticks += gap;
    return slot->shape & TBUS_SHAPE_BLOB && !unpacker_blob(unpacker, slot) ? NULL : slot;
}

#endif
