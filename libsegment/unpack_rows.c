#include "libsegment/unpack_rows.h"

size_t row_unpacker_size(const struct batch *batch)
{
    return (batch->slot_count + 1) * sizeof(struct row_slot) +
           batch->word_count * sizeof(struct row_word) + batch->body_size + UNPACK_PADDING;
}

uint8_t *row_unpacker_start(struct row_unpacker *unpacker, const struct batch *batch, void *memory)
{
    struct row_slot *slots = memory;
    struct row_word *words = (struct row_word *)&slots[batch->slot_count + 1];
    uint8_t *body = (uint8_t *)&words[batch->word_count];
    slots[0] = (struct row_slot){0};
    memset(body + batch->body_size, 0, UNPACK_PADDING);
    *unpacker = (struct row_unpacker){.state = {body, slots, batch->first_ticks},
                                      .end = body + batch->body_size,
                                      .cpu = -1,
                                      .slot_limit = batch->slot_count,
                                      .slots = slots,
                                      .free_words = words,
                                      .words_end = words + batch->word_count};
    return body;
}

static bool add_slot(struct row_unpacker *unpacker, uint64_t shape, const uint8_t **at)
{
    uint32_t count = tbus_shape_words((uint32_t)shape);
    bool keyed = shape & TBUS_SHAPE_KEYED;
    if (shape > UINT32_MAX || count > TBUS_MAX_WORDS || (keyed && count == 0) ||
        unpacker->slot_count == unpacker->slot_limit ||
        count > (size_t)(unpacker->words_end - unpacker->free_words))
        return false;

    struct row_slot *slot = &unpacker->slots[++unpacker->slot_count];
    *slot = (struct row_slot){.next = slot,
                              .words = unpacker->free_words,
                              .blob = *at,
                              .word_count = count,
                              .shape = (uint32_t)shape};
    memset(slot->words, 0, count * sizeof *slot->words);
    unpacker->free_words += count;
    if (keyed)
        slot->words[0].value = varint_get(at);
    return true;
}

const uint8_t *row_unpacker_prefixes(struct row_unpacker *unpacker, const uint8_t *at)
{
    while (at < unpacker->end) {
        const uint8_t *start = at;
        uint64_t code = varint_get(&at);
        if (!row_code_is_prefix(code))
            return start;
        uint64_t operand = varint_get(&at);
        if (code >> 1 == ROW_CPU)
            unpacker->cpu = (uint16_t)operand - 1;
        else if (!add_slot(unpacker, operand, &at))
            return NULL;
    }
    return NULL;
}

const uint8_t *row_unpacker_blob(const struct row_unpacker *unpacker, struct row_slot *slot,
                                 const uint8_t *at)
{
    const uint8_t *start = at;
    uint64_t code = varint_get_small(&at);
    if (at > unpacker->end)
        return NULL;
    if (code == 0)
        return at;

    const uint8_t *bytes = at;
    bool spelt_here = code & 1;
    if (!spelt_here) {
        const uint8_t *body = (const uint8_t *)unpacker->words_end;
        if (code >> 1 >= (size_t)(start - body))
            return NULL;
        bytes = body + (code >> 1);
        code = varint_get(&bytes);
    }
    uint64_t size = code >> 1;
    if (!(code & 1) || size > TBUS_MAX_BLOB || bytes + size > unpacker->end)
        return NULL;
    slot->blob = bytes;
    slot->blob_size = (uint32_t)size;
    return spelt_here ? bytes + size : at;
}
