#include "writerd/relay.h"

#include "libcontrol/admin.h"
#include "libcontrol/notes.h"
#include "writerd/engine.h"

#define COLLECTOR_PATIENCE (5 * SECOND) /* for one that has been stopped */

static void note_filter_changes(struct engine *engine)
{
    struct relay *relay = &engine->relay;
    struct filter_note *note = &notes_of(relay->control)->filter;
    /* The partner is the store in admin_note_change(). The slot after the last may be in use. */
    uint64_t made = atomic_load(&note->made);
    if (made == relay->changes_seen)
        return;
    if (made - relay->changes_seen >= NOTED_CHANGES)
        relay->changes_seen = made - (NOTED_CHANGES - 1);
    while (relay->changes_seen != made) {
        struct filter_change change = note->changes[relay->changes_seen++ % NOTED_CHANGES];
        change.text[sizeof change.text - 1] = '\0';
        notices_add(&engine->notices, NOTICE_FILTER, change.at, change.text, 0);
    }
    if (settings_consume(engine->settings))
        atomic_store(&note->stored, made);
}

/* Commands find regions by name. These may have lost theirs, or the command may have died. */
static void spread_filter(struct engine *engine)
{
    struct relay *relay = &engine->relay;
    uint32_t generation = atomic_load(&relay->control->filter_generation);
    if (generation == relay->filter_generation)
        return;
    relay->filter_generation = generation;
    struct tbus_filter filter;
    admin_read_filter(relay->control, &filter);
    for (size_t i = 0; i < engine->host.orphans.count; i++)
        admin_store_filter(engine->host.orphans.items[i].control, &filter);
    for (size_t i = 0; i < engine->roster.producers.count; i++)
        if (engine->roster.producers.items[i]->view.shared)
            view_reset_gates(&engine->roster.producers.items[i]->view);
}

static void publish_health(const struct engine *engine)
{
    struct daemon_note *note = &notes_of(engine->relay.control)->daemon;
    atomic_store_explicit(&note->uses_uring, engine->output.disk.uses_uring, memory_order_relaxed);
    atomic_store_explicit(&note->bytes_written, engine->output.bytes_written, memory_order_relaxed);
    atomic_store_explicit(&note->seen_at, tbus_monotonic_ns(), memory_order_relaxed);
    /* Each retry clears the error for a moment: only a write that works shows that it is over. */
    if (engine->output.error || engine->output.bytes_written != engine->relay.bytes_written)
        atomic_store_explicit(&note->write_error, -engine->output.error, memory_order_relaxed);
}

/* A dead process's memory stays until a collector has read it too. */
static void wait_for_collector(struct engine *engine)
{
    struct tbus_control *control = engine->relay.control;
    engine->roster.spared_from = INT64_MAX;
    if (!tbus_lease_is_held(&control->collector))
        return;
    int64_t read_until = atomic_load(&notes_of(control)->collector.read_until);
    int64_t long_ago = tbus_monotonic_ns() - COLLECTOR_PATIENCE;
    engine->roster.spared_from = read_until > long_ago ? read_until : long_ago;
}

static void adopt_control(struct engine *engine)
{
    struct tbus_control *control = engine->host.bus.control;
    struct notes *notes = notes_of(control);
    bool read_only = engine->settings->collect;
    engine->relay =
        (struct relay){control, atomic_load(&control->filter_generation) - 1,
                       atomic_load(read_only ? &notes->filter.made : &notes->filter.stored)};
}

void relay_step(struct engine *engine)
{
    if (engine->relay.control != engine->host.bus.control)
        adopt_control(engine);
    if (!engine->settings->collect) {
        admin_end_dead_overlay(&engine->host.bus, engine->host.fd);
        spread_filter(engine);
        publish_health(engine);
        engine->relay.bytes_written = engine->output.bytes_written;
        wait_for_collector(engine);
    }
    note_filter_changes(engine);
}
