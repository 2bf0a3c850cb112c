#include "writerd/relay.h"

#include "libcontrol/admin.h"
#include "libcontrol/notes.h"

static void note_filter_changes(struct relay *relay)
{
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
        notices_add(relay->notices, NOTICE_FILTER, change.at, change.text, 0);
    }
    if (relay->releases_rings)
        atomic_store(&note->stored, made);
}

/* Commands find regions by name. These may have lost theirs, or the command may have died. */
static void spread_filter(struct relay *relay)
{
    uint32_t generation = atomic_load(&relay->control->filter_generation);
    if (generation == relay->filter_generation)
        return;
    relay->filter_generation = generation;
    struct tbus_filter filter;
    admin_read_filter(relay->control, &filter);
    for (size_t i = 0; i < relay->host->orphans.count; i++)
        admin_store_filter(relay->host->orphans.items[i].control, &filter);
    for (size_t i = 0; i < relay->producers->all.count; i++)
        if (relay->producers->all.items[i]->view.shared)
            view_reset_gates(&relay->producers->all.items[i]->view);
}

static void publish_health(const struct relay *relay)
{
    struct daemon_note *note = &notes_of(relay->control)->daemon;
    atomic_store_explicit(&note->uses_uring, relay->output->disk.uses_uring, memory_order_relaxed);
    atomic_store_explicit(&note->bytes_written, relay->output->bytes_written, memory_order_relaxed);
    atomic_store_explicit(&note->seen_at, tbus_monotonic_ns(), memory_order_relaxed);
    /* Each retry clears the error for a moment: only a write that works shows that it is over. */
    if (relay->output->error || relay->output->bytes_written != relay->bytes_written)
        atomic_store_explicit(&note->write_error, -relay->output->error, memory_order_relaxed);
}

/* A dead process's memory stays until a collector has read it too. */
static void wait_for_collector(struct relay *relay)
{
    struct tbus_control *control = relay->control;
    relay->producers->spared_from = INT64_MAX;
    if (!tbus_lease_is_held(&control->collector))
        return;
    int64_t read_until = atomic_load(&notes_of(control)->collector.read_until);
    int64_t long_ago = tbus_monotonic_ns() - COLLECTOR_PATIENCE;
    relay->producers->spared_from = read_until > long_ago ? read_until : long_ago;
}

static void adopt_control(struct relay *relay)
{
    struct tbus_control *control = relay->host->bus.control;
    struct notes *notes = notes_of(control);
    relay->control = control;
    relay->filter_generation = atomic_load(&control->filter_generation) - 1;
    relay->changes_seen =
        atomic_load(relay->host->owns_bus ? &notes->filter.stored : &notes->filter.made);
}

void relay_step(struct relay *relay)
{
    if (relay->control != relay->host->bus.control)
        adopt_control(relay);
    if (relay->host->owns_bus) {
        admin_end_dead_overlay(&relay->host->bus, relay->host->fd);
        spread_filter(relay);
        publish_health(relay);
        relay->bytes_written = relay->output->bytes_written;
        wait_for_collector(relay);
    }
    note_filter_changes(relay);
}
