/* The first pass of pack.h. It reads each event's ticks, tag and key once, and trusts none. */
#include "libsegment/pack.h"

#include <sys/param.h>

#define MAX_GAP UINT32_MAX /* a longer silence, or a step back, starts a new batch */

enum {
    RECORD_WORDS = PACK_RECORD_SIZE / sizeof(uint64_t),
    PREFETCH_WORDS = 128 * RECORD_WORDS, /* records are in another core's cache */
    GROUP_LOAD = 32 << 10,               /* a group ends once it has passed this */
    EARLY_SLOTS = 32,                    /* the first of a batch are likely its busiest */
    EARLY_LIST = 528, /* no power of two, or the lists would compete for one set of the cache */
    LATE_LIST = 8,
};

_Static_assert(2 * GROUP_MAX_EVENTS + GROUP_LOAD / 8 + TBUS_MAX_WORDS <= GROUP_MAX_WORDS,
               "a reader must have room for a group's words");
/* A word takes at most 14 bytes, in a column of four; all else about an event at most 32. */
_Static_assert(PACK_TARGET_SIZE + 14 * GROUP_MAX_WORDS + 32 * GROUP_MAX_EVENTS + GROUP_LOAD +
                       TBUS_MAX_BLOB <=
                   BATCH_MAX_BODY,
               "the group that passes the target size must still fit");

_Static_assert((2 * GROUP_MAX_EVENTS + (GROUP_LOAD + TBUS_MAX_BLOB) / PACK_RECORD_SIZE) *
                       RECORD_WORDS <=
                   UINT16_MAX,
               "a place must reach all of a group's records");

void packer_start(struct packer *packer, uint64_t first_ticks)
{
    packer->no_slot.tag = UINT64_MAX;
    for (size_t i = 0; packer->batch == 0 && i < ARRAY_SIZE(packer->buckets); i++)
        packer->buckets[i] = &packer->no_slot;
    for (uint32_t i = 0; i < packer->slot_count; i++)
        packer->buckets[packer->slots[i].bucket] = &packer->no_slot;
    packer->batch++;
    packer->first_ticks = packer->ticks = first_ticks;
    packer->reach_ticks = 0;
    packer->cpu = PACK_NO_CPU;
    packer->count = packer->size = packer->staged = packer->list_room_used = 0;
    packer->slot_count = packer->blob_count = packer->most_words = 0;
    packer->depth = packer->opens = 0;
    packer->has_keys = false;
    memset(&packer->group, 0, offsetof(struct pack_group, gaps));
}

static inline size_t first_bucket(uint32_t shape, uint64_t key)
{
    uint32_t folded_key = (uint32_t)(key * 0xbf58476d1ce4e5b9U >> 32);
    return (shape + folded_key) * 0x9e3779b1U >> (32 - PACK_BUCKET_BITS);
}

static inline size_t next_bucket(size_t bucket)
{
    return (bucket + 1) % (1 << PACK_BUCKET_BITS);
}

/* The bucket that holds the slot, or else the empty one that would. */
static inline size_t find_bucket(const struct packer *packer, uint32_t shape, uint64_t key)
{
    for (size_t bucket = first_bucket(shape, key);; bucket = next_bucket(bucket)) {
        const struct pack_slot *slot = packer->buckets[bucket];
        if (slot == &packer->no_slot || (slot->shape == shape && slot->key == key))
            return bucket;
    }
}

/* Moves a full list, or starts the first. Returns false if the batch has no room for that. */
static bool grow_list(struct packer *packer, struct pack_slot *slot)
{
    size_t count = slot->list ? (size_t)(slot->end - slot->list) : 0;
    size_t room = MAX(2 * count, slot->number < EARLY_SLOTS ? EARLY_LIST : LATE_LIST);
    if (packer->list_room_used + room > PACK_LIST_ROOM)
        return false;
    union pack_place *list = &packer->list_room[packer->list_room_used];
    packer->list_room_used += (uint32_t)room;
    if (count > 0)
        memcpy(list, slot->list, count * sizeof *list);
    slot->list = list;
    slot->end = list + count;
    slot->limit = list + room;
    return true;
}

/* Returns NULL if there is no room for it. */
static struct pack_slot *add_slot(struct packer *packer, size_t bucket, uint32_t shape,
                                  uint64_t key, enum tbus_kind kind)
{
    if (packer->slot_count == BATCH_MAX_SLOTS)
        return NULL;
    if (!kind && packer->kind_of)
        kind = packer->kind_of(packer->context, shape & TBUS_SHAPE_SITE_MASK);
    uint32_t words = tbus_shape_words(shape), row_words = batch_row_words(shape);
    uint16_t number = (uint16_t)packer->slot_count;
    packer->slots[number] = (struct pack_slot){
        .shape = shape,
        .number = number,
        .step = tbus_depth_step(shape, kind),
        .key = key,
        .tag = pack_event_records(shape, UINT32_MAX) ? shape : UINT64_MAX,
        .largest_blob = shape & TBUS_SHAPE_BLOB ? TBUS_MAX_BLOB : 0,
        .bucket = (uint16_t)bucket,
        .load = (uint16_t)(row_words > 2 ? (row_words - 2) * sizeof(uint64_t) : 0),
        .trial_successor = number,
        .backdated = tbus_kind_traits(kind)->family == TBUS_FAMILY_BACKDATED && words > 0,
    };
    if (!grow_list(packer, &packer->slots[number]))
        return NULL;
    packer->slot_count++;
    packer->successors[number] = number;
    packer->has_keys |= (shape & TBUS_SHAPE_KEYED) != 0;
    return packer->buckets[bucket] = &packer->slots[number];
}

/* The slot's list must have room. Returns the packer's `opens` after the event. */
static inline int32_t note_event(struct pack_group *group, size_t count, uint64_t gap,
                                 struct pack_slot *slot, size_t place, int32_t opens)
{
    union pack_place *end = slot->end;
    opens += slot->step;
    group->order[count] = slot->number;
    group->gaps[count] = gap;
    end->both = (uint32_t)place;
    slot->end = end + 1;
    return opens < 0 ? 0 : opens;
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
    size_t bucket = find_bucket(packer, shape, key);
    struct pack_slot *slot = packer->buckets[bucket];
    if (slot == &packer->no_slot && !(slot = add_slot(packer, bucket, shape, key, kind)))
        return false;
    if (slot->end == slot->limit && !grow_list(packer, slot))
        return false;
    if (__builtin_expect(cpu != packer->cpu, 0)) {
        group->cpu_changes[group->cpu_change_count].event = (uint16_t)group->count;
        group->cpu_changes[group->cpu_change_count++].cpu = cpu;
        packer->cpu = cpu;
    }
    packer->opens = note_event(group, group->count++, gap, slot,
                               record * RECORD_WORDS | blob_size << 16, packer->opens);
    group->load += slot->load + blob_size;
    packer->ticks = ticks;
    return true;
}

static inline bool has_two_words_at_most(uint64_t tag)
{
    return (tag & (TBUS_SHAPE_BLOB | TBUS_SHAPE_WORDS_MASK << TBUS_SHAPE_WORDS_SHIFT)) <=
           2 << TBUS_SHAPE_WORDS_SHIFT;
}

/* The slot of a tag with no CPU and no blob size; NULL if it has none, or its list is full. */
static inline __attribute__((always_inline)) struct pack_slot *
known_slot(const struct packer *packer, uint64_t tag, const uint64_t *record, bool has_keys)
{
    uint64_t key = has_keys ? pack_read(&record[2]) & -(tag / TBUS_SHAPE_KEYED & 1) : 0;
    for (size_t bucket = first_bucket((uint32_t)tag, key);; bucket = next_bucket(bucket)) {
        struct pack_slot *slot = packer->buckets[bucket];
        if (__builtin_expect(slot->tag == tag && (!has_keys || slot->key == key), 1))
            return __builtin_expect(slot->end != slot->limit, 1) ? slot : NULL;
        if (slot == &packer->no_slot)
            return NULL;
    }
}

/*
 * Notes events while they have a slot already, and stay on one CPU. Returns where it stopped.
 * The usual length is chosen by a branch on the tag alone, which a CPU guesses or soon corrects.
 */
static inline __attribute__((always_inline)) size_t
note_known(struct packer *packer, const uint64_t *records, size_t from, size_t to, bool has_keys)
{
    struct pack_group *group = &packer->group;
    const uint64_t same_cpu = (uint64_t)packer->cpu << 32;
    uint64_t last_ticks = packer->ticks;
    int32_t opens = packer->opens;
    size_t count = group->count, at = from * RECORD_WORDS, end = to * RECORD_WORDS;
    /* No more records than there is room for events, so that one test ends the loop. */
    size_t stop = MIN(end, at + (GROUP_MAX_EVENTS - count) * RECORD_WORDS);
    for (; at < stop; count++) {
        const uint64_t *record = &records[at];
        __asm__("" : "+r"(record)); /* or gcc computes each address below from scratch */
        __builtin_prefetch(record + PREFETCH_WORDS);
        uint64_t tag = pack_read(&record[1]) ^ same_cpu, gap = pack_read(&record[0]) - last_ticks;
        if (__builtin_expect(gap > MAX_GAP, 0))
            break;
        if (__builtin_expect(has_two_words_at_most(tag), 1)) {
            struct pack_slot *slot = known_slot(packer, tag, record, has_keys);
            if (!slot)
                break;
            opens = note_event(group, count, gap, slot, at, opens);
            at += RECORD_WORDS;
        } else {
            uint64_t blob_size = tag >> 48;
            size_t length = pack_records_for(tbus_shape_words((uint32_t)tag), blob_size);
            size_t next = at + length * RECORD_WORDS;
            struct pack_slot *slot = known_slot(packer, tag << 16 >> 16, record, has_keys);
            if (__builtin_expect(!slot || blob_size > slot->largest_blob || next > end, 0))
                break;
            opens = note_event(group, count, gap, slot, at | blob_size << 16, opens);
            at = next;
            group->load += slot->load + (uint32_t)blob_size;
            if (__builtin_expect(group->load >= GROUP_LOAD, 0))
                stop = 0;
        }
        last_ticks += gap;
    }
    packer->ticks = last_ticks;
    packer->opens = opens;
    group->count = (uint32_t)count;
    return at / RECORD_WORDS;
}

/* On their own, these loops have the registers that they need. */
static __attribute__((noinline)) size_t note_unkeyed(struct packer *packer, const uint64_t *records,
                                                     size_t from, size_t to)
{
    return note_known(packer, records, from, to, false);
}

static __attribute__((noinline)) size_t note_keyed(struct packer *packer, const uint64_t *records,
                                                   size_t from, size_t to)
{
    return note_known(packer, records, from, to, true);
}

/* Returns how many records the group took. */
static size_t note_group(struct packer *packer, const uint64_t *records, size_t count)
{
    size_t at = 0;
    while (at < count && !group_is_full(&packer->group)) {
        size_t next = (packer->has_keys ? note_keyed : note_unkeyed)(packer, records, at, count);
        if (next == at) {
            const uint64_t *record = records + at * RECORD_WORDS;
            uint64_t tag = pack_read(&record[1]);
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
    batch->closes = (uint32_t)(packer->opens - packer->depth);
    batch->opens = (uint32_t)packer->opens;
    batch->slot_count = packer->slot_count;
    batch->word_count = packer->most_words;
    batch->body_size = packer->size;
}
