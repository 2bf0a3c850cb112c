/*
 * The event path for any event, behind the shortcuts of emit_fast.c. Neither calls a libc function
 * on the way, because the program may have wrapped and traced any of them.
 *
 * A begin's token is its ticks. Each thread keeps a stack of checksums of its open begins. A scope
 * whose checksum is on top ends with a bare record, which closes the thread's innermost span. Any
 * other, such as a coroutine's, ends with a record that names its begin by those ticks.
 */
#include <sched.h>

#include "libbus/emit.h"
#include "libbus/unwind/stack.h"

#define RARE __attribute__((noinline, cold))

enum {
    TEXT_KEPT_FOR_LATER_FIELDS = 32,
    MAX_UTF8_CONTINUATION = 3,
};

static uint16_t current_cpu(const struct tbus_writer *self)
{
    if (likely(self->cpu))
        return *self->cpu;
#if defined(__x86_64__)
    return (uint16_t)sched_getcpu(); /* elsewhere that is a system call */
#else
    return TBUS_NO_CPU;
#endif
}

/* The word for a text that has more than `size` bytes. It is cut between characters. */
RARE static uint64_t cut_text(const char *text, const struct tbus_field *field, uint64_t size)
{
    for (int i = 0; field->type == TBUS_TYPE_STR && i < MAX_UTF8_CONTINUATION && size > 0; i++)
        size -= (text[size] & 0xc0) == 0x80;
    return size << TBUS_TEXT_SIZE_SHIFT | TBUS_TEXT_CUT;
}

/* Returns the word for text field `i`, which follows `used` bytes of words and texts. */
INLINE uint64_t measure_text(const struct tbus_site *site, const struct tbus_value *values,
                             size_t i, size_t used)
{
    const char *text = (const char *)(uintptr_t)values[i].bits;
    if (!likely(text))
        return TBUS_TEXT_NULL;
    /* One long text must not leave the fields after it empty. */
    size_t kept = (site->field_count - 1 - i) * TEXT_KEPT_FOR_LATER_FIELDS;
    uint64_t room = TBUS_MAX_EVENT_SIZE - used - kept, size = measure_value(&values[i], room);
    return likely(size <= room) ? size << TBUS_TEXT_SIZE_SHIFT
                                : cut_text(text, &site->fields[i], room);
}

__attribute__((noinline)) uint64_t tbus_text_fields(const struct tbus_site *site)
{
    uint64_t texts = 0;
    for (uint32_t i = 0; i < site->field_count; i++)
        texts |= (uint64_t)tbus_type_is_text(site->fields[i].type) << i;
    return texts;
}

static inline uint64_t stamp(enum tbus_kind kind)
{
    if (!likely(!tbus_program.monotonic))
        return tbus_read_monotonic();
    return likely(!tbus_stamp_is_ordered(kind)) ? tbus_counter() : tbus_counter_ordered();
}

/* Turns a span's start and end into its age and duration, neither of them negative. */
static void backdate(uint64_t *words, const struct tbus_value *values, uint64_t now)
{
    uint64_t end = values[1].bits < now ? values[1].bits : now;
    uint64_t start = values[0].bits < end ? values[0].bits : end;
    words[0] = now - start;
    words[1] = end - start;
}

/* To the nesting, an end that names its begin is a mark. */
static inline enum tbus_kind kind_of(const struct tbus_site *site, uint32_t shape)
{
    if (likely(!(shape & TBUS_SHAPE_CLOSE)))
        return site->kind;
    return shape & TBUS_SHAPE_STRAY ? TBUS_KIND_MARK : TBUS_KIND_END;
}

RARE static uint64_t lose_event(struct tbus_writer *self, const struct tbus_site *site,
                                enum tbus_kind kind)
{
    tbus_count_loss(self, kind);
    return follow_nesting(self, site, kind, tbus_counter());
}

/* A site's events have its fields, but the end of a scope has one word or none. */
static inline size_t word_count(const struct tbus_site *site, uint32_t shape)
{
    return likely(!(shape & TBUS_SHAPE_CLOSE)) ? site->field_count : !!(shape & TBUS_SHAPE_STRAY);
}

/*
 * Writes and publishes an event, or returns false if the block is too short for it. Sizes come from
 * the site and the caller, which no wild write reaches.
 */
INLINE bool put_in_block(struct tbus_writer *self, const struct tbus_site *site, uint32_t shape,
                         const struct tbus_value *values, uint64_t texts, uint64_t *ticks)
{
    const size_t count = word_count(site, shape), header = offsetof(struct tbus_record, words);
    const int64_t space =
        (int64_t)((self->limit - self->head) * sizeof(struct tbus_record) - header);
    size_t used = count * sizeof(uint64_t);
    if (!likely((int64_t)used <= space))
        return false;
    struct tbus_record *record = tbus_record_at(self, self->head);
    uint64_t *out = (uint64_t *)record + 2;
    prefetch_after(record);
    uint64_t tag = tbus_tag(shape, current_cpu(self), 0);
    record->ticks = *ticks = stamp(site->kind);
    for (size_t i = 0; i < count; i++)
        /* NOLINTNEXTLINE(clang-analyzer-core.*): it cannot see that the shape counts the values */
        out[i] = values[i].bits;
    if (!likely(site->kind != TBUS_KIND_SPAN) && count >= 2)
        backdate(out, values, *ticks);
    for (; texts; texts &= texts - 1) {
        size_t i = (unsigned)__builtin_ctzll(texts);
        uint64_t word = measure_text(site, values, i, used), size = word >> TBUS_TEXT_SIZE_SHIFT;
        if (!likely((int64_t)(used + size) <= space))
            return false;
        out[i] = word;
        tbus_copy((uint8_t *)out + used, (const void *)(uintptr_t)values[i].bits, size);
        used += size;
        tag += tbus_tag(0, 0, (uint16_t)size);
    }
    record->tag = tag;
    publish_event(self, header + used);
    return true;
}

RARE static bool make_room(struct tbus_writer *self, const struct tbus_site *site, uint32_t shape,
                           const struct tbus_value *values, uint64_t texts)
{
    size_t used = word_count(site, shape) * sizeof(uint64_t);
    for (; texts; texts &= texts - 1)
        used += measure_text(site, values, (unsigned)__builtin_ctzll(texts), used) >>
                TBUS_TEXT_SIZE_SHIFT;
    return tbus_ring_make_room(self, tbus_event_records(0, (uint32_t)used));
}

/* Stores or counts an event, leaves the writer that the caller entered, and returns the token. */
__attribute__((noinline)) static uint64_t put_event(struct tbus_writer *self,
                                                    const struct tbus_site *site, uint32_t shape,
                                                    const struct tbus_value *values, uint64_t texts)
{
    uint64_t ticks;
    /* Room is made more than once only if another thread lengthens a text meanwhile. */
    while (!likely(put_in_block(self, site, shape, values, texts, &ticks))) {
        if (!make_room(self, site, shape, values, texts)) {
            uint64_t token = lose_event(self, site, kind_of(site, shape));
            leave(self);
            return token;
        }
    }
    leave(self);
    return follow_nesting(self, site, kind_of(site, shape), ticks);
}

uint64_t tbus_emit_anyhow(struct tbus_site *site, uint32_t closing, const struct tbus_value *values)
{
    struct tbus_writer *self = tbus_writer();
    if (self->in_setup)
        return 0;
    bool busy = self->busy, slow = false;
    struct tbus_entry *entry = NULL;
    if (!busy) {
        enter(self);
        if (!tbus_thread_is_attached())
            tbus_thread_attach(false);
        entry = tbus_site_entry(site);
    }

    uint64_t token;
    /* Attached before and after: so the entry and the ring are in the same region. */
    if (entry && tbus_thread_is_attached() && self->ring &&
        (closing || values || site->field_count == 0)) {
        uint32_t id = tbus_id_in(self->table, entry);
        uint32_t shape = closing
                             ? id | closing | (uint32_t)(values != NULL) << TBUS_SHAPE_WORDS_SHIFT
                             : tbus_shape_of(id, site->fields, site->field_count);
        slow = tbus_ends_slow_span(self, site, entry, closing, values);
        token = put_event(self, site, shape, values, closing ? 0 : tbus_text_fields(site));
    } else {
        token = lose_event(self, site, kind_of(site, closing));
        if (!busy)
            leave(self);
    }
    if (slow || site->kind == TBUS_KIND_TRIGGER)
        tbus_raise_trigger((entry ? tbus_entry_id(entry) : 0) | (slow ? TBUS_TRIGGER_SLOW : 0));
    return token;
}

__attribute__((noinline)) static uint64_t emit_after_asking(struct tbus_site *site,
                                                            const struct tbus_value *values)
{
    return tbus_enabled(site) ? tbus_emit_anyhow(site, 0, values) : 0;
}

INLINE uint64_t emit_through(struct tbus_writer *self, struct tbus_site *site,
                             const struct tbus_value *values, uint64_t texts)
{
    const uint32_t *gate = __atomic_load_n(&site->gate, __ATOMIC_ACQUIRE); /* see point_at() */
    uint32_t state = __atomic_load_n(gate, __ATOMIC_RELAXED);
    if (!likely(state > TBUS_GATE_WATCHED && values && !self->busy &&
                is_current(self, gate, self->table_size)))
        return emit_after_asking(site, values);
    enter(self);
    return put_event(self, site, shape_in(state), values, texts);
}

/* Apart, so that only those who must search for their writer save registers for that. */
__attribute__((noinline)) static uint64_t
emit_after_search(struct tbus_site *site, const struct tbus_value *values, uint64_t texts)
{
    return tbus_is_on_(site) ? emit_through(tbus_find_writer(), site, values, texts) : 0;
}

static uint64_t emit_fields(struct tbus_site *site, const struct tbus_value *values, uint64_t texts)
{
    if (likely(tbus_writer_is_thread_local()))
        return emit_through(tbus_thread_local_writer(), site, values, texts);
    return emit_after_search(site, values, texts);
}

/* Fills in the operand with the stack, from the frame that `caller` returns to. */
__attribute__((noinline)) static uint64_t emit_stack(struct tbus_site *site,
                                                     const struct tbus_value *given, uint64_t texts,
                                                     const void *caller)
{
    if (!tbus_is_on_(site))
        return 0;
    uint64_t ids[TBUS_MAX_STACK_DEPTH + 1];
    struct tbus_value values[TBUS_MAX_WORDS];
    values[0] = (struct tbus_value){(uintptr_t)ids, tbus_walk_caller(caller, ids) * sizeof *ids};
    if (given)
        tbus_copy(values + 1, given + 1, (site->field_count - 1) * sizeof *values);
    return emit_fields(site, given || site->field_count == 1 ? values : NULL, texts);
}

uint64_t tbus_emit_fields_slowly(struct tbus_site *site, const struct tbus_value *values,
                                 uint64_t texts, const void *caller)
{
    if (likely(site->kind != TBUS_KIND_STACK))
        return emit_fields(site, values, texts);
    return emit_stack(site, values, texts, caller);
}

uint64_t tbus_emit(struct tbus_site *site, const struct tbus_value *values)
{
    uint64_t texts = tbus_text_fields(site);
    if (likely(values && site->kind != TBUS_KIND_STACK))
        return tbus_emit_fields_(site, values, texts);
    return tbus_emit_fields_slowly(site, values, texts, __builtin_return_address(0));
}

uint64_t tbus_emit_pair_slowly(struct tbus_site *site, uint64_t first, uint64_t second)
{
    const struct tbus_value values[] = {{first, TBUS_UNTIL_NUL}, {second, TBUS_UNTIL_NUL}};
    return tbus_emit(site, site->field_count <= 2 ? values : NULL);
}

void tbus_scope_end_slowly(struct tbus_site *site, uint64_t token)
{
    /* Token 0: the site was disabled between its test and its begin. */
    if (token == 0)
        return;
    if (tbus_thread_is_attached() && *innermost_scope(tbus_writer()) == scope_checksum(site, token))
        tbus_emit_anyhow(site, TBUS_SHAPE_CLOSE, NULL);
    else
        tbus_emit_anyhow(site, TBUS_SHAPE_CLOSE | TBUS_SHAPE_STRAY,
                         &(struct tbus_value){token & TBUS_STAMP_MASK});
}

void tbus_task_switch(uint64_t task)
{
    static const struct tbus_field operand = {"id", TBUS_TYPE_U64};
    static struct tbus_site site = {
        &tbus_program.closed_gate, "tracebus.task", "", &operand, 0, TBUS_KIND_TASK, 1};
    if (!tbus_is_on_(&site))
        return;
    /* The scopes that are open belong to another task now, so their ends must name them. */
    *innermost_scope(tbus_writer()) = 0;
    tbus_emit_pair(&site, task, 0);
}
