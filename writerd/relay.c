#include "writerd/relay.h"

#include "libcontrol/admin.h"
#include "libcontrol/notes.h"
#include "writerd/daemon.h"

#define COLLECTOR_PATIENCE (5 * SECOND) /* for one that has been stopped */

static void note_filter_changes(struct daemon *daemon)
{
    struct relay *relay = &daemon->relay;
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
        notices_add(&daemon->notices, NOTICE_FILTER, change.at, change.text, 0);
    }
    if (settings_consume(daemon->settings))
        atomic_store(&note->stored, made);
}

/* Commands find regions by name. These may have lost theirs, or the command may have died. */
static void spread_filter(struct daemon *daemon)
{
    struct relay *relay = &daemon->relay;
    uint32_t generation = atomic_load(&relay->control->filter_generation);
    if (generation == relay->filter_generation)
        return;
    relay->filter_generation = generation;
    struct tbus_filter filter;
    admin_read_filter(relay->control, &filter);
    for (size_t i = 0; i < daemon->host.orphans.count; i++)
        admin_store_filter(daemon->host.orphans.items[i].control, &filter);
    for (size_t i = 0; i < daemon->roster.producers.count; i++)
        if (daemon->roster.producers.items[i]->view.shared)
            view_reset_gates(&daemon->roster.producers.items[i]->view);
}

static void publish_health(const struct daemon *daemon)
{
    struct daemon_note *note = &notes_of(daemon->relay.control)->daemon;
    atomic_store_explicit(&note->uses_uring, daemon->output.disk.uses_uring, memory_order_relaxed);
    atomic_store_explicit(&note->bytes_written, daemon->output.bytes_written, memory_order_relaxed);
    atomic_store_explicit(&note->seen_at, tbus_monotonic_ns(), memory_order_relaxed);
    /* Each retry clears the error for a moment: only a write that works shows that it is over. */
    if (daemon->output.error || daemon->output.bytes_written != daemon->relay.bytes_written)
        atomic_store_explicit(&note->write_error, -daemon->output.error, memory_order_relaxed);
}

/* A dead process's memory stays until a collector has read it too. */
static void wait_for_collector(struct daemon *daemon)
{
    struct tbus_control *control = daemon->relay.control;
    daemon->roster.spared_from = INT64_MAX;
    if (!tbus_lease_is_held(&control->collector))
        return;
    int64_t read_until = atomic_load(&notes_of(control)->collector.read_until);
    int64_t long_ago = tbus_monotonic_ns() - COLLECTOR_PATIENCE;
    daemon->roster.spared_from = read_until > long_ago ? read_until : long_ago;
}

static void adopt_control(struct daemon *daemon)
{
    struct tbus_control *control = daemon->host.bus.control;
    struct notes *notes = notes_of(control);
    bool guest = daemon->settings->collect;
    daemon->relay =
        (struct relay){control, atomic_load(&control->filter_generation) - 1,
                       atomic_load(guest ? &notes->filter.made : &notes->filter.stored)};
}

void relay_step(struct daemon *daemon)
{
    if (daemon->relay.control != daemon->host.bus.control)
        adopt_control(daemon);
    if (!daemon->settings->collect) {
        admin_end_dead_overlay(&daemon->host.bus, daemon->host.fd);
        spread_filter(daemon);
        publish_health(daemon);
        daemon->relay.bytes_written = daemon->output.bytes_written;
        wait_for_collector(daemon);
    }
    note_filter_changes(daemon);
}
