/* The first pass of pack.h. It reads each event's ticks, tag and key once, and trusts none. */
#include "libsegment/pack.h"

#define MAX_GAP UINT32_MAX /* a longer silence, or a step back, starts a new batch */

enum {
    RECORD_WORDS = PACK_RECORD_SIZE / sizeof(uint64_t),
    PREFETCH_WORDS = 64 * RECORD_WORDS, /* records are in another core's cache */
    GROUP_LOAD = 32 << 10,              /* a group ends once it has passed this */
};

_Static_assert(2 * GROUP_MAX_EVENTS + GROUP_LOAD / 8 + TBUS_MAX_WORDS <= GROUP_MAX_WORDS,
               "a reader must have room for a group's words");
/* A word takes at most 14 bytes, in a column of four; all else about an event at most 32. */
_Static_assert(PACK_TARGET_SIZE + 14 * GROUP_MAX_WORDS + 32 * GROUP_MAX_EVENTS + GROUP_LOAD +
                       TBUS_MAX_BLOB <=
                   BATCH_MAX_BODY,
               "the group that passes the target size must still fit");

static inline uint32_t shortcut_of(uint64_t shape)
{
    return (uint32_t)shape * 0x9e3779b1U >> (32 - PACK_SHORTCUT_BITS);
}

void packer_start(struct packer *packer, uint64_t first_ticks)
{
    for (uint32_t i = 0; i < packer->slot_count; i++) {
        packer->buckets[packer->slots[i].bucket] = 0;
        packer->shortcuts[shortcut_of(packer->slots[i].shape)] = NULL;
    }
    packer->batch++;
    packer->first_ticks = packer->ticks = first_ticks;
    packer->reach_ticks = 0;
    packer->cpu = PACK_NO_CPU;
    packer->count = packer->size = packer->staged = 0;
    packer->slot_count = packer->blob_count = packer->most_words = 0;
    packer->depth = packer->lowest_depth = 0;
    memset(&packer->group, 0, offsetof(struct pack_group, gaps));
}

static inline uint32_t first_bucket(uint32_t shape, uint64_t key)
{
    return (uint32_t)(((key << 20) + shape) * 0x9e3779b97f4a7c15U >> (64 - PACK_BUCKET_BITS));
}

/* Returns the slot's number + 1, or 0 if there is no room for it. */
static uint32_t find_slot(struct packer *packer, uint32_t shape, uint64_t key, enum tbus_kind kind)
{
    uint32_t bucket = first_bucket(shape, key);
    for (; packer->buckets[bucket]; bucket = (bucket + 1) % ARRAY_SIZE(packer->buckets)) {
        const struct pack_slot *slot = &packer->slots[packer->buckets[bucket] - 1];
        if (slot->shape == shape && slot->key == key)
            return packer->buckets[bucket];
    }
    if (packer->slot_count == BATCH_MAX_SLOTS)
        return 0;
    if (!kind && packer->kind_of)
        kind = packer->kind_of(packer->context, shape & TBUS_SHAPE_SITE_MASK);
    uint32_t words = tbus_shape_words(shape), row_words = batch_row_words(shape);
    uint16_t number = (uint16_t)packer->slot_count++;
    packer->slots[number] = (struct pack_slot){
        .shape = shape,
        .key = key,
        .tally = number,
        .bucket = (uint16_t)bucket,
        .successor = number,
        .trial_successor = number,
        .step = (int8_t)tbus_depth_step(shape, kind),
        .largest_blob = shape & TBUS_SHAPE_BLOB ? TBUS_MAX_BLOB : 0,
        .more_words = (uint8_t)(row_words > 2 ? row_words - 2 : 0),
        .backdated = tbus_kind_traits(kind)->family == TBUS_FAMILY_BACKDATED && words > 0,
    };
    if (!(shape & TBUS_SHAPE_KEYED) && (shape & TBUS_SHAPE_SITE_MASK) >= PACK_FIRST_SITE)
        packer->shortcuts[shortcut_of(shape)] = &packer->slots[number];
    return packer->buckets[bucket] = number + 1;
}

static inline void note_event(struct packer *packer, size_t count, uint64_t gap,
                              struct pack_slot *slot, size_t record, uint64_t blob_size)
{
    packer->group.gaps[count] = gap;
    packer->group.notes[count] = slot->tally | record << 32 | blob_size << 48;
    slot->tally += PACK_ONE_EVENT;
}

/* What an event adds to its group's `load`. */
static inline uint32_t load_of(const struct pack_slot *slot, uint64_t blob_size)
{
    return slot->more_words * (uint32_t)sizeof(uint64_t) + (uint32_t)blob_size;
}

static bool group_is_full(const struct pack_group *group)
{
    return group->count == GROUP_MAX_EVENTS || group->load >= GROUP_LOAD;
}

static bool body_is_full(const struct packer *packer)
{
    return packer->size >= PACK_TARGET_SIZE || packer->count > BATCH_MAX_EVENTS - GROUP_MAX_EVENTS;
}

/* Notes any event, in a group that is not full. False if it must go into a new batch. */
static inline __attribute__((always_inline)) bool note_any(struct packer *packer, uint64_t ticks,
                                                           uint64_t tag, uint64_t first_word,
                                                           size_t record, enum tbus_kind kind)
{
    struct pack_group *group = &packer->group;
    uint32_t shape = (uint32_t)tag, blob_size = (uint32_t)(tag >> 48);
    uint16_t cpu = (uint16_t)(tag >> 32);
    uint64_t gap = ticks - packer->ticks, key = shape & TBUS_SHAPE_KEYED ? first_word : 0;
    if (gap > MAX_GAP)
        return false;
    uint32_t found = packer->buckets[first_bucket(shape, key)];
    if (__builtin_expect(!found || packer->slots[found - 1].shape != shape ||
                             packer->slots[found - 1].key != key,
                         0)) {
        found = find_slot(packer, shape, key, kind);
        if (!found)
            return false;
    }
    if (__builtin_expect(cpu != packer->cpu, 0)) {
        group->cpu_changes[group->cpu_change_count].event = (uint16_t)group->count;
        group->cpu_changes[group->cpu_change_count++].cpu = cpu;
        packer->cpu = cpu;
    }
    struct pack_slot *slot = &packer->slots[found - 1];
    note_event(packer, group->count++, gap, slot, record, blob_size);
    group->load += load_of(slot, blob_size);
    packer->ticks = ticks;
    return true;
}

/*
 * Notes events while they have a shortcut, and stay on one CPU. On its own, this loop has the
 * registers that it needs. Returns where it stopped.
 */
static __attribute__((noinline)) size_t
note_by_shortcut(struct packer *packer, const uint64_t *records, size_t at, size_t end)
{
    struct pack_group *group = &packer->group;
    const uint64_t same_cpu = (uint64_t)packer->cpu << 32;
    uint64_t last_ticks = packer->ticks;
    size_t count = group->count;
    /* No more records than there is room for events, so that one test ends the loop. */
    size_t stop = end - at < GROUP_MAX_EVENTS - count ? end : at + GROUP_MAX_EVENTS - count;
    for (; at < stop; count++) {
        const uint64_t *record = records + at * RECORD_WORDS;
        __builtin_prefetch(record + PREFETCH_WORDS);
        uint64_t ticks = pack_read(&record[0]), tag = pack_read(&record[1]) ^ same_cpu;
        struct pack_slot *slot = packer->shortcuts[shortcut_of(tag)];
        uint64_t gap = ticks - last_ticks;
        if (!slot || gap > MAX_GAP)
            break;
        if (__builtin_expect(tag == slot->shape && slot->more_words == 0, 1)) {
            note_event(packer, count, gap, slot, at++, 0);
        } else {
            uint64_t blob_size = tag >> 48;
            size_t next = at + pack_records_for(tbus_shape_words((uint32_t)tag), blob_size);
            if (tag << 16 >> 16 != slot->shape || blob_size > slot->largest_blob || next > end)
                break;
            note_event(packer, count, gap, slot, at, blob_size);
            at = next;
            group->load += load_of(slot, blob_size);
            if (group->load >= GROUP_LOAD)
                stop = 0;
        }
        last_ticks = ticks;
    }
    packer->ticks = last_ticks;
    group->count = (uint32_t)count;
    return at;
}

/* Returns how many records the group took. */
static size_t note_group(struct packer *packer, const uint64_t *records, size_t count)
{
    size_t at = 0;
    while (at < count && !group_is_full(&packer->group)) {
        const uint64_t *record = records + at * RECORD_WORDS;
        __builtin_prefetch(record + PREFETCH_WORDS);
        uint64_t tag = pack_read(&record[1]);
        size_t next = tag & TBUS_SHAPE_KEYED ? at : note_by_shortcut(packer, records, at, count);
        if (next == at) {
            next += pack_event_records(tag, count - at);
            if (next == at ||
                !note_any(packer, pack_read(&record[0]), tag, pack_read(&record[2]), at, 0))
                break;
        }
        at = next;
    }
    return at;
}

static void write_staged(struct packer *packer)
{
    if (packer->staged > 0)
        pack_group_write(packer, packer->stage);
    packer->staged = 0;
}

size_t packer_add_records(struct packer *packer, const void *records, size_t count)
{
    write_staged(packer);
    size_t taken = 0;
    for (bool more = true; more && taken < count && !body_is_full(packer);) {
        const uint64_t *first = (const uint64_t *)records + taken * RECORD_WORDS;
        taken += note_group(packer, first, count - taken);
        more = group_is_full(&packer->group);
        if (packer->group.count > 0)
            pack_group_write(packer, first);
    }
    return taken;
}

bool packer_add(struct packer *packer, const struct pack_event *event)
{
    if (group_is_full(&packer->group) || packer->staged * PACK_RECORD_SIZE >= PACK_STAGE_TARGET)
        write_staged(packer);
    uint32_t words = tbus_shape_words(event->shape);
    uint32_t blob_size = event->shape & TBUS_SHAPE_BLOB ? event->blob_size : 0;
    uint64_t tag = event->shape | (uint64_t)(uint16_t)event->cpu << 32 | (uint64_t)blob_size << 48;
    if (body_is_full(packer) ||
        !note_any(packer, event->ticks, tag, words > 0 ? event->words[0] : 0, packer->staged,
                  event->kind))
        return false;

    uint64_t *record = packer->stage + (size_t)packer->staged * RECORD_WORDS;
    record[0] = event->ticks;
    for (uint32_t i = 0; i < words; i++)
        record[2 + i] = event->words[i];
    if (blob_size > 0)
        memcpy(&record[2 + words], event->blob, blob_size);
    packer->staged += (uint32_t)pack_records_for(words, blob_size);
    return true;
}

void packer_finish(struct packer *packer, struct batch *batch)
{
    write_staged(packer);
    batch->flags |= BATCH_COLUMNS;
    for (uint32_t i = 0; i < packer->slot_count; i++)
        if (packer->slots[i].shape & TBUS_SHAPE_STRAY && tbus_shape_words(packer->slots[i].shape))
            batch->flags |= BATCH_NAMED_ENDS;
    batch->to = batch->from;
    batch->to.written += packer->count;
    batch->first_ticks = packer->first_ticks;
    batch->last_ticks = packer->ticks;
    batch->reach_ticks = packer->reach_ticks;
    batch->closes = (uint32_t)-packer->lowest_depth;
    batch->opens = (uint32_t)(packer->depth - packer->lowest_depth);
    batch->slot_count = packer->slot_count;
    batch->word_count = packer->most_words;
    batch->body_size = packer->size;
}
