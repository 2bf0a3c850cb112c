#include "libsegment/unpack.h"

/* Names a slot that no batch has. */
#define MALFORMED (UINT64_MAX - 1)

size_t unpacker_size(const struct batch *batch)
{
    return (batch->slot_count + 1) * sizeof(struct unpack_slot) +
           batch->word_count * sizeof(uint64_t[2]) + batch->body_size + UNPACK_PADDING;
}

uint8_t *unpacker_start(struct unpacker *unpacker, const struct batch *batch, void *memory)
{
    struct unpack_slot *slots = memory;
    uint64_t *words = (uint64_t *)&slots[batch->slot_count + 1];
    uint64_t *words_end = words + 2 * batch->word_count;
    uint8_t *body = (uint8_t *)words_end;
    slots[0] = (struct unpack_slot){0};
    memset(body + batch->body_size, 0, UNPACK_PADDING);
    *unpacker = (struct unpacker){.at = body,
                                  .end = body + batch->body_size,
                                  .last = slots,
                                  .ticks = batch->first_ticks,
                                  .cpu = -1,
                                  .slot_limit = batch->slot_count,
                                  .slots = slots,
                                  .free_words = words,
                                  .words_end = words_end};
    return body;
}

static bool add_slot(struct unpacker *unpacker, uint64_t shape)
{
    uint32_t count = tbus_shape_words((uint32_t)shape);
    bool keyed = shape & TBUS_SHAPE_KEYED;
    if (shape > UINT32_MAX || count > TBUS_MAX_WORDS || (keyed && count == 0) ||
        unpacker->slot_count == unpacker->slot_limit ||
        2 * count > (size_t)(unpacker->words_end - unpacker->free_words))
        return false;

    struct unpack_slot *slot = &unpacker->slots[++unpacker->slot_count];
    *slot = (struct unpack_slot){.next = slot,
                                 .words = unpacker->free_words,
                                 .blob = unpacker->at,
                                 .word_count = count,
                                 .shape = (uint32_t)shape};
    memset(slot->words, 0, count * sizeof(uint64_t[2]));
    unpacker->free_words += 2 * count;
    if (keyed)
        slot->words[0] = varint_get(&unpacker->at);
    return true;
}

uint64_t unpacker_prefixes(struct unpacker *unpacker, uint64_t code)
{
    for (; !(code & 1) && code >> 1 < PACK_EVENT; code = varint_get(&unpacker->at)) {
        uint64_t operand = varint_get(&unpacker->at);
        if (code >> 1 == PACK_CPU)
            unpacker->cpu = (uint16_t)operand - 1;
        else if (!add_slot(unpacker, operand))
            return MALFORMED;
        if (unpacker->at >= unpacker->end)
            return MALFORMED;
    }
    return code;
}

bool unpacker_blob(struct unpacker *unpacker, struct unpack_slot *slot)
{
    uint64_t code = varint_get(&unpacker->at);
    if (unpacker->at > unpacker->end)
        return false;
    if (code == 0)
        return true;
    if (code - 1 > (size_t)(unpacker->end - unpacker->at) || code - 1 > TBUS_MAX_BLOB)
        return false;
    slot->blob = unpacker->at;
    slot->blob_size = (uint32_t)(code - 1);
    unpacker->at += slot->blob_size;
    return true;
}
