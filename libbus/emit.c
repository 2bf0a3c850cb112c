/* The event path: one record written in place, or the general case behind it. */
#include <sched.h>
#include <string.h>

#include "libbus/state.h"

#define likely(condition) __builtin_expect(!!(condition), 1)

enum {
    TEXT_KEPT_FOR_LATER_FIELDS = 32,
    MAX_UTF8_CONTINUATION = 3,
    PREFETCH_RECORDS = 32,
};

/* The fences order these against a signal handler on this thread, and cost nothing. */
static inline void enter(struct tbus_writer *self)
{
    self->busy = true;
    atomic_signal_fence(memory_order_seq_cst);
}

static inline void leave(struct tbus_writer *self)
{
    atomic_signal_fence(memory_order_seq_cst);
    self->busy = false;
}

static inline bool is_plainly_on(uint32_t gate)
{
    return gate > TBUS_GATE_OFF && !(gate & TBUS_GATE_WATCHED);
}

/* Whether the gate, this thread and the process all belong to one region: false after a fork. */
static inline bool is_current(const struct tbus_writer *self, const uint32_t *gate)
{
    return (uintptr_t)gate - (uintptr_t)self->table < self->fast_table_size &&
           self->table == atomic_load_explicit(&tbus_process()->table, memory_order_relaxed);
}

/* Takes a line back from writerd's cache. Unless told the CPU, compilers prefetch only to read. */
static inline void prefetch_to_write(const void *address)
{
#if defined(__x86_64__)
    __asm__("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

static inline bool put_record(struct tbus_writer *self, uint32_t shape, uint64_t first,
                              uint64_t second)
{
    if (!likely(!self->busy))
        return false;
    enter(self);
    uint64_t head = self->head;
    bool fits = likely(head < self->limit);
    if (fits) {
        struct tbus_record *record = &self->ring->records[head & self->mask];
        prefetch_to_write(record + PREFETCH_RECORDS);
        record->tag = tbus_tag(shape, (uint16_t)*self->cpu, 0);
        record->words[0] = first;
        record->words[1] = second;
        record->ticks = tbus_counter();
        tbus_publish(self, head + 1);
    }
    leave(self);
    return fits;
}

static uint16_t current_cpu(const struct tbus_writer *self)
{
    if (likely(self->cpu))
        return (uint16_t)*self->cpu;
#if defined(__x86_64__)
    return (uint16_t)sched_getcpu(); /* elsewhere that is a system call */
#else
    return TBUS_NO_CPU;
#endif
}

/* Returns the word for a text field that may take `room` bytes. */
static uint64_t measure_text(const struct tbus_value *value, enum tbus_type type, uint32_t room)
{
    const char *text = (const char *)(uintptr_t)value->bits;
    if (!text)
        return TBUS_TEXT_NULL;
    uint64_t size = value->size == TBUS_UNTIL_NUL ? strnlen(text, room + 1) : value->size;
    if (size <= room)
        return size << TBUS_TEXT_SIZE_SHIFT;
    size = room;
    /* Cut between characters. */
    for (int i = 0; type == TBUS_TYPE_STR && i < MAX_UTF8_CONTINUATION && size > 0; i++)
        size -= (text[size] & 0xc0) == 0x80;
    return size << TBUS_TEXT_SIZE_SHIFT | TBUS_TEXT_CUT;
}

/* Gives each text field its word, and returns the size of them all. */
static uint32_t measure_texts(const struct tbus_site *site, const struct tbus_value *values,
                              uint64_t *words)
{
    uint32_t size = 0, room = TBUS_MAX_EVENT_SIZE - site->field_count * (uint32_t)sizeof *words;
    for (uint32_t i = 0, count = site->field_count; i < count; i++) {
        enum tbus_type type = site->fields[i].type;
        if (!tbus_type_is_text(type))
            continue;
        /* One long text must not leave the fields after it empty. */
        uint32_t kept = (count - 1 - i) * TEXT_KEPT_FOR_LATER_FIELDS;
        words[i] = measure_text(&values[i], type, room - size - kept);
        size += (uint32_t)(words[i] >> TBUS_TEXT_SIZE_SHIFT);
    }
    return size;
}

static uint64_t stamp(enum tbus_kind kind)
{
    bool receives = kind == TBUS_KIND_FLOW_STEP || kind == TBUS_KIND_FLOW_END;
    return receives && !tbus_program.monotonic ? tbus_counter_ordered() : tbus_read_clock();
}

/* Turns a span's start and end into its age and duration, neither of them negative. */
static void backdate(uint64_t *words, const struct tbus_value *values, uint64_t now)
{
    uint64_t end = values[1].bits < now ? values[1].bits : now;
    uint64_t start = values[0].bits < end ? values[0].bits : end;
    words[0] = now - start;
    words[1] = end - start;
}

/* Puts each text field's word in place of its address, and the texts after all the words. */
static void copy_texts(uint64_t *out, const struct tbus_site *site, const struct tbus_value *values,
                       const uint64_t *words)
{
    uint32_t count = site->field_count;
    uint8_t *blob = (uint8_t *)(out + count);
    for (uint32_t i = 0; i < count; i++) {
        if (!tbus_type_is_text(site->fields[i].type))
            continue;
        out[i] = words[i]; /* NOLINT(clang-analyzer-core.uninitialized.Assign): measured */
        if (words[i] >> TBUS_TEXT_SIZE_SHIFT)
            blob = mempcpy(blob, (const void *)(uintptr_t)values[i].bits,
                           words[i] >> TBUS_TEXT_SIZE_SHIFT);
    }
}

/* Stores or counts an event of any shape. Sizes come from the site, which no wild write reaches. */
static void write_event(struct tbus_writer *self, const struct tbus_site *site, uint32_t shape,
                        const struct tbus_value *values)
{
    bool closing = shape & TBUS_SHAPE_CLOSE, has_text = shape & TBUS_SHAPE_BLOB;
    enum tbus_kind kind = closing ? TBUS_KIND_END : site->kind;
    uint32_t count = closing ? 0 : site->field_count;
    uint64_t text_words[TBUS_MAX_WORDS];
    uint32_t blob_size = has_text ? measure_texts(site, values, text_words) : 0;
    uint32_t records = tbus_event_records(count, blob_size);
    if (!likely(self->head + records <= self->limit) && !tbus_ring_make_room(self, records)) {
        tbus_count_loss(self, kind);
        return;
    }

    uint64_t head = self->head, now = stamp(kind);
    uint64_t *out = (uint64_t *)&self->ring->records[head & self->mask];
    *out++ = now;
    *out++ = tbus_tag(shape, current_cpu(self), (uint16_t)blob_size);
    for (uint32_t i = 0; i < count; i++)
        out[i] = values[i].bits; /* NOLINT(clang-analyzer-core.uninitialized.Assign): one each */
    if (kind == TBUS_KIND_SPAN)
        backdate(out, values, now);
    if (has_text)
        copy_texts(out, site, values, text_words);
    self->lane->fillers += records - 1;
    tbus_publish(self, head + records);
}

uint64_t tbus_emit_anyhow(struct tbus_site *site, uint32_t closing, const struct tbus_value *values)
{
    struct tbus_writer *self = &tbus_self;
    enum tbus_kind kind = closing ? TBUS_KIND_END : site->kind;
    struct tbus_entry *entry = NULL;
    bool slow = false;
    if (self->busy) {
        tbus_count_loss(self, kind);
    } else {
        enter(self);
        if (!tbus_thread_is_attached())
            tbus_thread_attach();
        entry = tbus_site_entry(site);
        /* Attached before and after: so the entry and the ring are in the same region. */
        if (tbus_thread_is_attached() && self->ring && entry &&
            (closing || values || site->field_count == 0)) {
            uint32_t id = tbus_id_in(self->table, entry), count = closing ? 0 : site->field_count;
            write_event(self, site, tbus_shape_of(id, site->fields, count) | closing, values);
            slow = tbus_ends_slow_span(self, site, entry, kind, values);
        } else {
            tbus_count_loss(self, kind);
        }
        leave(self);
    }
    if (slow || kind == TBUS_KIND_TRIGGER)
        tbus_raise_trigger((entry ? tbus_entry_id(entry) : 0) | (slow ? TBUS_TRIGGER_SLOW : 0));
    return self->token | 1;
}

uint64_t tbus_emit(struct tbus_site *site, const struct tbus_value *values)
{
    if (!likely(site->kind != TBUS_KIND_STACK))
        return tbus_emit_stack(site, values, __builtin_return_address(0));
    struct tbus_writer *self = &tbus_self;
    const uint32_t *gate = __atomic_load_n(&site->gate, __ATOMIC_ACQUIRE); /* see point_at() */
    uint32_t state = __atomic_load_n(gate, __ATOMIC_RELAXED);
    if (!likely(is_plainly_on(state) && values && !self->busy && is_current(self, gate)))
        return tbus_enabled(site) ? tbus_emit_anyhow(site, 0, values) : 0;
    enter(self);
    write_event(self, site, state & ~TBUS_GATE_FAST, values);
    leave(self);
    return self->token;
}

__attribute__((noinline)) static uint64_t emit_pair_slowly(struct tbus_site *site, uint64_t first,
                                                           uint64_t second)
{
    const struct tbus_value values[] = {{first, TBUS_UNTIL_NUL}, {second, TBUS_UNTIL_NUL}};
    return tbus_emit(site, site->field_count <= 2 ? values : NULL);
}

uint64_t tbus_emit_pair(struct tbus_site *site, uint64_t first, uint64_t second)
{
    struct tbus_writer *self = &tbus_self;
    const uint32_t *gate = __atomic_load_n(&site->gate, __ATOMIC_ACQUIRE); /* see point_at() */
    uint32_t state = __atomic_load_n(gate, __ATOMIC_RELAXED);
    if (likely(state & TBUS_GATE_FAST && is_current(self, gate) &&
               put_record(self, state & ~TBUS_GATE_FAST, first, second)))
        return self->token;
    return emit_pair_slowly(site, first, second);
}

__attribute__((noinline)) static void end_scope_slowly(struct tbus_site *site, uint64_t token)
{
    /* Token 0: the site was disabled between its test and its begin. */
    if (token == 0)
        return;
    bool stray = token != tbus_self.token || !tbus_thread_is_attached();
    tbus_emit_anyhow(site, stray ? TBUS_SHAPE_CLOSE | TBUS_SHAPE_STRAY : TBUS_SHAPE_CLOSE, NULL);
}

void tbus_scope_end(struct tbus_site *site, uint64_t token)
{
    struct tbus_writer *self = &tbus_self;
    const uint32_t *gate = __atomic_load_n(&site->gate, __ATOMIC_ACQUIRE); /* see point_at() */
    uint32_t state = __atomic_load_n(gate, __ATOMIC_RELAXED);
    if (!likely(is_plainly_on(state) && token == self->token && is_current(self, gate) &&
                put_record(self, (state & TBUS_SHAPE_SITE_MASK) | TBUS_SHAPE_CLOSE, 0, 0)))
        end_scope_slowly(site, token);
}
