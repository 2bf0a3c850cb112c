#include "libsegment/pack.h"

_Static_assert(PACK_TARGET_SIZE + TBUS_MAX_BLOB + (TBUS_MAX_WORDS + 9) * VARINT_MAX <=
                   BATCH_MAX_BODY,
               "the event that passes the target size must still fit");

void packer_start(struct packer *packer, uint64_t first_ticks)
{
    for (uint32_t i = 0; i < packer->slot_count; i++)
        packer->buckets[packer->slots[i].bucket] = 0;
    packer->slot_count = 0;
    packer->word_count = 0;
    packer->first_ticks = first_ticks;
    packer->start = (struct pack_slot){.shape = UINT32_MAX, .next = &packer->start};
    packer->state = (struct pack_state){
        .out = packer->body, .last = &packer->start, .ticks = first_ticks, .cpu = PACK_NO_CPU};
}

static bool slot_is(const struct pack_slot *slot, uint32_t shape, uint64_t key)
{
    return slot->shape == shape && (!(shape & TBUS_SHAPE_KEYED) || slot->words[0].value == key);
}

static struct pack_slot *new_slot(struct packer *packer, uint32_t bucket, uint32_t shape,
                                  uint64_t key)
{
    uint32_t words = tbus_shape_words(shape);
    if (packer->slot_count == BATCH_MAX_SLOTS || packer->word_count + words > BATCH_MAX_WORDS)
        return NULL;
    struct pack_slot *slot = &packer->slots[packer->slot_count++];
    *slot = (struct pack_slot){shape, bucket, &packer->words[packer->word_count], .next = slot};
    slot->step =
        packer->kind_of
            ? tbus_depth_step(shape, packer->kind_of(packer->context, shape & TBUS_SHAPE_SITE_MASK))
            : 0;
    memset(slot->words, 0, words * sizeof *slot->words);
    packer->word_count += words;
    packer->buckets[bucket] = (uint16_t)packer->slot_count;

    uint8_t *out = varint_put(packer->state.out, PACK_NEW_SLOT << 1);
    out = varint_put(out, shape);
    if (shape & TBUS_SHAPE_KEYED) {
        slot->words[0].value = key;
        out = varint_put(out, key);
    }
    packer->state.out = out;
    return slot;
}

static struct pack_slot *find_slot(struct packer *packer, uint32_t shape, uint64_t key)
{
    uint32_t bucket = (uint32_t)(((key << 20) + shape) * 0x9e3779b97f4a7c15U >> 40) % PACK_BUCKETS;
    for (; packer->buckets[bucket]; bucket = (bucket + 1) % PACK_BUCKETS) {
        struct pack_slot *slot = &packer->slots[packer->buckets[bucket] - 1];
        if (slot_is(slot, shape, key))
            return slot;
    }
    return new_slot(packer, bucket, shape, key);
}

/* A blob is its size + 1 and its bytes, or 0 if it equals the slot's last one. */
static uint8_t *put_blob(uint8_t *out, struct pack_slot *slot, const struct pack_event *event)
{
    uint32_t size = event->blob_size;
    if (size == slot->blob_size && (size == 0 || memcmp(slot->blob, event->blob, size) == 0))
        return varint_put(out, 0);
    out = varint_put(out, size + 1);
    if (size > 0)
        memcpy(out, event->blob, size);
    slot->blob = out;
    slot->blob_size = size;
    return out + size;
}

bool packer_add(struct packer *packer, const struct pack_event *event)
{
    struct pack_state *state = &packer->state;
    uint64_t gap = event->ticks - state->ticks;
    if (gap >> PACK_MAX_GAP_BITS || packer_is_full(packer, state))
        return false;

    uint32_t shape = event->shape;
    uint32_t keyed = (shape & TBUS_SHAPE_KEYED) != 0;
    uint64_t key = keyed ? __atomic_load_n(&event->words[0], __ATOMIC_RELAXED) : 0;
    struct pack_slot *slot = find_slot(packer, shape, key);
    if (!slot)
        return false;

    uint8_t *out = state->out;
    if (event->cpu != state->cpu) {
        state->cpu = event->cpu;
        out = varint_put(out, PACK_CPU << 1);
        out = varint_put(out, (uint16_t)(event->cpu + 1));
    }

    uint32_t count = tbus_shape_words(shape);
    uint64_t surprise = 0;
    for (uint32_t i = keyed; i < count; i++) {
        struct pack_word *known = &slot->words[i];
        uint64_t value = __atomic_load_n(&event->words[i], __ATOMIC_RELAXED);
        surprise |= (value - known->value) ^ known->stride;
        *known = (struct pack_word){value, value - known->value};
    }

    if (!surprise && slot == state->last->next) {
        out = varint_put(out, gap << 1 | 1);
    } else {
        out = varint_put(out, (PACK_EVENT + 2 * (uint64_t)(slot - packer->slots) + !surprise) << 1);
        out = varint_put(out, gap);
        for (uint32_t i = keyed; surprise && i < count; i++)
            out = varint_put(out, zigzag(slot->words[i].stride));
    }
    if (shape & TBUS_SHAPE_BLOB)
        out = put_blob(out, slot, event);

    state->last->next = slot;
    state->out = out;
    packer_count(state, slot, event->ticks);
    return true;
}

void packer_finish(const struct packer *packer, struct batch *batch)
{
    batch->to = batch->from;
    batch->to.written += packer->state.count;
    batch->first_ticks = packer->first_ticks;
    batch->last_ticks = packer->state.ticks;
    batch->closes = (uint32_t)-packer->state.lowest_depth;
    batch->opens = (uint32_t)(packer->state.depth - packer->state.lowest_depth);
    batch->slot_count = packer->slot_count;
    batch->word_count = packer->word_count;
    batch->body_size = (uint32_t)(packer->state.out - packer->body);
}
