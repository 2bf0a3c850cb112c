#include "writerd/engine.h"
#include "writerd/modes/modes.h"

/* A process may overwrite by its own choice, and its rings then wait for an answer too. */
static void answer_triggers(struct mode *mode, struct engine *engine, int64_t now)
{
    if (host_count_triggers(&engine->host) == 0)
        return;
    producer_set_update(&engine->producers, now, SCAN_ALL);
    for (size_t i = 0; i < engine->producers.all.count; i++)
        producer_take_trigger(engine->producers.all.items[i]);
    engine_sweep(engine, SWEEP_EVERYTHING, now);
    host_serve_triggers(&engine->host);
}

static void stop(struct mode *mode, struct engine *engine)
{
    answer_triggers(mode, engine, tbus_monotonic_ns());
}

struct mode *drain_mode(void)
{
    static struct mode mode = {
        .owns_bus = true, .ring_use = RING_RELEASE, .step = answer_triggers, .stop = stop};
    return &mode;
}
