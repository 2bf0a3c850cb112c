/* Asks the flight recorder for a snapshot, on request or when a span runs too long. */
#include "libbus/state.h"
#include "libbus/text.h"

void tbus_raise_trigger(uint32_t cause)
{
    struct tbus_presence *process = tbus_ready_process();
    if (process)
        atomic_compare_exchange_strong(&process->region->trigger, &(uint32_t){0}, cause);
    atomic_fetch_add(&tbus_program.config.bus.control->triggers, 1);
}

enum {
    TIMER_PROBES = 16
};

/* A flow may end in another process, so these timers are the whole bus's. */
static struct tbus_timer *timer_at(uint64_t key, uint32_t probe)
{
    return &tbus_program.config.bus.control->timers[(key + probe) % TBUS_OPEN_TIMERS];
}

/* With no timer free it takes the oldest, which is the likeliest to have been abandoned. */
static void start_timer(uint64_t key, uint64_t now)
{
    struct tbus_timer *timer = timer_at(key, 0);
    for (uint32_t i = 0; i < TIMER_PROBES; i++) {
        struct tbus_timer *other = timer_at(key, i);
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&other->key, &found, key) || found == key) {
            timer = other;
            break;
        }
        if (atomic_load(&other->ticks) < atomic_load(&timer->ticks))
            timer = other;
    }
    atomic_store(&timer->ticks, now);
    atomic_store(&timer->key, key);
}

/* Returns when it was started, or `now` if that is unknown. */
static uint64_t stop_timer(uint64_t key, uint64_t now)
{
    for (uint32_t i = 0; i < TIMER_PROBES; i++) {
        struct tbus_timer *timer = timer_at(key, i);
        uint64_t start = atomic_load(&timer->ticks), found = key;
        if (atomic_load(&timer->key) == key &&
            atomic_compare_exchange_strong(&timer->key, &found, 0))
            return start;
    }
    return now;
}

/* The outermost gives way, as it is also the likeliest to have been abandoned. */
static void push_watch(struct tbus_writer *self, uint64_t name, uint64_t now)
{
    if (self->watch_depth == TBUS_WATCH_DEPTH)
        tbus_copy(self->watched, self->watched + 1, --self->watch_depth * sizeof *self->watched);
    self->watched[self->watch_depth].name = name;
    self->watched[self->watch_depth++].ticks = now;
}

static uint64_t pop_watch(struct tbus_writer *self, uint64_t name, uint64_t now)
{
    for (uint32_t depth = self->watch_depth; depth-- > 0;) {
        if (self->watched[depth].name == name) {
            self->watch_depth = depth;
            return self->watched[depth].ticks;
        }
    }
    return now;
}

/* Returns how long the span lasted that this event ends, or 0. */
static int64_t time_span(struct tbus_writer *self, const struct tbus_site *site, uint32_t closing,
                         const struct tbus_value *values)
{
    const struct tbus_kind_traits *traits = tbus_kind_traits(site->kind);
    uint64_t now = tbus_read_clock();
    if (traits->family == TBUS_FAMILY_BACKDATED)
        return values[1].bits > values[0].bits ? (int64_t)(values[1].bits - values[0].bits) : 0;
    /* The stamp wraps, and one that is a little ahead of this CPU's counter must stay negative. */
    if (closing & TBUS_SHAPE_STRAY)
        return (int64_t)((now - values[0].bits) << (64 - TBUS_STAMP_BITS)) >>
               (64 - TBUS_STAMP_BITS);

    uint64_t key = tbus_hash(0, site->name, tbus_text_size(site->name, TBUS_MAX_NAME));
    bool nested = traits->family == TBUS_FAMILY_NESTED;
    if (!nested) {
        uint64_t scope = traits->family == TBUS_FAMILY_ASYNC
                             ? self->ring_state->process->region->process
                             : tbus_program.monotonic;
        key = tbus_mix(tbus_mix(key + scope) + values[0].bits) | UINT64_C(1) << 63;
    }
    if (closing || traits->edge == TBUS_EDGE_END)
        return (int64_t)(now - (nested ? pop_watch(self, key, now) : stop_timer(key, now)));
    if (nested)
        push_watch(self, key, now);
    else
        start_timer(key, now);
    return 0;
}

/* Spans are timed here and not in writerd, which a busy ring could lap before it saw the end. */
bool tbus_ends_slow_span(struct tbus_writer *self, const struct tbus_site *site,
                         const struct tbus_entry *entry, uint32_t closing,
                         const struct tbus_value *values)
{
    uint64_t slow_ticks = atomic_load_explicit(&entry->slow_ticks, memory_order_relaxed);
    return slow_ticks && time_span(self, site, closing, values) > (int64_t)slow_ticks;
}
