/*
 * The parts of writerd, and the loop that drives them. It finds processes, drains their rings into
 * segments and recovers from failed writes. What else happens, and when, is up to a mode (mode.h).
 */
#ifndef WRITERD_ENGINE_H
#define WRITERD_ENGINE_H

#include "writerd/drain_pool.h"
#include "writerd/handover.h"
#include "writerd/host.h"
#include "writerd/mode.h"
#include "writerd/notices.h"
#include "writerd/refill.h"
#include "writerd/relay.h"
#include "writerd/sweep.h"

struct engine {
    const struct settings *settings;
    struct mode *mode;
    bool paused; /* by the mode: no sweep reads the rings meanwhile */
    struct host host;
    struct folder folder;
    struct clocks clocks;
    struct producer_set producers;
    struct segment_writer output;
    struct event_source *kernel; /* NULL if nothing is asked of it, or it refuses */
    struct handover *handover;
    struct drain_pool *drain_pool;
    struct sweep sweep;
    struct notices notices;
    struct refill refill;
    struct relay relay;

    uint32_t doorbell;
    int64_t survey_at, flush_at, retry_at;
    bool recovery_pending; /* an open segment could not be sealed */
};

/* Takes the bus and the folder, and recovers what the last writerd left. Exits if it cannot. */
void engine_start(struct engine *engine, const struct settings *settings, struct mode *mode,
                  gid_t group);

/* One bounded round of work, and the sleep after it. */
void engine_step(struct engine *engine);

/* Drains the streams that are due, unless the engine is paused. */
void engine_sweep(struct engine *engine, enum sweep_reach reach, int64_t now);

/* Has everything that the rings and the event source still hold stored again. */
void engine_rewind(struct engine *engine);

/* The main thread's. */
struct drainer *engine_drainer(const struct engine *engine);

/* Stores everything that has been emitted, and ends the segment. */
void engine_rotate(struct engine *engine);

/*
 * Drains, seals, hands over and lets go; `*hurry` limits the wait for --on-rotate. Returns false
 * if events had to be left in the rings, or if a run that has no successor left segments pending.
 */
bool engine_stop(struct engine *engine, const volatile sig_atomic_t *hurry);

#endif
