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
    packer->batch++;
    packer->first_ticks = first_ticks;
    packer->start =
        (struct pack_slot){.shape = UINT32_MAX, .load = UINT8_MAX, .next = &packer->start};
    packer->state = (struct pack_state){
        .out = packer->body, .last = &packer->start, .ticks = first_ticks, .cpu = PACK_NO_CPU};
}

uint8_t *packer_new_slot(struct packer *packer, uint8_t *out, uint32_t bucket, uint32_t shape,
                         uint64_t key)
{
    uint32_t words = tbus_shape_words(shape);
    if (packer->slot_count == BATCH_MAX_SLOTS || packer->word_count + words > BATCH_MAX_WORDS)
        return NULL;
    struct pack_slot *slot = &packer->slots[packer->slot_count++];
    *slot = (struct pack_slot){.shape = shape,
                               .load = shape & TBUS_SHAPE_BLOB ? UINT8_MAX : (uint8_t)words,
                               .next = slot,
                               .far = &packer->words[packer->word_count],
                               .bucket = (uint16_t)bucket,
                               .masks = {pack_word_mask(shape, 0), pack_word_mask(shape, 1)}};
    if (packer->kind_of)
        slot->step = (int16_t)tbus_depth_step(
            shape, packer->kind_of(packer->context, shape & TBUS_SHAPE_SITE_MASK));
    memset(slot->far, 0, words * sizeof *slot->far);
    packer->word_count += words;
    packer->buckets[bucket] = (uint16_t)packer->slot_count;

    out = varint_put(out, PACK_NEW_SLOT << 1);
    out = varint_put(out, shape);
    if (shape & TBUS_SHAPE_KEYED) {
        slot->near[0].value = key;
        out = varint_put(out, key);
    }
    return out;
}

static bool blob_is(const struct pack_blob *known, const void *blob, uint32_t size)
{
    return known->size == size &&
           (known->size == 0 || memcmp(known->bytes, blob, known->size) == 0);
}

/* Only the ends are hashed: a collision costs bytes, not correctness. */
static struct pack_blob *recent_blob(struct packer *packer, const void *blob, uint32_t size)
{
    uint32_t first = 0, last = 0;
    if (size >= sizeof first) {
        memcpy(&first, blob, sizeof first);
        memcpy(&last, (const uint8_t *)blob + size - sizeof last, sizeof last);
    }
    uint64_t hash = (((uint64_t)last << 32 | first) + size) * 0x9e3779b97f4a7c15U;
    return &packer->blobs[hash >> (64 - PACK_BLOB_BITS)];
}

uint8_t *packer_put_blob(struct packer *packer, uint8_t *out, struct pack_slot *slot,
                         const void *blob, uint32_t size)
{
    struct pack_blob *recent = recent_blob(packer, blob, size);
    if (recent->batch == packer->batch && blob_is(recent, blob, size)) {
        uint32_t offset = slot->blob == recent->offset ? 0 : recent->offset;
        slot->blob = recent->offset;
        return varint_put(out, (uint64_t)offset << 1);
    }
    slot->blob = (uint32_t)(out - packer->body);
    out = varint_put(out, (uint64_t)size << 1 | 1);
    *recent = (struct pack_blob){packer->batch, out, size, slot->blob};
    return size > 0 ? mempcpy(out, blob, size) : out;
}

bool packer_add(struct packer *packer, const struct pack_event *event)
{
    uint32_t count = tbus_shape_words(event->shape);
    const uint64_t near[] = {count > 0 ? event->words[0] : 0, count > 1 ? event->words[1] : 0};
    return packer_add_near(packer, event, near) != PACK_REFUSED;
}

void packer_finish(const struct packer *packer, struct batch *batch)
{
    batch->to = batch->from;
    batch->to.written += packer->state.count;
    batch->first_ticks = packer->first_ticks;
    batch->last_ticks = packer->state.ticks;
    batch->closes = (uint32_t)-packer->state.lowest_depth;
    batch->opens = (uint32_t)(packer->state.depth - packer->state.lowest_depth);
    for (uint32_t i = 0; i < packer->slot_count; i++)
        if (packer->slots[i].shape & TBUS_SHAPE_STRAY && tbus_shape_words(packer->slots[i].shape))
            batch->flags |= BATCH_NAMED_ENDS;
    batch->slot_count = packer->slot_count;
    batch->word_count = packer->word_count;
    batch->body_size = (uint32_t)(packer->state.out - packer->body);
}
