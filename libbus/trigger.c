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

/* Spans are timed here and not in writerd, which a busy ring could lap before it saw the end. */
bool tbus_ends_slow_span(struct tbus_writer *self, const struct tbus_site *site,
                         const struct tbus_entry *entry, enum tbus_kind kind,
                         const struct tbus_value *values)
{
    uint64_t slow_ticks = atomic_load_explicit(&entry->slow_ticks, memory_order_relaxed);
    if (slow_ticks == 0)
        return false;
    if (kind == TBUS_KIND_SPAN)
        return values[1].bits > values[0].bits && values[1].bits - values[0].bits > slow_ticks;

    uint64_t name = tbus_hash(0, site->name, tbus_text_size(site->name, TBUS_MAX_NAME));
    if (kind == TBUS_KIND_BEGIN) {
        /* The outermost gives way, as it is also the likeliest to have been abandoned. */
        if (self->watch_depth == TBUS_WATCH_DEPTH)
            tbus_copy(self->watched, self->watched + 1,
                      --self->watch_depth * sizeof *self->watched);
        self->watched[self->watch_depth].name = name;
        self->watched[self->watch_depth++].ticks = tbus_read_clock();
        return false;
    }
    for (uint32_t depth = self->watch_depth; depth-- > 0;) {
        if (self->watched[depth].name == name) {
            self->watch_depth = depth;
            return tbus_read_clock() - self->watched[depth].ticks > slow_ticks;
        }
    }
    return false;
}
