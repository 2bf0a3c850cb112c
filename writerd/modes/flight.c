#include "writerd/modes/flight.h"

#include <stdio.h>

#include "common/message.h"
#include "common/number.h"
#include "libcontrol/notes.h"
#include "writerd/daemon.h"

#define SNAPSHOT_SPACING SECOND
#define COPY_SPACING (50 * MILLISECOND) /* in a storm; the rings hold their past meanwhile */

enum {
    COPIES_AT_ONCE = 4
};

static struct notes *notes(const struct daemon *daemon)
{
    return notes_of(daemon->host.bus.control);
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
    struct daemon *daemon = context;
    add_reason(&daemon->flight, how);
    host_trigger(&daemon->host);
}

static void review_deaths(struct daemon *daemon)
{
    deaths_review(&daemon->flight.deaths, &daemon->roster, note_crash, daemon);
}

static void add_cause(struct daemon *daemon, const struct producer *producer, uint32_t cause)
{
    struct entry_copy *entry = &crew_drainer(daemon->crew)->entry;
    struct site_definition site;
    bool named = view_read_entry(&producer->view, cause & ~TBUS_TRIGGER_SLOW, entry) &&
                 entry_to_site(entry, &site);
    char reason[NOTICE_TEXT_SIZE];
    snprintf(reason, sizeof reason, "%s %s in %s (pid %u)",
             cause & TBUS_TRIGGER_SLOW ? "slow span" : "trigger", named ? site.name : "(unknown)",
             producer->source.name, producer->source.pid);
    add_reason(&daemon->flight, reason);
}

static uint64_t requests_answered(const struct snapshot_note *note)
{
    return note->results[(atomic_load(&note->answers) - 1) % NOTED_SNAPSHOTS].requests;
}

static void gather_reasons(struct daemon *daemon)
{
    const struct snapshot_note *note = &notes(daemon)->snapshot;
    uint64_t requests = atomic_load(&note->requests);
    if (requests != requests_answered(note)) {
        daemon->flight.snapshot.requests = requests;
        add_reason(&daemon->flight, "tracebus snapshot");
    }
    for (size_t i = 0; i < daemon->roster.producers.count; i++) {
        const struct producer *producer = daemon->roster.producers.items[i];
        uint32_t cause = producer_take_trigger(producer);
        if (cause)
            add_cause(daemon, producer, cause);
    }
}

/* Copies each ring as far as its head, and then lets the rings overwrite freely again. */
static void copy(struct daemon *daemon)
{
    struct flight *flight = &daemon->flight;
    int64_t now = tbus_monotonic_ns();
    roster_update(&daemon->roster, now, ROSTER_THOROUGH);
    review_deaths(daemon);
    /* Triggers first: whatever led up to those is then in a ring that we find, before its head. */
    uint64_t triggers = host_count_triggers(&daemon->host);
    roster_update(&daemon->roster, now, ROSTER_ALL);
    gather_reasons(daemon);
    flight->copying = true;
    daemon_sweep(daemon, SWEEP_EVERYTHING, now);
    host_serve_triggers(&daemon->host);
    review_deaths(daemon);

    flight->snapshot.triggers += triggers;
    flight->snapshot.copies++;
    if (triggers > 0 && daemon->settings->trigger_after)
        flight->follow_until = now + daemon->settings->trigger_after;
}

static void open_snapshot(struct daemon *daemon, int64_t now)
{
    struct flight *flight = &daemon->flight;
    int64_t earliest = flight->closed_at ? flight->closed_at + SNAPSHOT_SPACING : now;
    flight->open = true;
    flight->snapshot = (struct snapshot){now, earliest, daemon->folder.next_number};
    /* What follows an earlier trigger needs no history of its own. */
    if (host_count_triggers(&daemon->host) > 0) {
        roster_rewind(&daemon->roster, false);
        if (daemon->kernel)
            daemon->kernel->rewind(daemon->kernel);
    } else {
        add_reason(flight, "what followed a trigger in the last snapshot");
    }
    notices_repeat(&daemon->notices, crew_drainer(daemon->crew));
    copy(daemon);
    if (flight->snapshot.closes_at < flight->follow_until)
        flight->snapshot.closes_at = flight->follow_until;
}

static void answer_requests(struct daemon *daemon)
{
    struct snapshot *snapshot = &daemon->flight.snapshot;
    struct snapshot_note *note = &notes(daemon)->snapshot;
    if (!snapshot->requests)
        return;
    uint64_t answers = atomic_load(&note->answers);
    note->results[answers % NOTED_SNAPSHOTS] =
        (struct snapshot_result){snapshot->requests, snapshot->first_segment,
                                 daemon->folder.next_number, -daemon->output.error};
    /* The result, then its count. The partner is the load in find_answer(). */
    atomic_store(&note->answers, answers + 1);
    snapshot->requests = 0;
}

static void close_snapshot(struct daemon *daemon)
{
    struct flight *flight = &daemon->flight;
    struct snapshot *snapshot = &flight->snapshot;
    if (snapshot->failed || flight->follow_until > snapshot->opened_at)
        copy(daemon);
    if (!flight->reasons[0])
        add_reason(flight, "trigger");
    if (!snapshot->noted)
        notices_add(&daemon->notices, NOTICE_SNAPSHOT, snapshot->opened_at, flight->reasons,
                    snapshot->triggers);
    snapshot->noted = true;
    notices_drain(&daemon->notices, crew_drainer(daemon->crew));
    output_seal(&daemon->output);
    keeper_wait(daemon->output.keeper);

    flight->closed_at = tbus_monotonic_ns();
    snapshot->closes_at = flight->closed_at + SNAPSHOT_SPACING;
    flight->open = snapshot->failed = daemon->output.error != 0;
    if (!snapshot->failed) {
        say("snapshot for %s trigger%s: %s", count_text(snapshot->triggers).text,
            snapshot->triggers == 1 ? "" : "s", flight->reasons);
        atomic_fetch_add(&notes(daemon)->daemon.snapshots, 1);
        flight->reasons[0] = '\0';
    }
    answer_requests(daemon);
}

static void answer_triggers(struct daemon *daemon, int64_t now, bool paced)
{
    const struct flight *flight = &daemon->flight;
    const struct snapshot *snapshot = &flight->snapshot;
    review_deaths(daemon);
    bool triggered = host_count_triggers(&daemon->host) > 0;
    if (!flight->open && (triggered || flight->follow_until > flight->closed_at))
        open_snapshot(daemon, now);
    else if (triggered &&
             (!paced ||
              snapshot->copies < COPIES_AT_ONCE + (now - snapshot->opened_at) / COPY_SPACING))
        copy(daemon);
}

void flight_start(struct daemon *daemon)
{
    deaths_start(&daemon->flight.deaths);
    daemon->roster.most /= 2; /* each process takes a pidfd too */
}

void flight_step(struct daemon *daemon)
{
    struct flight *flight = &daemon->flight;
    int64_t now = tbus_monotonic_ns();
    answer_triggers(daemon, now, true);
    if (flight->open && now >= flight->snapshot.closes_at)
        close_snapshot(daemon);
    flight->copying = flight->open && flight->follow_until > flight->snapshot.opened_at &&
                      now < flight->follow_until;
    /* After a failed write, the cursors are past events that no file holds. */
    if (!flight->copying && daemon->output.fd < 0 && !daemon->output.error)
        deaths_trim(&flight->deaths, &daemon->roster, daemon->host.fd, &daemon->refill.cgroup);
}

void flight_stop(struct daemon *daemon)
{
    struct flight *flight = &daemon->flight;
    int64_t now = tbus_monotonic_ns();
    roster_update(&daemon->roster, now, ROSTER_THOROUGH);
    answer_triggers(daemon, now, false);
    if (flight->open)
        close_snapshot(daemon);
    flight->copying = flight->open; /* after a failure, daemon_stop() tries once more */
    deaths_stop(&flight->deaths);
}
