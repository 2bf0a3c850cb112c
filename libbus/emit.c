/*
 * The event path: one record written in place, or the general case behind it. It calls no libc
 * function on the way, because the program may have wrapped and traced any of them.
 *
 * A begin's token is its ticks. Each thread keeps a stack of checksums of its open begins. A scope
 * whose checksum is on top ends with a bare record, which closes the thread's innermost span. Any
 * other, such as a coroutine's, ends with a record that names its begin by those ticks.
 */
#include <sched.h>

#include "libbus/state.h"
#include "libbus/text.h"
#include "libbus/unwind/stack.h"

#define TOKEN_BIT (UINT64_C(1) << 63) /* keeps a token from being 0 */
#define INLINE static inline __attribute__((always_inline))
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

static inline uint32_t scope_checksum(const struct tbus_site *site, uint64_t token)
{
    return (uint32_t)(token ^ (uintptr_t)site);
}

static inline uint32_t *innermost_scope(struct tbus_writer *self)
{
    return &self->scopes[self->scope_depth % TBUS_SCOPE_DEPTH];
}

/* Keeps the stack of open begins, whether or not the event was stored, and returns its token. */
static inline uint64_t follow_nesting(struct tbus_writer *self, const struct tbus_site *site,
                                      enum tbus_kind kind, uint64_t ticks)
{
    if (kind == TBUS_KIND_BEGIN) {
        self->scope_depth++;
        *innermost_scope(self) = scope_checksum(site, ticks);
    } else if (kind == TBUS_KIND_END) {
        self->scope_depth--;
    }
    return ticks | TOKEN_BIT;
}

INLINE bool put_record(struct tbus_writer *self, uint32_t shape, uint64_t first, uint64_t second,
                       uint64_t *ticks)
{
    if (!likely(!self->busy))
        return false;
    enter(self);
    uint64_t head = self->head;
    bool fits = likely(head < self->limit);
    if (fits) {
        struct tbus_record *record = &self->records[head & self->mask];
        prefetch_to_write(record + PREFETCH_RECORDS);
        record->tag = tbus_tag(shape, (uint16_t)*self->cpu, 0);
        record->words[0] = first;
        record->words[1] = second;
        record->ticks = *ticks = tbus_counter();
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
INLINE uint64_t measure_text(const struct tbus_value *value, const struct tbus_field *field,
                             uint32_t room)
{
    const char *text = (const char *)(uintptr_t)value->bits;
    if (!likely(text))
        return TBUS_TEXT_NULL;
    uint64_t size = value->size;
    if (size > INT64_MAX) {
        uint64_t array = TBUS_UNTIL_NUL - size;
        size = tbus_text_size(text, array && array <= room ? array : room + 1);
    }
    if (likely(size <= room))
        return size << TBUS_TEXT_SIZE_SHIFT;
    size = room;
    /* Cut between characters. */
    for (int i = 0; field->type == TBUS_TYPE_STR && i < MAX_UTF8_CONTINUATION && size > 0; i++)
        size -= (text[size] & 0xc0) == 0x80;
    return size << TBUS_TEXT_SIZE_SHIFT | TBUS_TEXT_CUT;
}

/* Gives each text field its word, and returns the size of them all. */
INLINE uint32_t measure_texts(const struct tbus_site *site, const struct tbus_value *values,
                              uint64_t texts, uint64_t *words)
{
    uint32_t count = site->field_count;
    uint32_t size = 0, room = TBUS_MAX_EVENT_SIZE - count * (uint32_t)sizeof *words;
    for (; texts; texts &= texts - 1) {
        uint32_t i = (uint32_t)__builtin_ctzll(texts);
        /* One long text must not leave the fields after it empty. */
        uint32_t kept = (count - 1 - i) * TEXT_KEPT_FOR_LATER_FIELDS;
        words[i] = measure_text(&values[i], &site->fields[i], room - size - kept);
        size += (uint32_t)(words[i] >> TBUS_TEXT_SIZE_SHIFT);
    }
    return size;
}

__attribute__((noinline)) static uint64_t text_fields(const struct tbus_site *site)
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
    return tbus_stamp_is_ordered(kind) ? tbus_counter_ordered() : tbus_counter();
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
INLINE void copy_texts(uint64_t *out, uint32_t count, const struct tbus_value *values,
                       uint64_t texts, const uint64_t *words)
{
    void *blob = out + count;
    for (; texts; texts &= texts - 1) {
        uint32_t i = (uint32_t)__builtin_ctzll(texts);
        out[i] = words[i]; /* NOLINT(clang-analyzer-core.uninitialized.Assign): measured */
        blob = tbus_copy(blob, (const void *)(uintptr_t)values[i].bits,
                         words[i] >> TBUS_TEXT_SIZE_SHIFT);
    }
}

/* To the nesting, an end that names its begin is a mark. */
static inline enum tbus_kind kind_of(const struct tbus_site *site, uint32_t shape)
{
    if (likely(!(shape & TBUS_SHAPE_CLOSE)))
        return site->kind;
    return shape & TBUS_SHAPE_STRAY ? TBUS_KIND_MARK : TBUS_KIND_END;
}

__attribute__((noinline)) static uint64_t
lose_event(struct tbus_writer *self, const struct tbus_site *site, enum tbus_kind kind)
{
    tbus_count_loss(self, kind);
    return follow_nesting(self, site, kind, tbus_counter());
}

/*
 * Stores or counts an event of any shape, leaves the writer that the caller entered, and returns
 * the token. Sizes come from the site and the caller, which no wild write reaches.
 */
__attribute__((noinline)) static uint64_t put_event(struct tbus_writer *self,
                                                    const struct tbus_site *site, uint32_t shape,
                                                    const struct tbus_value *values, uint64_t texts)
{
    enum tbus_kind kind = kind_of(site, shape);
    uint32_t count = likely(!(shape & TBUS_SHAPE_CLOSE)) ? site->field_count : values != NULL;
    if (!values && (count || texts))
        __builtin_unreachable();
    uint64_t text_words[TBUS_MAX_WORDS];
    uint32_t blob_size = measure_texts(site, values, texts, text_words);
    uint32_t records = tbus_event_records(count, blob_size);
    if (!likely(self->head + records <= self->limit) && !tbus_ring_make_room(self, records)) {
        uint64_t token = lose_event(self, site, kind);
        leave(self);
        return token;
    }

    uint64_t head = self->head, ticks = stamp(kind);
    struct tbus_record *record = &self->records[head & self->mask];
    uint64_t *out = (uint64_t *)record + 2;
    prefetch_to_write(record + PREFETCH_RECORDS);
    record->ticks = ticks;
    record->tag = tbus_tag(shape, current_cpu(self), (uint16_t)blob_size);
    for (uint32_t i = 0; i < count; i++)
        out[i] = values[i].bits; /* NOLINT(clang-analyzer-core.uninitialized.Assign): one each */
    if (kind == TBUS_KIND_SPAN && count >= 2)
        backdate(out, values, ticks);
    copy_texts(out, count, values, texts, text_words);
    self->ring_state->fillers += records - 1;
    tbus_publish(self, head + records);
    leave(self);
    return follow_nesting(self, site, kind, ticks);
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
        token = put_event(self, site, shape, values, closing ? 0 : text_fields(site));
    } else {
        token = lose_event(self, site, kind_of(site, closing));
        if (!busy)
            leave(self);
    }
    if (slow || site->kind == TBUS_KIND_TRIGGER)
        tbus_raise_trigger((entry ? tbus_entry_id(entry) : 0) | (slow ? TBUS_TRIGGER_SLOW : 0));
    return token;
}

/* The path of every event with more than two numbers. */
static uint64_t emit_fields(struct tbus_site *site, const struct tbus_value *values, uint64_t texts)
{
    const uint32_t *gate = __atomic_load_n(&site->gate, __ATOMIC_ACQUIRE); /* see point_at() */
    uint32_t state = __atomic_load_n(gate, __ATOMIC_RELAXED);
    if (likely(is_plainly_on(state) && values)) {
        struct tbus_writer *self = tbus_writer();
        if (likely(!self->busy && is_current(self, gate))) {
            enter(self);
            return put_event(self, site, state & ~TBUS_GATE_FAST, values, texts);
        }
    }
    return tbus_enabled(site) ? tbus_emit_anyhow(site, 0, values) : 0;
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

uint64_t tbus_emit_fields_(struct tbus_site *site, const struct tbus_value *values, uint64_t texts)
{
    if (likely(site->kind != TBUS_KIND_STACK))
        return emit_fields(site, values, texts);
    return emit_stack(site, values, texts, __builtin_return_address(0));
}

uint64_t tbus_emit(struct tbus_site *site, const struct tbus_value *values)
{
    if (likely(site->kind != TBUS_KIND_STACK))
        return emit_fields(site, values, text_fields(site));
    return emit_stack(site, values, text_fields(site), __builtin_return_address(0));
}

__attribute__((noinline)) static uint64_t emit_pair_slowly(struct tbus_site *site, uint64_t first,
                                                           uint64_t second)
{
    const struct tbus_value values[] = {{first, TBUS_UNTIL_NUL}, {second, TBUS_UNTIL_NUL}};
    return tbus_emit(site, site->field_count <= 2 ? values : NULL);
}

uint64_t tbus_emit_pair(struct tbus_site *site, uint64_t first, uint64_t second)
{
    const uint32_t *gate = __atomic_load_n(&site->gate, __ATOMIC_ACQUIRE); /* see point_at() */
    uint32_t state = __atomic_load_n(gate, __ATOMIC_RELAXED);
    uint64_t ticks;
    if (likely(state & TBUS_GATE_FAST)) {
        struct tbus_writer *self = tbus_thread_local_writer();
        if (likely(is_current(self, gate) &&
                   put_record(self, state & ~TBUS_GATE_FAST, first, second, &ticks)))
            return follow_nesting(self, site, site->kind, ticks);
    }
    return emit_pair_slowly(site, first, second);
}

__attribute__((noinline)) static void end_scope_slowly(struct tbus_site *site, uint64_t token)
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

void tbus_scope_end(struct tbus_site *site, uint64_t token)
{
    const uint32_t *gate = __atomic_load_n(&site->gate, __ATOMIC_ACQUIRE); /* see point_at() */
    uint32_t state = __atomic_load_n(gate, __ATOMIC_RELAXED);
    uint64_t ticks;
    if (likely(is_plainly_on(state) && tbus_writer_is_thread_local())) {
        struct tbus_writer *self = tbus_thread_local_writer();
        if (likely(*innermost_scope(self) == scope_checksum(site, token) &&
                   is_current(self, gate) &&
                   put_record(self, (state & TBUS_SHAPE_SITE_MASK) | TBUS_SHAPE_CLOSE, 0, 0,
                              &ticks))) {
            self->scope_depth--;
            return;
        }
    }
    end_scope_slowly(site, token);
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
