/* The parts of writerd, and the loop that drives them. */
#ifndef WRITERD_DAEMON_H
#define WRITERD_DAEMON_H

#include "writerd/crew.h"
#include "writerd/handover.h"
#include "writerd/host.h"
#include "writerd/modes/flight.h"
#include "writerd/notices.h"
#include "writerd/refill.h"
#include "writerd/relay.h"
#include "writerd/sweep.h"

struct daemon {
    const struct settings *settings;
    struct host host;
    struct folder folder;
    struct clocks clocks;
    struct roster roster;
    struct output output;
    struct event_source *kernel; /* NULL if nothing is asked of it, or it refuses */
    struct handover *handover;
    struct crew *crew;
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
void daemon_start(struct daemon *daemon, const struct settings *settings, gid_t group);

/* One bounded round of work, and the sleep after it. */
void daemon_step(struct daemon *daemon);

/* Drains the streams that are due, unless a flight recorder is waiting for its trigger. */
void daemon_sweep(struct daemon *daemon, enum sweep_reach reach, int64_t now);

/* Stores everything that has been emitted, and ends the segment. */
void daemon_rotate(struct daemon *daemon);

/*
 * Drains, seals, hands over and lets go; `*hurry` limits the wait for --on-rotate. Returns false
 * if events had to be left in the rings, or if a run that has no successor left segments pending.
 */
bool daemon_stop(struct daemon *daemon, const volatile sig_atomic_t *hurry);

#endif
