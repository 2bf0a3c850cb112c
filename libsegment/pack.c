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

struct pack_record {
    uint64_t ticks, tag, words[2];
};

enum {
    PREFETCH_RECORDS = 64
};

/* Packs events while they are as guessed. On its own, this loop has the registers that it needs. */
__attribute__((noinline)) static const struct pack_record *
pack_guessed(struct packer *packer, const struct pack_record *record, const struct pack_record *end)
{
    struct pack_state state = packer->state;
    uint64_t same_cpu = (uint64_t)(uint16_t)state.cpu << 32;
    for (; record < end && !packer_is_full(packer, &state); record++) {
        __builtin_prefetch(record + PREFETCH_RECORDS);
        if (!packer_add_guessed(&state, pack_read(&record->ticks),
                                pack_read(&record->tag) ^ same_cpu, record->words))
            break;
    }
    packer->state = state;
    return record;
}

/* Packs events until one is no event, or belongs in another batch. Returns where it stopped. */
static inline __attribute__((always_inline)) const struct pack_record *
pack_records(struct packer *packer, const struct pack_record *record, const struct pack_record *end)
{
    while (record < end) {
        __builtin_prefetch(record + PREFETCH_RECORDS); /* they are in another core's cache */
        uint64_t tag = pack_read(&record->tag);
        const uint64_t *words = (const uint64_t *)record + 2;
        const uint64_t near[] = {pack_read(words), pack_read(words + 1)};
        uint32_t shape = (uint32_t)tag, records = pack_event_records(tag, (uint64_t)(end - record));
        struct pack_event event = {pack_read(&record->ticks),       shape,
                                   (uint16_t)(tag >> 32),           words,
                                   words + tbus_shape_words(shape), (uint32_t)(tag >> 48)};
        enum pack_result result = records ? packer_add_near(packer, &event, near) : PACK_REFUSED;
        if (result == PACK_REFUSED)
            break;
        record += records;
        if (result == PACK_GUESSED && records == 1)
            record = pack_guessed(packer, record, end);
    }
    return record;
}

__attribute__((noinline)) static const struct pack_record *
pack_portably(struct packer *packer, const struct pack_record *record,
              const struct pack_record *end)
{
    return pack_records(packer, record, end);
}

/* The same code, with instructions that size and shift a varint faster. */
#if defined(__x86_64__)
#define HAS_BIT_INSTRUCTIONS() __builtin_cpu_supports("bmi2")
__attribute__((target("bmi2,lzcnt")))
#else
#define HAS_BIT_INSTRUCTIONS() false
#endif
__attribute__((noinline)) static const struct pack_record *
pack_with_bit_instructions(struct packer *packer, const struct pack_record *record,
                           const struct pack_record *end)
{
    return pack_records(packer, record, end);
}

size_t packer_add_records(struct packer *packer, const void *records, size_t count)
{
    const struct pack_record *start = records;
    const struct pack_record *stop = HAS_BIT_INSTRUCTIONS() && !packer->portable
                                         ? pack_with_bit_instructions(packer, start, start + count)
                                         : pack_portably(packer, start, start + count);
    return (size_t)(stop - start);
}
