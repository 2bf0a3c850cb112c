/* `writerd --collect`: reads from now on, beside any writerd, and takes nothing away. */
#include <stdio.h>

#include "libcontrol/admin.h"
#include "libcontrol/notes.h"
#include "writerd/engine.h"
#include "writerd/modes/modes.h"

#define PASS_INTERVAL (20 * MILLISECOND)

static void apply_overlay(const struct host *host, const char *globs)
{
    struct tbus_filter filter;
    host_edit_filter(host, &filter);
    snprintf(filter.collect, sizeof filter.collect, "%s", globs);
    admin_note_change(&host->bus, "collect --enable", globs);
    admin_commit_filter(&host->bus, host->fd, &filter);
}

/* Passes over what the rings hold, and then applies --enable on top of the bus's filter. */
static void start(struct mode *mode, struct engine *engine)
{
    for (size_t i = 0; i < engine->producers.all.count; i++) {
        const struct producer *producer = engine->producers.all.items[i];
        for (size_t s = 0; s < producer->streams.count; s++) {
            struct producer_stream *stream = producer->streams.items[s];
            stream_skip(stream);
            stream->stored = stream->cursor.at;
            stream->ended = stream->end_stored = producer->dead;
        }
    }
    admin_end_dead_overlay(&engine->host.bus, engine->host.fd);
    relay_step(&engine->relay);
    if (engine->settings->enable)
        apply_overlay(&engine->host, engine->settings->enable);
}

/* Reads the processes that have just died, and tells the bus's writerd that it may free them. */
static void step(struct mode *mode, struct engine *engine, int64_t now)
{
    struct collector_note *note = &notes_of(engine->host.bus.control)->collector;
    if ((uint64_t)now - (uint64_t)atomic_load(&note->read_until) < PASS_INTERVAL)
        return;
    producer_set_update(&engine->producers, now, SCAN_THOROUGH);
    engine_sweep(engine, SWEEP_ACTIVE, now);
    atomic_store(&note->read_until, now);
}

/* Puts the filter back. */
static void stop(struct mode *mode, struct engine *engine)
{
    /* Our own lock does not show through our own descriptor. */
    admin_end_dead_overlay(&engine->host.bus, engine->host.fd);
    relay_step(&engine->relay);
}

struct mode *collect_mode(void)
{
    static struct mode mode = {.ring_use = RING_READ, .start = start, .step = step, .stop = stop};
    return &mode;
}
