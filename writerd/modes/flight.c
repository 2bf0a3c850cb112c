/*
 * The flight recorder. A snapshot opens at a trigger, by copying every ring from its oldest record,
 * and closes at once unless it keeps what follows or the last one was less than a second ago.
 * Triggers that find it open only add what is new in the rings.
 */
#include <stdio.h>

#include "common/message.h"
#include "common/number.h"
#include "libcontrol/notes.h"
#include "writerd/engine.h"
#include "writerd/modes/deaths.h"
#include "writerd/modes/modes.h"

#define SNAPSHOT_SPACING SECOND
#define COPY_SPACING (50 * MILLISECOND) /* in a storm; the rings hold their past meanwhile */

enum {
    COPIES_AT_ONCE = 4
};

struct snapshot {
    int64_t opened_at, closes_at;
    uint64_t first_segment;
    uint64_t triggers;
    uint64_t requests; /* of `tracebus snapshot`, up to this one; 0 for none */
    int64_t copies;
    bool noted;  /* its notice has been added */
    bool failed; /* it stays open, and is tried again */
};

struct flight {
    struct mode mode;
    struct deaths deaths;
    bool open;
    struct snapshot snapshot;
    char reasons[NOTICE_TEXT_SIZE]; /* for the open snapshot, or the next */
    int64_t closed_at, follow_until;
};

static struct flight *flight_of(const struct engine *engine)
{
    return (struct flight *)engine->mode;
}

static struct notes *notes(const struct engine *engine)
{
    return notes_of(engine->host.bus.control);
}

/* Keeps each reason once, for as long as they fit. */
static void add_reason(struct flight *flight, const char *reason)
{
    size_t used = strlen(flight->reasons);
    if (!strstr(flight->reasons, reason) && used + 2 + strlen(reason) < sizeof flight->reasons)
        stpcpy(stpcpy(flight->reasons + used, used ? "; " : ""), reason);
}

/* As a trigger like any other, a crash makes the survivors' rings hold their past. */
static void note_crash(void *context, const char *how)
{
    struct engine *engine = context;
    add_reason(flight_of(engine), how);
    host_trigger(&engine->host);
}

static void review_deaths(struct engine *engine)
{
    deaths_review(&flight_of(engine)->deaths, &engine->producers, note_crash, engine);
}

static void add_cause(struct engine *engine, const struct producer *producer, uint32_t cause)
{
    struct entry_copy *entry = &engine_drainer(engine)->entry;
    struct site_definition site;
    bool named = view_read_entry(&producer->view, cause & ~TBUS_TRIGGER_SLOW, entry) &&
                 entry_to_site(entry, &site);
    char reason[NOTICE_TEXT_SIZE];
    snprintf(reason, sizeof reason, "%s %s in %s (pid %u)",
             cause & TBUS_TRIGGER_SLOW ? "slow span" : "trigger", named ? site.name : "(unknown)",
             producer->source.name, producer->source.pid);
    add_reason(flight_of(engine), reason);
}

static uint64_t requests_answered(const struct snapshot_note *note)
{
    return note->results[(atomic_load(&note->answers) - 1) % NOTED_SNAPSHOTS].requests;
}

static void gather_reasons(struct engine *engine)
{
    const struct snapshot_note *note = &notes(engine)->snapshot;
    uint64_t requests = atomic_load(&note->requests);
    if (requests != requests_answered(note)) {
        flight_of(engine)->snapshot.requests = requests;
        add_reason(flight_of(engine), "tracebus snapshot");
    }
    for (size_t i = 0; i < engine->producers.all.count; i++) {
        const struct producer *producer = engine->producers.all.items[i];
        uint32_t cause = producer_take_trigger(producer);
        if (cause)
            add_cause(engine, producer, cause);
    }
}

/* Copies each ring as far as its head, and then lets the rings overwrite freely again. */
static void copy(struct engine *engine)
{
    struct flight *flight = flight_of(engine);
    int64_t now = tbus_monotonic_ns();
    producer_set_update(&engine->producers, now, SCAN_THOROUGH);
    review_deaths(engine);
    /* Triggers first: whatever led up to those is then in a ring that we find, before its head. */
    uint64_t triggers = host_count_triggers(&engine->host);
    producer_set_update(&engine->producers, now, SCAN_ALL);
    gather_reasons(engine);
    engine->paused = false;
    engine_sweep(engine, SWEEP_EVERYTHING, now);
    host_serve_triggers(&engine->host);
    review_deaths(engine);

    flight->snapshot.triggers += triggers;
    flight->snapshot.copies++;
    if (triggers > 0 && engine->settings->trigger_after)
        flight->follow_until = now + engine->settings->trigger_after;
}

static void open_snapshot(struct engine *engine, int64_t now)
{
    struct flight *flight = flight_of(engine);
    int64_t earliest = flight->closed_at ? flight->closed_at + SNAPSHOT_SPACING : now;
    flight->open = true;
    flight->snapshot = (struct snapshot){now, earliest, engine->folder.next_number};
    /* What follows an earlier trigger needs no history of its own. */
    if (host_count_triggers(&engine->host) > 0) {
        engine_rewind(engine);
    } else {
        add_reason(flight, "what followed a trigger in the last snapshot");
    }
    notices_repeat(&engine->notices, engine_drainer(engine));
    copy(engine);
    if (flight->snapshot.closes_at < flight->follow_until)
        flight->snapshot.closes_at = flight->follow_until;
}

static void answer_requests(struct engine *engine)
{
    struct snapshot *snapshot = &flight_of(engine)->snapshot;
    struct snapshot_note *note = &notes(engine)->snapshot;
    if (!snapshot->requests)
        return;
    uint64_t answers = atomic_load(&note->answers);
    note->results[answers % NOTED_SNAPSHOTS] =
        (struct snapshot_result){snapshot->requests, snapshot->first_segment,
                                 engine->folder.next_number, -engine->output.error};
    /* The result, then its count. The partner is the load in find_answer(). */
    atomic_store(&note->answers, answers + 1);
    snapshot->requests = 0;
}

static void close_snapshot(struct engine *engine)
{
    struct flight *flight = flight_of(engine);
    struct snapshot *snapshot = &flight->snapshot;
    if (snapshot->failed || flight->follow_until > snapshot->opened_at)
        copy(engine);
    if (!flight->reasons[0])
        add_reason(flight, "trigger");
    if (!snapshot->noted)
        notices_add(&engine->notices, NOTICE_SNAPSHOT, snapshot->opened_at, flight->reasons,
                    snapshot->triggers);
    snapshot->noted = true;
    notices_drain(&engine->notices, engine_drainer(engine));
    segment_writer_seal(&engine->output);
    sync_thread_wait(engine->output.sync_thread);

    flight->closed_at = tbus_monotonic_ns();
    snapshot->closes_at = flight->closed_at + SNAPSHOT_SPACING;
    flight->open = snapshot->failed = engine->output.error != 0;
    if (!snapshot->failed) {
        say("snapshot for %s trigger%s: %s", count_text(snapshot->triggers).text,
            snapshot->triggers == 1 ? "" : "s", flight->reasons);
        atomic_fetch_add(&notes(engine)->daemon.snapshots, 1);
        flight->reasons[0] = '\0';
    }
    answer_requests(engine);
}

static void answer_triggers(struct engine *engine, int64_t now, bool paced)
{
    const struct flight *flight = flight_of(engine);
    const struct snapshot *snapshot = &flight->snapshot;
    review_deaths(engine);
    bool triggered = host_count_triggers(&engine->host) > 0;
    if (!flight->open && (triggered || flight->follow_until > flight->closed_at))
        open_snapshot(engine, now);
    else if (triggered &&
             (!paced ||
              snapshot->copies < COPIES_AT_ONCE + (now - snapshot->opened_at) / COPY_SPACING))
        copy(engine);
}

static void start(struct mode *mode, struct engine *engine)
{
    deaths_start(&flight_of(engine)->deaths);
    engine->paused = true;
}

static void step(struct mode *mode, struct engine *engine, int64_t now)
{
    struct flight *flight = flight_of(engine);
    answer_triggers(engine, now, true);
    if (flight->open && now >= flight->snapshot.closes_at)
        close_snapshot(engine);
    bool follows = flight->open && flight->follow_until > flight->snapshot.opened_at &&
                   now < flight->follow_until;
    engine->paused = !follows;
    /* After a failed write, the cursors are past events that no file holds. */
    if (engine->paused && engine->output.fd < 0 && !engine->output.error)
        deaths_trim(&flight->deaths, &engine->producers, engine->host.fd, &engine->refill.cgroup);
}

/* Answers the last triggers, and closes the snapshot without waiting for what follows. */
static void stop(struct mode *mode, struct engine *engine)
{
    struct flight *flight = flight_of(engine);
    int64_t now = tbus_monotonic_ns();
    producer_set_update(&engine->producers, now, SCAN_THOROUGH);
    answer_triggers(engine, now, false);
    if (flight->open)
        close_snapshot(engine);
    engine->paused = !flight->open; /* after a failure, engine_stop() tries once more */
    deaths_stop(&flight->deaths);
}

struct mode *flight_mode(void)
{
    static struct flight flight = {{.owns_bus = true,
                                    .ring_use = RING_COPY,
                                    .watches_exits = true,
                                    .start = start,
                                    .step = step,
                                    .stop = stop}};
    return &flight.mode;
}
