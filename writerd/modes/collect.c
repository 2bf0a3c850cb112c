#include "writerd/modes/collect.h"

#include <stdio.h>

#include "libcontrol/admin.h"
#include "libcontrol/notes.h"
#include "writerd/daemon.h"

#define PASS_INTERVAL (20 * MILLISECOND)

static void apply_overlay(const struct host *host, const char *globs)
{
    struct tbus_filter filter;
    host_edit_filter(host, &filter);
    snprintf(filter.collect, sizeof filter.collect, "%s", globs);
    admin_note_change(&host->bus, "collect --enable", globs);
    admin_commit_filter(&host->bus, host->fd, &filter);
}

void guest_start(struct daemon *daemon)
{
    for (size_t i = 0; i < daemon->roster.producers.count; i++) {
        const struct producer *producer = daemon->roster.producers.items[i];
        for (size_t s = 0; s < producer->streams.count; s++) {
            struct stream *stream = producer->streams.items[s];
            stream_skip(stream);
            stream->stored = stream->cursor.at;
            stream->ended = stream->end_stored = producer->dead;
        }
    }
    admin_end_dead_overlay(&daemon->host.bus, daemon->host.fd);
    relay_step(daemon);
    if (daemon->settings->enable)
        apply_overlay(&daemon->host, daemon->settings->enable);
}

void guest_step(struct daemon *daemon)
{
    struct collector_note *note = &notes_of(daemon->host.bus.control)->collector;
    int64_t now = tbus_monotonic_ns();
    if ((uint64_t)now - (uint64_t)atomic_load(&note->read_until) < PASS_INTERVAL)
        return;
    roster_update(&daemon->roster, now, ROSTER_THOROUGH);
    daemon_sweep(daemon, SWEEP_STIRRED, now);
    atomic_store(&note->read_until, now);
}

void guest_stop(struct daemon *daemon)
{
    /* Our own lock does not show through our own descriptor. */
    admin_end_dead_overlay(&daemon->host.bus, daemon->host.fd);
    relay_step(daemon);
}
