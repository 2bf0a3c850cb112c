#include "libsegment/unpack.h"

static size_t most_events_in_group(const struct batch *batch)
{
    uint64_t count = batch->to.written - batch->from.written;
    return count < GROUP_MAX_EVENTS ? count : GROUP_MAX_EVENTS;
}

size_t unpacker_size(const struct batch *batch)
{
    return batch->slot_count * sizeof(struct unpack_slot) + batch->word_count * sizeof(uint64_t) +
           most_events_in_group(batch) * sizeof(struct unpack_event) + batch->body_size +
           UNPACK_PADDING;
}

uint8_t *unpacker_start(struct unpacker *unpacker, const struct batch *batch, void *memory)
{
    struct unpack_slot *slots = memory;
    uint64_t *rows = (uint64_t *)&slots[batch->slot_count];
    struct unpack_event *events = (struct unpack_event *)&rows[batch->word_count];
    uint8_t *body = (uint8_t *)&events[most_events_in_group(batch)];
    memset(body + batch->body_size, 0, UNPACK_PADDING);
    *unpacker = (struct unpacker){.in = {body, body + batch->body_size},
                                  .ticks = batch->first_ticks,
                                  .left = batch->to.written - batch->from.written,
                                  .slot_limit = batch->slot_count,
                                  .word_limit = batch->word_count,
                                  .slots = slots,
                                  .events = events,
                                  .rows = rows};
    return body;
}

void unpacker_free(struct unpacker *unpacker)
{
    free(unpacker->blobs.items);
}

static bool read_new_slots(struct unpacker *unpacker)
{
    struct decoder *in = &unpacker->in;
    uint64_t count = decode_number(in);
    if (count > unpacker->slot_limit - unpacker->slot_count)
        return false;
    for (; count > 0; count--) {
        uint64_t shape = decode_number(in);
        uint32_t words = tbus_shape_words((uint32_t)shape);
        bool keyed = shape & TBUS_SHAPE_KEYED;
        if (shape > UINT32_MAX || words > TBUS_MAX_WORDS || (keyed && words == 0))
            return false;
        unpacker->slots[unpacker->slot_count] = (struct unpack_slot){
            .key = keyed ? decode_number(in) : 0,
            .shape = (uint32_t)shape,
            .successor = &unpacker->slots[unpacker->slot_count],
            .number = (uint16_t)unpacker->slot_count,
            .row_words = (uint8_t)batch_row_words((uint32_t)shape),
        };
        unpacker->slot_count++;
    }
    return unpacker->slot_count > 0;
}

enum order_coding {
    ORDER_OF_SLOTS,
    ORDER_OF_GUESSES, /* 0 where the guess is right, or else the slot plus one */
    ORDER_ABSENT,     /* there is one slot */
};

/* The columns of a group that every event has. */
struct group_columns {
    uint64_t order[GROUP_MAX_EVENTS], gaps[GROUP_MAX_EVENTS];
    uint16_t cpus[GROUP_MAX_EVENTS];
    enum order_coding coding;
};

static bool read_cpus(struct unpacker *unpacker, uint16_t *cpus)
{
    struct decoder *in = &unpacker->in;
    const uint16_t *end = cpus + unpacker->event_count;
    uint64_t changes = decode_number(in);
    if (changes > unpacker->event_count)
        return false;
    for (;; changes--) {
        uint64_t run = changes > 0 ? decode_number(in) : (uint64_t)(end - cpus);
        if (run > (uint64_t)(end - cpus))
            return false;
        for (const uint16_t cpu = unpacker->cpu; run > 0; run--)
            *cpus++ = cpu;
        if (changes == 0)
            return true;
        unpacker->cpu = (uint16_t)decode_number(in);
    }
}

static bool read_order(struct unpacker *unpacker, struct group_columns *columns)
{
    columns->coding = ORDER_ABSENT;
    if (unpacker->slot_count == 1)
        return true;
    uint64_t guessed = decode_number(&unpacker->in);
    columns->coding = guessed ? ORDER_OF_GUESSES : ORDER_OF_SLOTS;
    return guessed <= 1 && column_get_values(&unpacker->in, columns->order, unpacker->event_count);
}

/* One loop, because each guess must wait for the one before, and the rest fits in that time. */
static inline __attribute__((always_inline)) bool join_columns(struct unpacker *unpacker,
                                                               const struct group_columns *columns,
                                                               enum order_coding coding)
{
    const bool guessed = coding == ORDER_OF_GUESSES, absent = coding == ORDER_ABSENT;
    struct unpack_slot *slots = unpacker->slots, *slot = slots;
    struct unpack_event *events = unpacker->events;
    const size_t slot_count = unpacker->slot_count;
    uint64_t ticks = unpacker->ticks;
    for (size_t i = 0; i < slot_count; i++)
        slots[i].in_group = absent ? (uint16_t)unpacker->event_count : 0;
    for (size_t i = 0, count = unpacker->event_count; i < count; i++) {
        uint64_t order = absent ? 0 : columns->order[i];
        if (order >= slot_count + guessed)
            return false;
        if (guessed && order > 0)
            slot->successor = &slots[order - 1];
        slot = guessed ? slot->successor : &slots[order];
        slot->in_group += !absent;
        events[i].ticks = ticks += columns->gaps[i];
        events[i].slot = guessed ? slot->number : (uint16_t)order;
        events[i].cpu = columns->cpus[i];
    }
    unpacker->ticks = ticks;
    return true;
}

static bool read_new_blobs(struct unpacker *unpacker)
{
    struct decoder *in = &unpacker->in;
    for (uint64_t code; (code = decode_number(in)) > 0; in->at += code - 1) {
        if (code - 1 > TBUS_MAX_BLOB || code - 1 > (size_t)(in->end - in->at) ||
            unpacker->blobs.count == BATCH_MAX_EVENTS)
            return false;
        *array_push(&unpacker->blobs) = (struct unpack_blob){in->at, (uint32_t)(code - 1)};
    }
    return !in->failed;
}

bool unpacker_read_events(struct unpacker *unpacker)
{
    struct group_columns columns;
    uint64_t count = decode_number(&unpacker->in);
    if (count == 0 || count > GROUP_MAX_EVENTS || count > unpacker->left)
        return false;
    unpacker->at_start = unpacker->slot_count == 0;
    unpacker->event_count = (uint32_t)count;
    unpacker->left -= count;
    if (!read_new_slots(unpacker) || !read_cpus(unpacker, columns.cpus) ||
        !read_order(unpacker, &columns) || !column_get_values(&unpacker->in, columns.gaps, count) ||
        !read_new_blobs(unpacker))
        return false;
    /* Each call becomes a loop of its own. */
    if (columns.coding == ORDER_ABSENT)
        return join_columns(unpacker, &columns, ORDER_ABSENT);
    if (columns.coding == ORDER_OF_GUESSES)
        return join_columns(unpacker, &columns, ORDER_OF_GUESSES);
    return join_columns(unpacker, &columns, ORDER_OF_SLOTS);
}

static bool are_below(const uint64_t *values, size_t count, uint64_t limit)
{
    bool beyond = false;
    for (size_t i = 0; i < count; i++)
        beyond |= values[i] >= limit;
    return !beyond;
}

/* Passes over the slot's columns unless `decodes`, and fills its rows if `keeps`. */
static bool read_slot(struct unpacker *unpacker, struct unpack_slot *slot, bool decodes, bool keeps)
{
    uint64_t room[GROUP_MAX_EVENTS], *row = slot->row;
    const size_t count = slot->in_group, width = slot->row_words;
    size_t word = 0;
    if (slot->shape & TBUS_SHAPE_KEYED) {
        for (size_t i = 0; keeps && i < count; i++)
            row[i * width] = slot->key;
        word++;
    }
    for (; word < width; word++) {
        uint64_t *column = width == 1 ? row : room;
        if (!column_get_words(&unpacker->in, decodes ? column : NULL, count))
            return false;
        bool names_blobs = word == tbus_shape_words(slot->shape);
        if (decodes && names_blobs && !are_below(column, count, unpacker->blobs.count))
            return false;
        for (size_t i = 0; keeps && width > 1 && i < count; i++)
            row[i * width + word] = column[i];
    }
    return true;
}

static void drop_unwanted_events(struct unpacker *unpacker, bool any_wanted)
{
    struct unpack_event *events = unpacker->events;
    struct unpack_slot *slots = unpacker->slots;
    size_t first = unpacker->at_start, end = unpacker->event_count, kept = first;
    bool keeps_last = unpacker->left == 0 && end > first;
    end -= keeps_last;
    for (size_t i = first; any_wanted && i < end; i++) {
        bool wanted = slots[events[i].slot].wanted;
        events[kept] = events[i];
        kept += wanted;
    }
    if (keeps_last) {
        struct unpack_slot *slot = &slots[events[end].slot];
        size_t width = slot->row_words, rows_before = first && events[0].slot == events[end].slot;
        if (!slot->wanted)
            memmove(slot->row + rows_before * width, slot->row + (slot->in_group - 1U) * width,
                    width * sizeof *slot->row);
        slot->in_group -= !slot->wanted;
        events[kept++] = events[end];
    }
    if (first && !slots[events[0].slot].wanted)
        slots[events[0].slot].in_group--;
    unpacker->dropped = unpacker->event_count - (uint32_t)kept;
    unpacker->event_count = (uint32_t)kept;
}

bool unpacker_read_words(struct unpacker *unpacker, bool check_all)
{
    const struct unpack_event *first = unpacker->events, *last = first + unpacker->event_count - 1;
    size_t words = 0, wanted_events = 0;
    for (size_t i = 0; i < unpacker->slot_count; i++) {
        struct unpack_slot *slot = &unpacker->slots[i];
        if (slot->in_group == 0)
            continue;
        slot->row = unpacker->rows + words;
        words += (size_t)slot->in_group * slot->row_words;
        wanted_events += slot->wanted ? slot->in_group : 0;
        bool keeps = slot->wanted || (unpacker->at_start && i == first->slot) ||
                     (unpacker->left == 0 && i == last->slot);
        if (words > unpacker->word_limit || !read_slot(unpacker, slot, keeps || check_all, keeps))
            return false;
    }
    unpacker->dropped = 0;
    if (wanted_events < unpacker->event_count)
        drop_unwanted_events(unpacker, wanted_events > 0);
    return !unpacker->in.failed;
}
