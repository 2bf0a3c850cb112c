/*
 * The entry points of the macros. They store the usual event, and leave any other to emit.c.
 *
 * On Intel's CPUs a read of the counter waits for all earlier instructions, and only about three
 * dependent loads hide behind it. So each path reads it as soon as the writer is marked as busy,
 * and checks the rest afterwards. That work then overlaps with whatever the program does next.
 */
#include "libbus/emit.h"

enum {
    MOST_RECORDS = 32, /* of an event here; so short an event never has a text to cut */
};

/* Enters the writer and reads the counter. If it returns false, it has left the writer again. */
INLINE bool start_event(struct tbus_writer *self, const uint32_t *gate, uint64_t records,
                        bool is_ordered, uint64_t *ticks)
{
    if (!likely(!self->busy))
        return false;
    enter(self);
    *ticks = is_ordered ? tbus_counter_ordered() : tbus_counter();
    atomic_signal_fence(memory_order_seq_cst); /* or the compiler moves the loads before it */
    if (is_current(self, gate, self->fast_table_size) &&
        likely(self->head + records - 1 < self->limit))
        return true;
    leave(self);
    return false;
}

/* Starts the record at the head. */
INLINE struct tbus_record *put_header(const struct tbus_writer *self, uint32_t shape,
                                      uint64_t ticks)
{
    struct tbus_record *record = tbus_record_at(self, self->head);
    prefetch_after(record);
    record->ticks = ticks;
    record->tag = tbus_tag(shape, *self->cpu, 0);
    return record;
}

INLINE bool put_pair(struct tbus_writer *self, const uint32_t *gate, uint32_t shape, uint64_t first,
                     uint64_t second, bool is_ordered, uint64_t *ticks)
{
    if (!start_event(self, gate, 1, is_ordered, ticks))
        return false;
    uint64_t head = self->head;
    struct tbus_record *record = put_header(self, shape, *ticks);
    record->words[0] = first;
    __asm__("" : "+r"(second)); /* two stores cost less than making a vector of them */
    record->words[1] = second;
    tbus_publish(self, head + 1);
    leave(self);
    return true;
}

/* Whether the gate has that shortcut, and a shape of two words at most and no blob. */
INLINE bool is_pair_of(uint32_t gate, uint32_t shortcut)
{
    return gate - shortcut < 3U << TBUS_SHAPE_WORDS_SHIFT;
}

uint64_t tbus_emit_pair(struct tbus_site *site, uint64_t first, uint64_t second)
{
    const uint32_t *gate = __atomic_load_n(&site->gate, __ATOMIC_ACQUIRE); /* see point_at() */
    uint32_t state = __atomic_load_n(gate, __ATOMIC_RELAXED);
    struct tbus_writer *self = tbus_thread_local_writer();
    uint64_t ticks;
    if (likely(is_pair_of(state, TBUS_GATE_FAST))) {
        if (likely(put_pair(self, gate, state - TBUS_GATE_FAST, first, second, false, &ticks)))
            return TOKEN_BIT;
    } else if (likely(is_pair_of(state & ~TBUS_SHAPE_KEYED, TBUS_GATE_NESTS))) {
        if (likely(put_pair(self, gate, shape_in(state), first, second, false, &ticks)))
            return follow_nesting(
                self, site, likely(site->kind == TBUS_KIND_BEGIN) ? TBUS_KIND_BEGIN : TBUS_KIND_END,
                ticks);
    } else if (is_pair_of(state, TBUS_GATE_ORDERED)) {
        if (likely(put_pair(self, gate, shape_in(state), first, second, true, &ticks)))
            return TOKEN_BIT;
    }
    return tbus_emit_pair_slowly(site, first, second);
}

void tbus_scope_end(struct tbus_site *site, uint64_t token)
{
    const uint32_t *gate = __atomic_load_n(&site->gate, __ATOMIC_ACQUIRE); /* see point_at() */
    uint32_t state = __atomic_load_n(gate, __ATOMIC_RELAXED);
    struct tbus_writer *self = tbus_thread_local_writer();
    uint64_t ticks;
    if (likely(state & TBUS_GATE_FAST && start_event(self, gate, 1, false, &ticks))) {
        uint64_t head = self->head;
        if (likely(*innermost_scope(self) == scope_checksum(site, token))) {
            put_header(self, (state & TBUS_SHAPE_SITE_MASK) | TBUS_SHAPE_CLOSE, ticks);
            tbus_publish(self, head + 1);
            self->scope_depth--;
            leave(self);
            return;
        }
        leave(self);
    }
    tbus_scope_end_slowly(site, token);
}

/* Starts an event of MOST_RECORDS at most. Returns false if it is for the slow path. */
INLINE bool start_long_event(const struct tbus_site *site, struct tbus_record **record)
{
    const uint32_t *gate = __atomic_load_n(&site->gate, __ATOMIC_ACQUIRE); /* see point_at() */
    uint32_t state = __atomic_load_n(gate, __ATOMIC_RELAXED);
    struct tbus_writer *self = tbus_thread_local_writer();
    uint64_t ticks;
    if (!likely(state & TBUS_GATE_FAST) || !start_event(self, gate, MOST_RECORDS, false, &ticks))
        return false;
    *record = put_header(self, shape_in(state), ticks);
    return true;
}

INLINE uint64_t finish_long_event(const struct tbus_site *site, const struct tbus_record *record,
                                  const void *end)
{
    struct tbus_writer *self = tbus_thread_local_writer();
    uint64_t ticks = record->ticks;
    publish_event(self, (size_t)((const char *)end - (const char *)record));
    leave(self);
    bool nests = site->kind == TBUS_KIND_BEGIN || site->kind == TBUS_KIND_END;
    return likely(!nests) ? TOKEN_BIT : follow_nesting(self, site, site->kind, ticks);
}

/* Apart, so that only events with text save registers for it. */
__attribute__((noinline)) static uint64_t emit_texts(struct tbus_site *site,
                                                     const struct tbus_value *values,
                                                     uint64_t texts, const void *caller)
{
    struct tbus_record *record;
    if (!start_long_event(site, &record))
        return tbus_emit_fields_slowly(site, values, texts, caller);
    uint64_t *word = (uint64_t *)record + 2;
    uint8_t *blob = (uint8_t *)(word + site->field_count), *out = blob;
    for (const struct tbus_value *value = values; (uint8_t *)word < blob;
         word++, value++, texts >>= 1) {
        *word = value->bits;
        if (!(texts & 1))
            continue;
        uint64_t room = (uint64_t)((uint8_t *)(record + MOST_RECORDS) - out), size;
        if (!likely(value->bits) || !likely((size = measure_value(value, room)) <= room)) {
            leave(tbus_thread_local_writer());
            return tbus_emit_fields_slowly(site, values, tbus_text_fields(site), NULL);
        }
        *word = size << TBUS_TEXT_SIZE_SHIFT;
        out = tbus_copy(out, (const void *)(uintptr_t)value->bits, size);
    }
    record->tag += tbus_tag(0, 0, (uint16_t)(out - blob));
    return finish_long_event(site, record, out);
}

uint64_t tbus_emit_fields_(struct tbus_site *site, const struct tbus_value *values, uint64_t texts)
{
    if (texts)
        return emit_texts(site, values, texts, __builtin_return_address(0));
    struct tbus_record *record;
    if (!start_long_event(site, &record))
        return tbus_emit_fields_slowly(site, values, 0, __builtin_return_address(0));
    uint64_t *words = (uint64_t *)record + 2;
    size_t count = site->field_count;
    for (size_t i = 0; i < count; i++)
        words[i] = values[i].bits;
    return finish_long_event(site, record, words + count);
}
