/* The second pass of pack.h: it writes the columns of a group. */
#include "libsegment/column_put.h"
#include "libsegment/pack.h"

enum {
    HEADER_WORDS = 2, /* an event's ticks and tag */
    TRIAL_EVENTS = 256,
    SAMPLED_WHOLE = 32, /* bytes of a blob */
};

struct pack_workspace {
    _Alignas(32) uint64_t column[GROUP_MAX_EVENTS + COLUMN_SLACK];
    struct column_scratch scratch;
};

static const uint64_t *words_at(const uint64_t *records, union pack_place place)
{
    return records + place.word + HEADER_WORDS;
}

static uint8_t *put_new_slots(const struct packer *packer, uint8_t *out)
{
    out = varint_put(out, packer->slot_count - packer->group.first_new_slot);
    for (uint32_t i = packer->group.first_new_slot; i < packer->slot_count; i++) {
        out = varint_put(out, packer->slots[i].shape);
        if (packer->slots[i].shape & TBUS_SHAPE_KEYED)
            out = varint_put(out, packer->slots[i].key);
    }
    return out;
}

static uint8_t *put_cpu_changes(const struct pack_group *group, uint8_t *out)
{
    out = varint_put(out, group->cpu_change_count);
    for (uint32_t i = 0, before = 0; i < group->cpu_change_count; i++) {
        out = varint_put(out, group->cpu_changes[i].event - before);
        out = varint_put(out, (uint16_t)(group->cpu_changes[i].cpu + 1));
        before = group->cpu_changes[i].event;
    }
    return out;
}

/* Whether most events are in the slot that followed the same slot last time. */
static bool order_repeats(struct packer *packer)
{
    const uint64_t *order = packer->group.order;
    size_t count = packer->group.count < TRIAL_EVENTS ? packer->group.count : TRIAL_EVENTS,
           hits = 0;
    for (size_t i = 1; i < count; i++) {
        uint16_t *guess = &packer->slots[order[i - 1]].trial_successor;
        hits += *guess == order[i];
        *guess = (uint16_t)order[i];
    }
    return 8 * hits > 5 * count;
}

static uint8_t *put_order(struct packer *packer, struct pack_workspace *work, uint8_t *out)
{
    struct pack_group *group = &packer->group;
    bool guessed = packer->slot_count > 2 && order_repeats(packer);
    for (size_t i = 0, last = 0, count = guessed ? group->count : 0; i < count; i++) {
        size_t slot = group->order[i];
        group->order[i] = (slot + 1) & -(size_t)(packer->successors[last] != slot);
        packer->successors[last] = (uint16_t)slot;
        last = slot;
    }
    out = varint_put(out, guessed);
    return column_put_values(out, group->order, group->count, &work->scratch);
}

static uint64_t load(const uint8_t *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* Four words from all over a blob. Of up to SAMPLED_WHOLE bytes they leave none out. */
static void sample_blob(uint64_t samples[4], const uint8_t *blob, uint32_t size)
{
    if (size < 8) {
        /* A blob follows its record's tag, so the word that ends with it can be loaded. */
        samples[0] = size ? load(blob + size - 8) >> (64 - 8 * size) : 0;
        samples[1] = samples[2] = samples[3] = 0;
        return;
    }
    uint32_t last = size - 8, third = (last + 2) / 3;
    samples[0] = load(blob);
    samples[1] = load(blob + third);
    samples[2] = load(blob + last - third);
    samples[3] = load(blob + last);
}

/* Of 16 bytes or more. A call of memcmp() would cost the loop round it its registers. */
static bool same_bytes(const uint8_t *a, const uint8_t *b, uint32_t size)
{
    for (size_t at = 0; at < size - 16; at += 16)
        if (memcmp(a + at, b + at, 16) != 0)
            return false;
    return memcmp(a + size - 16, b + size - 16, 16) == 0;
}

/* A collision costs bytes, not correctness. */
static size_t bucket_of_blob(const uint64_t samples[4], uint32_t size)
{
    uint64_t hash = (samples[0] + 2 * samples[2] + size) * 0xbf58476d1ce4e5b9U +
                    (samples[3] + 2 * samples[1]) * 0x9e3779b97f4a7c15U;
    return hash >> (64 - PACK_BLOB_BITS);
}

static __attribute__((noinline)) uint8_t *put_blob(struct packer *packer, uint8_t *out,
                                                   struct pack_blob *known, const uint8_t *blob,
                                                   uint32_t size)
{
    out = varint_put(out, size + 1);
    known->stamp = (packer->batch << 16) + size;
    known->offset = (uint32_t)(out - packer->body);
    known->number = packer->blob_count++;
    sample_blob(known->samples, blob, size);
    return mempcpy(out, blob, size);
}

static bool is_known(const struct packer *packer, const struct pack_blob *known,
                     const uint64_t samples[4], const uint8_t *blob, uint32_t size)
{
    return known->stamp == (packer->batch << 16) + size && known->samples[0] == samples[0] &&
           known->samples[1] == samples[1] && known->samples[2] == samples[2] &&
           known->samples[3] == samples[3] &&
           (size <= SAMPLED_WHOLE || same_bytes(packer->body + known->offset, blob, size));
}

/* Writes the slot's blobs that the body does not hold yet, and numbers them all. */
static __attribute__((noinline, flatten)) uint8_t *put_new_blobs(struct packer *packer,
                                                                 uint8_t *out,
                                                                 const struct pack_slot *slot,
                                                                 const uint64_t *records)
{
    const uint64_t *blobs = records + tbus_shape_words(slot->shape);
    for (union pack_place *place = slot->list, *end = slot->end; place < end; place++) {
        const uint8_t *blob = (const uint8_t *)words_at(blobs, *place);
        uint32_t size = place->blob;
        uint64_t samples[4];
        sample_blob(samples, blob, size);
        struct pack_blob *known = &packer->blobs[bucket_of_blob(samples, size)];
        if (__builtin_expect(!is_known(packer, known, samples, blob, size), 0))
            out = put_blob(packer, out, known, blob, size);
        place->blob = (uint16_t)known->number;
    }
    return out;
}

static void note_reach(struct packer *packer, const struct pack_slot *slot, const uint64_t *records)
{
    for (const union pack_place *place = slot->list; place < slot->end; place++) {
        const uint64_t *words = words_at(records, *place);
        uint64_t start = pack_read(&words[-2]) - pack_read(&words[0]);
        int64_t reach = (int64_t)(packer->first_ticks - start);
        if (reach > (int64_t)packer->reach_ticks)
            packer->reach_ticks = (uint64_t)reach;
    }
}

static uint8_t *put_slot(struct pack_workspace *work, uint8_t *out, const struct pack_slot *slot,
                         const uint64_t *records)
{
    const union pack_place *places = slot->list;
    const size_t count = (size_t)(slot->end - places), words = tbus_shape_words(slot->shape);
    const size_t columns = batch_row_words(slot->shape);
    uint64_t *column = work->column;
    for (size_t word = !!(slot->shape & TBUS_SHAPE_KEYED); word < columns; word++) {
        if (word < words) {
            const uint64_t *first = records + HEADER_WORDS + word;
            __asm__("" : "+r"(first)); /* or gcc adds its parts again for each event */
#pragma GCC unroll 8
            for (size_t i = 0; i < count; i++)
                column[i] = pack_read(&first[places[i].word]);
        } else {
            for (size_t i = 0; i < count; i++)
                column[i] = places[i].blob;
        }
        out = column_put_words(out, column, count, &work->scratch);
    }
    return out;
}

static void write_group(struct packer *packer, const uint64_t *records, bool avx2)
{
    struct pack_group *group = &packer->group;
    struct pack_workspace room, *work = &room;
    work->scratch.avx2 = avx2;
    struct pack_slot *slots = packer->slots, *end = slots + packer->slot_count;
    uint8_t *out = varint_put(packer->body + packer->size, group->count);
    out = put_cpu_changes(group, put_new_slots(packer, out));
    if (packer->slot_count > 1)
        out = put_order(packer, work, out);
    out = column_put_values(out, group->gaps, group->count, &work->scratch);
    for (const struct pack_slot *slot = slots; slot < end; slot++)
        if (slot->shape & TBUS_SHAPE_BLOB)
            out = put_new_blobs(packer, out, slot, records);
    out = varint_put(out, 0);

    uint32_t words = 0;
    for (struct pack_slot *slot = slots; slot < end; slot++) {
        uint32_t count = (uint32_t)(slot->end - slot->list);
        if (count == 0)
            continue;
        if (slot->backdated)
            note_reach(packer, slot, records);
        out = put_slot(work, out, slot, records);
        words += count * batch_row_words(slot->shape);
        packer->depth += (int32_t)count * slot->step;
        slot->end = slot->list;
    }
    packer->most_words = words > packer->most_words ? words : packer->most_words;
    packer->size = (uint32_t)(out - packer->body);
    packer->count += group->count;
    memset(group, 0, offsetof(struct pack_group, gaps));
    group->first_new_slot = packer->slot_count;
}

/* The same code twice. On aarch64 the first has vector instructions too. */
static __attribute__((flatten, noinline)) void write_portably(struct packer *packer,
                                                              const uint64_t *records)
{
    write_group(packer, records, false);
}

WITH_AVX2 static __attribute__((flatten, noinline)) void write_with_avx2(struct packer *packer,
                                                                         const uint64_t *records)
{
    write_group(packer, records, true);
}

void pack_group_write(struct packer *packer, const uint64_t *records)
{
    if (HAS_AVX2() && !packer->portable)
        write_with_avx2(packer, records);
    else
        write_portably(packer, records);
}
