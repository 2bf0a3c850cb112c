/* What the two parts of the event path share: emit_fast.c for usual events, and emit.c for any. */
#ifndef LIBBUS_EMIT_H
#define LIBBUS_EMIT_H

#include "libbus/state.h"
#include "libbus/text.h"

#pragma GCC visibility push(hidden)

#define TOKEN_BIT (UINT64_C(1) << 63) /* keeps a token from being 0 */
#define INLINE static inline __attribute__((always_inline))
#define likely(condition) __builtin_expect(!!(condition), 1)

enum {
    PREFETCH_RECORDS = 32
};

/* A bit for each field that is text or bytes. */
uint64_t tbus_text_fields(const struct tbus_site *site);

/* These take any event, as their public namesakes do. `caller` is where a stack would start. */
uint64_t tbus_emit_fields_slowly(struct tbus_site *site, const struct tbus_value *values,
                                 uint64_t texts, const void *caller);
uint64_t tbus_emit_pair_slowly(struct tbus_site *site, uint64_t first, uint64_t second);
void tbus_scope_end_slowly(struct tbus_site *site, uint64_t token);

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

static inline uint32_t shape_in(uint32_t gate)
{
    return gate & ~TBUS_GATE_NESTS;
}

/* Whether the gate, this thread and the process all belong to one region: false after a fork. */
static inline bool is_current(const struct tbus_writer *self, const uint32_t *gate,
                              uint64_t table_size)
{
    return likely((uintptr_t)gate - (uintptr_t)self->table < table_size) &&
           likely(self->table ==
                  atomic_load_explicit(&tbus_process()->table, memory_order_relaxed));
}

/* Takes a line back from writerd's cache. Unless told the CPU, compilers prefetch only to read. */
static inline void prefetch_after(const struct tbus_record *record)
{
#if defined(__x86_64__)
    __asm__("prefetchw %c1(%0)" : : "r"(record), "i"(PREFETCH_RECORDS * sizeof *record));
#else
    __builtin_prefetch(record + PREFETCH_RECORDS, 1);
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

/* The size of a text that is not null, or more than `room` if it is longer than that. */
INLINE uint64_t measure_value(const struct tbus_value *value, uint64_t room)
{
    if (value->size <= INT64_MAX)
        return value->size;
    uint64_t array = TBUS_UNTIL_NUL - value->size;
    return tbus_text_size((const char *)(uintptr_t)value->bits,
                          likely(array - 1 >= room) ? room + 1 : array);
}

/* Publishes an event at the head that has this many bytes. */
static inline void publish_event(struct tbus_writer *self, size_t size)
{
    size_t fillers = (size - 1) / sizeof(struct tbus_record);
    self->ring_state->fillers += fillers;
    tbus_publish(self, self->head + fillers + 1);
}

#pragma GCC visibility pop

#endif
