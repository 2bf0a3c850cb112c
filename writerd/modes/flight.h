/*
 * The flight recorder. A snapshot opens at a trigger, by copying every ring from its oldest record,
 * and closes at once unless it keeps what follows or the last one was less than a second ago.
 * Triggers that find it open only add what is new in the rings.
 */
#ifndef WRITERD_MODES_FLIGHT_H
#define WRITERD_MODES_FLIGHT_H

#include "writerd/modes/deaths.h"
#include "writerd/notices.h"

struct engine;

struct snapshot {
    int64_t opened_at, closes_at;
    uint64_t first_segment;
    uint64_t triggers;
    uint64_t requests; /* of `tracebus snapshot`, up to this one; 0 for none */
    int64_t copies;
    bool noted;  /* its notice has been added */
    bool failed; /* it stays open, and is tried again */
};

/* At rest when zeroed. */
struct flight {
    struct deaths deaths;
    bool open;
    bool copying; /* sweeps reach the disk only while this is set */
    struct snapshot snapshot;
    char reasons[NOTICE_TEXT_SIZE]; /* for the open snapshot, or the next */
    int64_t closed_at, follow_until;
};

void flight_start(struct engine *engine);

/* Answers triggers and deaths. Call it after each roster_update(), before anything is reclaimed. */
void flight_step(struct engine *engine);

/* Answers the last triggers, and closes the snapshot without waiting for what follows. */
void flight_stop(struct engine *engine);

#endif
