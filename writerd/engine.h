/* The parts of writerd, and the loop that drives them. */
#ifndef WRITERD_ENGINE_H
#define WRITERD_ENGINE_H

#include "writerd/drain_pool.h"
#include "writerd/handover.h"
#include "writerd/host.h"
#include "writerd/modes/flight.h"
#include "writerd/notices.h"
#include "writerd/refill.h"
#include "writerd/relay.h"
#include "writerd/sweep.h"

struct engine {
    const struct settings *settings;
    struct host host;
    struct folder folder;
    struct clocks clocks;
    struct roster roster;
    struct output output;
    struct event_source *kernel; /* NULL if nothing is asked of it, or it refuses */
    struct handover *handover;
    struct drain_pool *drain_pool;
    struct sweep sweep;
    struct notices notices;
    struct refill refill;
    struct relay relay;
    struct flight flight;

    uint32_t doorbell;
    int64_t survey_at, flush_at, retry_at;
    bool recovery_pending; /* an open segment could not be sealed */
};

/* Takes the bus and the folder, and recovers what the last writerd left. Exits if it cannot. */
void engine_start(struct engine *engine, const struct settings *settings, gid_t group);

/* One bounded round of work, and the sleep after it. */
void engine_step(struct engine *engine);

/* Drains the streams that are due, unless a flight recorder is waiting for its trigger. */
void engine_sweep(struct engine *engine, enum sweep_reach reach, int64_t now);

/* Stores everything that has been emitted, and ends the segment. */
void engine_rotate(struct engine *engine);

/*
 * Drains, seals, hands over and lets go; `*hurry` limits the wait for --on-rotate. Returns false
 * if events had to be left in the rings, or if a run that has no successor left segments pending.
 */
bool engine_stop(struct engine *engine, const volatile sig_atomic_t *hurry);

#endif
