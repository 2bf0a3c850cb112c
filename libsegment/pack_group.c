/* The second pass of pack.h: it sorts a group's events by slot, and writes their columns. */
#include "libsegment/column_put.h"
#include "libsegment/pack.h"

enum {
    TRIAL_EVENTS = 256
};

struct pack_workspace {
    uint32_t sorted[GROUP_MAX_EVENTS];       /* the events' places, by slot */
    uint16_t blob_numbers[GROUP_MAX_EVENTS]; /* in the same order */
    uint64_t column[GROUP_MAX_EVENTS + COLUMN_SLACK];
    struct column_scratch scratch;
};

static uint32_t events_in_group(const struct pack_slot *slot)
{
    return slot->tally / PACK_ONE_EVENT;
}

static const uint64_t *words_at(const uint64_t *records, uint32_t place)
{
    return records + (size_t)(uint16_t)place * (PACK_RECORD_SIZE / sizeof *records) + 2;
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

/* Fills `sorted`, puts the events' slots in `column`, and follows the depth of open spans. */
static void sort_by_slot(struct packer *packer, struct pack_workspace *work)
{
    struct pack_group *group = &packer->group;
    const size_t count = group->count;
    if (packer->slot_count == 1 && packer->slots[0].step == 0) {
        for (size_t i = 0; i < count; i++)
            work->sorted[i] = (uint32_t)(group->notes[i] >> 32);
        return;
    }
    for (uint32_t i = 0, at = 0; i < packer->slot_count; at += events_in_group(&packer->slots[i++]))
        packer->slots[i].sorted_at = (uint16_t)at;
    int32_t depth = packer->depth, lowest = packer->lowest_depth;
    for (size_t i = 0; i < count; i++) {
        uint64_t note = group->notes[i];
        const struct pack_slot *slot = &packer->slots[note % PACK_ONE_EVENT];
        work->column[i] = note % PACK_ONE_EVENT;
        depth += slot->step;
        lowest = depth < lowest ? depth : lowest;
        work->sorted[slot->sorted_at + (uint32_t)note / PACK_ONE_EVENT] = (uint32_t)(note >> 32);
    }
    packer->depth = depth;
    packer->lowest_depth = lowest;
}

/* Whether most events are in the slot that followed the same slot last time. */
static bool order_repeats(struct packer *packer, struct pack_workspace *work)
{
    const uint64_t *order = work->column;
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
    bool guessed = packer->slot_count > 2 && order_repeats(packer, work);
    for (size_t i = 0, last = 0, count = guessed ? group->count : 0; i < count; i++) {
        size_t slot = work->column[i];
        work->column[i] = (slot + 1) & -(size_t)(packer->slots[last].successor != slot);
        packer->slots[last].successor = (uint16_t)slot;
        last = slot;
    }
    out = varint_put(out, guessed);
    return column_put_values(out, work->column, group->count, &work->scratch);
}

static uint64_t load(const uint8_t *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* Only its ends and its middle are hashed: a collision costs bytes, not correctness. */
static uint64_t hash_blob(const uint8_t *blob, uint32_t size)
{
    /* Records are padded to whole words, so a short blob can be loaded as one. */
    if (size < 8)
        return size ? (load(blob) << (64 - 8 * size) | size) * 0x9e3779b97f4a7c15U : 0;
    uint64_t ends = load(blob) * 0xbf58476d1ce4e5b9U + load(blob + size - 8) * 0x9e3779b97f4a7c15U;
    return ends + (load(blob + size / 2 - 4) + size) * 0x94d049bb133111ebU;
}

static bool same_bytes(const uint8_t *a, const uint8_t *b, uint32_t size)
{
    if (size < 8)
        return size == 0 || (load(a) ^ load(b)) << (64 - 8 * size) == 0;
    if (size > 32)
        return memcmp(a, b, size) == 0;
    uint32_t last = size - 8, second = last < 8 ? last : 8, third = last < 16 ? last : 16;
    return !((load(a) ^ load(b)) | (load(a + second) ^ load(b + second)) |
             (load(a + third) ^ load(b + third)) | (load(a + last) ^ load(b + last)));
}

/* Writes the slot's blobs that the body does not hold yet, and numbers them all. */
static uint8_t *put_new_blobs(struct packer *packer, struct pack_workspace *work, uint8_t *out,
                              const struct pack_slot *slot, const uint64_t *records)
{
    const uint32_t words = tbus_shape_words(slot->shape);
    const uint64_t batch = packer->batch;
    for (size_t i = slot->sorted_at, end = i + events_in_group(slot); i < end; i++) {
        const uint8_t *blob = (const uint8_t *)(words_at(records, work->sorted[i]) + words);
        uint32_t size = work->sorted[i] >> 16;
        struct pack_blob *known = &packer->blobs[hash_blob(blob, size) >> (64 - PACK_BLOB_BITS)];
        if (known->batch != batch || known->size != size || !same_bytes(known->bytes, blob, size)) {
            out = varint_put(out, size + 1);
            *known = (struct pack_blob){batch, out, size, packer->blob_count++};
            out = mempcpy(out, blob, size);
        }
        work->blob_numbers[i] = (uint16_t)known->number;
    }
    return out;
}

static void note_reach(struct packer *packer, struct pack_workspace *work,
                       const struct pack_slot *slot, const uint64_t *records)
{
    for (size_t i = 0; i < events_in_group(slot); i++) {
        const uint64_t *words = words_at(records, work->sorted[slot->sorted_at + i]);
        uint64_t start = pack_read(&words[-2]) - pack_read(&words[0]);
        int64_t reach = (int64_t)(packer->first_ticks - start);
        if (reach > (int64_t)packer->reach_ticks)
            packer->reach_ticks = (uint64_t)reach;
    }
}

static uint8_t *put_slot(struct pack_workspace *work, uint8_t *out, const struct pack_slot *slot,
                         const uint64_t *records)
{
    const size_t count = events_in_group(slot), words = tbus_shape_words(slot->shape);
    const size_t columns = batch_row_words(slot->shape);
    const uint32_t *places = &work->sorted[slot->sorted_at];
    const uint16_t *blob_numbers = &work->blob_numbers[slot->sorted_at];
    uint64_t *column = work->column;
    for (size_t word = !!(slot->shape & TBUS_SHAPE_KEYED); word < columns; word++) {
        if (word < words) {
#pragma GCC unroll 4
            for (size_t i = 0; i < count; i++)
                column[i] = pack_read(words_at(records, places[i]) + word);
        } else {
            for (size_t i = 0; i < count; i++)
                column[i] = blob_numbers[i];
        }
        out = column_put_words(out, column, count, &work->scratch);
    }
    return out;
}

static void write_group(struct packer *packer, const uint64_t *records)
{
    struct pack_group *group = &packer->group;
    struct pack_workspace room, *work = &room;
    struct pack_slot *slots = packer->slots, *end = slots + packer->slot_count;
    uint8_t *out = varint_put(packer->body + packer->size, group->count);
    out = put_cpu_changes(group, put_new_slots(packer, out));
    sort_by_slot(packer, work);
    if (packer->slot_count > 1)
        out = put_order(packer, work, out);
    out = column_put_values(out, group->gaps, group->count, &work->scratch);
    for (const struct pack_slot *slot = slots; slot < end; slot++)
        if (slot->shape & TBUS_SHAPE_BLOB)
            out = put_new_blobs(packer, work, out, slot, records);
    out = varint_put(out, 0);

    uint32_t words = 0;
    for (struct pack_slot *slot = slots; slot < end; slot++) {
        if (events_in_group(slot) == 0)
            continue;
        if (slot->backdated)
            note_reach(packer, work, slot, records);
        out = put_slot(work, out, slot, records);
        words += events_in_group(slot) * batch_row_words(slot->shape);
        slot->events += events_in_group(slot);
        slot->tally %= PACK_ONE_EVENT;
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
    write_group(packer, records);
}

#if defined(__x86_64__)
#define HAS_AVX2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
__attribute__((target("avx2,bmi,bmi2,lzcnt")))
#else
#define HAS_AVX2() false
#endif
static __attribute__((flatten, noinline)) void
write_with_avx2(struct packer *packer, const uint64_t *records)
{
    write_group(packer, records);
}

void pack_group_write(struct packer *packer, const uint64_t *records)
{
    if (HAS_AVX2() && !packer->portable)
        write_with_avx2(packer, records);
    else
        write_portably(packer, records);
}
