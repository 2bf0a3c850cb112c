/* The first pass of pack.h. It reads each event's ticks, tag and key once, and trusts none. */
#include "libsegment/pack.h"

enum {
    RECORD_WORDS = PACK_RECORD_SIZE / sizeof(uint64_t),
    MAX_GAP_BITS = 32, /* a longer silence, or a step back, starts a new batch */
    PREFETCH_RECORDS = 64,
    /* A group ends once it has passed one of these. */
    GROUP_MORE_WORDS = 2048,
    GROUP_BLOB_BYTES = 24 << 10,
};

_Static_assert(2 * GROUP_MAX_EVENTS + GROUP_MORE_WORDS + TBUS_MAX_WORDS <= GROUP_MAX_WORDS,
               "a reader must have room for a group's words");
/* A word takes at most 14 bytes, in a column of four; all else about an event at most 32. */
_Static_assert(PACK_TARGET_SIZE + 14 * GROUP_MAX_WORDS + 32 * GROUP_MAX_EVENTS + GROUP_BLOB_BYTES +
                       TBUS_MAX_BLOB <=
                   BATCH_MAX_BODY,
               "the group that passes the target size must still fit");

void packer_start(struct packer *packer, uint64_t first_ticks)
{
    for (uint32_t i = 0; i < packer->slot_count; i++)
        packer->buckets[packer->slots[i].bucket] = 0;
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
    uint32_t words = tbus_shape_words(shape);
    uint16_t number = (uint16_t)packer->slot_count++;
    packer->slots[number] = (struct pack_slot){
        .shape = shape,
        .key = key,
        .bucket = (uint16_t)bucket,
        .successor = number,
        .trial_successor = number,
        .step = (int8_t)tbus_depth_step(shape, kind),
        .is_long = shape & TBUS_SHAPE_BLOB || words > 2,
        .backdated = tbus_kind_traits(kind)->family == TBUS_FAMILY_BACKDATED && words > 0,
    };
    return packer->buckets[bucket] = number + 1;
}

static inline void note_event(struct packer *packer, uint32_t count, uint64_t gap, uint32_t number,
                              struct pack_place place)
{
    packer->group.gaps[count] = gap;
    packer->group.notes[count] =
        (struct pack_note){(uint16_t)number, (uint16_t)packer->slots[number].in_group++, place};
}

/* Returns whether the group has room for more. */
static inline bool note_long_event(struct pack_group *group, uint32_t shape, uint32_t blob_size)
{
    uint32_t words = batch_row_words(shape);
    group->more_words += words > 2 ? words - 2 : 0;
    group->blob_bytes += blob_size;
    return group->more_words < GROUP_MORE_WORDS && group->blob_bytes < GROUP_BLOB_BYTES;
}

static bool group_is_full(const struct pack_group *group)
{
    return group->count == GROUP_MAX_EVENTS || group->more_words >= GROUP_MORE_WORDS ||
           group->blob_bytes >= GROUP_BLOB_BYTES;
}

static bool body_is_full(const struct packer *packer)
{
    return packer->size >= PACK_TARGET_SIZE || packer->count > BATCH_MAX_EVENTS - GROUP_MAX_EVENTS;
}

/* Notes any event, in a group that is not full. False if it must go into a new batch. */
static bool note_slowly(struct packer *packer, uint64_t ticks, uint64_t tag, uint64_t first_word,
                        size_t record, enum tbus_kind kind)
{
    struct pack_group *group = &packer->group;
    uint32_t shape = (uint32_t)tag;
    uint16_t cpu = (uint16_t)(tag >> 32), blob_size = (uint16_t)(tag >> 48);
    if ((ticks - packer->ticks) >> MAX_GAP_BITS)
        return false;
    uint32_t found = find_slot(packer, shape, shape & TBUS_SHAPE_KEYED ? first_word : 0, kind);
    if (!found)
        return false;
    if (cpu != packer->cpu) {
        group->cpu_changes[group->cpu_change_count].event = (uint16_t)group->count;
        group->cpu_changes[group->cpu_change_count++].cpu = cpu;
        packer->cpu = cpu;
    }
    note_event(packer, group->count++, ticks - packer->ticks, found - 1,
               (struct pack_place){(uint16_t)record, blob_size});
    note_long_event(group, shape, blob_size);
    packer->ticks = ticks;
    return true;
}

/* Notes events from record `at` on while they are ordinary. Returns where it stopped. */
static __attribute__((noinline)) size_t note_quickly(struct packer *packer, const uint64_t *records,
                                                     size_t at, size_t end)
{
    struct pack_group *group = &packer->group;
    const uint64_t same_cpu = (uint64_t)packer->cpu << 32;
    uint64_t last_ticks = packer->ticks;
    uint32_t count = group->count;
    for (bool room = !group_is_full(group); room && at < end && count < GROUP_MAX_EVENTS; count++) {
        const uint64_t *record = records + at * RECORD_WORDS;
        __builtin_prefetch(record + (size_t)PREFETCH_RECORDS *
                                        RECORD_WORDS); /* they are in another core's cache */
        uint64_t ticks = pack_read(&record[0]), tag = pack_read(&record[1]) ^ same_cpu;
        uint32_t shape = (uint32_t)tag;
        uint64_t key = pack_read(&record[2]) & -(uint64_t) !!(shape & TBUS_SHAPE_KEYED);
        uint32_t found = packer->buckets[first_bucket(shape, key)];
        if (!found)
            break;
        const struct pack_slot *slot = &packer->slots[found - 1];
        uint64_t gap = ticks - last_ticks;
        if (slot->key != key || gap >> MAX_GAP_BITS)
            break;

        struct pack_place place = {(uint16_t)at};
        if (__builtin_expect(tag == slot->shape && !slot->is_long, 1)) {
            at++;
        } else {
            uint32_t length = pack_event_records(tag, end - at);
            if (tag << 16 != (uint64_t)slot->shape << 16 || length == 0)
                break;
            at += length;
            place.blob_size = (uint16_t)(tag >> 48);
            room = note_long_event(group, shape, place.blob_size);
        }
        note_event(packer, count, gap, found - 1, place);
        last_ticks = ticks;
    }
    packer->ticks = last_ticks;
    group->count = count;
    return at;
}

/* Returns how many records the group took. */
static size_t note_group(struct packer *packer, const uint64_t *records, size_t count)
{
    for (size_t at = 0;;) {
        at = note_quickly(packer, records, at, count);
        if (at == count || group_is_full(&packer->group))
            return at;
        const uint64_t *record = records + at * RECORD_WORDS;
        uint64_t tag = pack_read(&record[1]);
        uint32_t length = pack_event_records(tag, count - at);
        if (length == 0 ||
            !note_slowly(packer, pack_read(&record[0]), tag, pack_read(&record[2]), at, 0))
            return at;
        at += length;
    }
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
        !note_slowly(packer, event->ticks, tag, words > 0 ? event->words[0] : 0, packer->staged,
                     event->kind))
        return false;

    uint64_t *record = packer->stage + (size_t)packer->staged * RECORD_WORDS;
    record[0] = event->ticks;
    for (uint32_t i = 0; i < words; i++)
        record[2 + i] = event->words[i];
    if (blob_size > 0)
        memcpy(&record[2 + words], event->blob, blob_size);
    packer->staged += ((2 + words) * 8 + blob_size + PACK_RECORD_SIZE - 1) / PACK_RECORD_SIZE;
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
