/*
 * Follows each thread's state through its context switches. The interval that is going on is
 * `current`. Those that have ended are held until the thread next emits, so that a stall or a loss,
 * which the trace tells of only afterwards, can be laid over them.
 *
 * Switches can be missing even where no loss says so, as when writerd was killed. That shows as a
 * contradiction: a thread emits while it is off the CPU, switches the same way twice, or shares its
 * CPU. The time since it was last seen is then THREAD_LOST.
 */
#include <string.h>
#include <xxhash.h>

#include "libanalysis/run.h"

enum {
    MAX_HELD = 4096,
    CLOCK_SKEW = 5000, /* nanoseconds by which the kernel's times and a program's may disagree */
};

static bool is_off_cpu(const struct thread_status *status)
{
    return status->current.state == THREAD_BLOCKED || status->current.state == THREAD_RUNNABLE;
}

static void update_attention(struct thread_status *status)
{
    status->needs_attention = status->lost_events || status->held.count > 0 || is_off_cpu(status) ||
                              status->current.state == THREAD_LOST ||
                              status->displaced_at != INT64_MAX;
}

static void deliver_held(struct span_run *run, struct thread_model *thread)
{
    struct thread_status *status = &thread->status;
    for (size_t i = 0; i < status->held.count && !run->early; i++) {
        struct thread_interval *interval = &status->held.items[i];
        interval->start = at_least(at_least(run->from, status->last_emit), interval->start);
        if (interval->end > interval->start)
            run->consumer.interval(run->consumer.context, interval, thread->stack->inside);
    }
    status->held.count = 0;

    size_t kept = 0;
    for (size_t i = 0; i < status->waits.count; i++) {
        void *wait = status->waits.items[i];
        if (wait == status->current.wait || wait == status->current.cpu_wait)
            status->waits.items[kept++] = wait;
        else
            free(wait);
    }
    status->waits.count = kept;
}

/* Makes `ts` the edge of a held interval, if it lies in one. Returns how many end by then. */
static size_t split_held(struct thread_status *status, int64_t ts)
{
    size_t count = status->held.count;
    while (count > 0 && status->held.items[count - 1].start >= ts)
        count--;
    if (count == 0 || status->held.items[count - 1].end <= ts)
        return count;
    struct thread_interval *last = array_push(&status->held), *at = &status->held.items[count - 1];
    memmove(at + 1, at, (size_t)(last - at) * sizeof *at);
    at[0].end = at[1].start = ts;
    return count;
}

static void overlay(struct thread_status *status, enum thread_state state, int64_t start,
                    int64_t end)
{
    size_t first = split_held(status, start), after = split_held(status, end);
    for (size_t i = first; i < after; i++) {
        struct thread_interval *held = &status->held.items[i];
        *held = (struct thread_interval){.thread = held->thread,
                                         .start = held->start,
                                         .end = held->end,
                                         .state = state,
                                         .cpu = -1};
    }
}

void status_hold_until(struct span_run *run, struct thread_model *thread, int64_t ts)
{
    struct thread_status *status = &thread->status;
    if (status->current.state == THREAD_UNRECORDED && thread->process->has_switches)
        status->current.state = THREAD_RUNNING;
    if (ts <= status->current.start)
        return;
    if (run->consumer.interval && thread->thread->info.number != 0) {
        if (status->held.count >= MAX_HELD)
            deliver_held(run, thread);
        status->current.end = ts;
        *array_push(&status->held) = status->current;
        status->needs_attention = true;
    }
    status->current.start = ts;
}

void status_enter_state(struct span_run *run, struct thread_model *thread, enum thread_state state,
                        int64_t ts, int32_t cpu)
{
    struct thread_status *status = &thread->status;
    status_hold_until(run, thread, ts);
    status->current = (struct thread_interval){
        .thread = thread->thread, .start = status->current.start, .state = state, .cpu = cpu};
    status->displaced_at = INT64_MAX;
    status->switches_resumed = false;
    update_attention(status);
}

/* Holds again the time from `start` on that spans_flush_intervals() has given out. */
static void take_back_flushed(struct thread_status *status, int64_t start)
{
    start = at_least(status->last_emit, start);
    if (start >= status->flushed_until)
        return;
    (void)array_push(&status->held);
    struct thread_interval *held = status->held.items;
    memmove(held + 1, held, (status->held.count - 1) * sizeof *held);
    *held = (struct thread_interval){
        .thread = status->current.thread, .start = start, .end = status->flushed_until, .cpu = -1};
    status->flushed_until = start;
    status->needs_attention = true;
}

static void lose_switches(struct span_run *run, struct thread_model *thread, int64_t start,
                          int64_t end)
{
    struct thread_status *status = &thread->status;
    take_back_flushed(status, start);
    status_enter_state(run, thread, THREAD_LOST, end, -1);
    overlay(status, THREAD_LOST, start, end);
    status->switches_unknown_until = at_least(status->switches_unknown_until, end);
}

void status_start(struct span_run *run, struct thread_model *thread, int64_t ts)
{
    const char *host = thread->thread->info.process->host;
    thread->status = (struct thread_status){
        .first_seen = ts,
        .last_seen = ts,
        .last_emit = ts,
        .flushed_until = INT64_MIN,
        .displaced_at = INT64_MAX,
        .switches_unknown_until = INT64_MIN,
        .host = XXH3_64bits(host, strlen(host)),
        .cpu = -1,
        .current = {.thread = thread->thread, .start = ts, .cpu = -1},
    };
    update_attention(&thread->status);
}

void status_flush(struct span_run *run, struct thread_model *thread, int64_t ts)
{
    struct thread_status *status = &thread->status;
    status_hold_until(run, thread, ts);
    if (status->lost_events) {
        overlay(status, THREAD_LOST, status->lost_since, ts);
        for (size_t i = split_held(status, status->lost_since); i < status->held.count; i++)
            status->held.items[i].events_lost = true;
    }
    deliver_held(run, thread);
}

static void count_off_cpu(struct thread_status *status, int64_t until)
{
    if (status->off_since >= until)
        return;
    status->off_cpu += until - status->off_since;
    coverage_append(&status->switched_out, status->off_since, until);
}

/* An estimated switch gives way to what the thread is seen to do. */
static void correct_estimate(struct span_run *run, struct thread_model *thread, int64_t ts)
{
    struct thread_status *status = &thread->status;
    int64_t error = status->current.error;
    if (ts - status->last_switch <= error) {
        /* It has not left the CPU yet. */
        status_hold_until(run, thread, ts);
        overlay(status, THREAD_RUNNING, status->off_since, ts);
        status->off_since = ts;
        return;
    }
    count_off_cpu(status, ts);
    status_enter_state(run, thread, THREAD_RUNNING, ts, -1);
    status->current.error = error;
}

/* Call it when the thread turns out to be on a CPU. */
static void resolve_contradiction(struct span_run *run, struct thread_model *thread, int64_t ts)
{
    struct thread_status *status = &thread->status;
    int64_t left_at = is_off_cpu(status) ? status->last_switch : status->displaced_at;
    if (is_off_cpu(status) && status->current.error)
        correct_estimate(run, thread, ts);
    else if (left_at < ts - CLOCK_SKEW)
        lose_switches(run, thread, status->last_seen, ts);
}

void status_attend(struct span_run *run, struct thread_model *thread, int64_t ts)
{
    struct thread_status *status = &thread->status;
    resolve_contradiction(run, thread, ts);
    if (status->current.state == THREAD_LOST) {
        status->switches_unknown_until = status->switches_resumed ? ts - 1 : ts;
        if (status->switches_resumed)
            status_enter_state(run, thread, THREAD_UNRECORDED, ts, -1);
    }
    if (run->consumer.interval)
        status_flush(run, thread, ts);
    status->lost_events = false;
    update_attention(status);
}

void status_note_stall(struct span_run *run, struct thread_model *thread,
                       const struct timeline_event *next)
{
    take_back_flushed(&thread->status, next->info.ts - next->stalled);
    status_hold_until(run, thread, next->info.ts);
    overlay(&thread->status, THREAD_STALLED, next->info.ts - next->stalled, next->info.ts);
}

/* Of the events that the reader has left out, the last tells as much of the state as all would. */
static void note_left_out(struct span_run *run, struct thread_model *thread)
{
    int64_t ts = timeline_last_left_out(input_reader(run->input), thread->thread);
    if (ts > thread->status.last_emit)
        status_note_running(run, thread, ts);
}

static void lose_switches_of(struct span_run *run, struct thread_model *thread,
                             const struct tbus_event *loss)
{
    note_left_out(run, thread);
    lose_switches(run, thread, loss->as.lost.start, at_most(run->to, loss->ts));
    thread->status.switches_resumed = true;
}

void status_note_loss(struct span_run *run, struct thread_model *thread,
                      const struct tbus_event *loss)
{
    struct thread_status *status = &thread->status;
    if (!timeline_loses_evidence(loss)) {
        status->lost_since = status->lost_events ? status->lost_since : loss->as.lost.start;
        status->lost_events = status->needs_attention = true;
        take_back_flushed(status, status->lost_since);
    } else if (loss->thread->number != 0) {
        lose_switches_of(run, thread, loss);
    } else {
        /* The kernel does not say whose switches it dropped. */
        for (size_t slot = 0; slot < run->threads.count; slot++) {
            struct thread_model *other = run->threads.items[slot];
            if (other && other->status.host == status->host)
                lose_switches_of(run, other, loss);
        }
    }
}

static void tell_cpu_change(struct span_run *run, const struct thread_model *thread,
                            enum cpu_change_type type, int64_t ts)
{
    struct cpu_change change = {type, thread->thread, at_least(run->from, ts), thread->status.cpu};
    if (run->consumer.cpu_changed && thread->status.shown_on_cpu && !run->early)
        run->consumer.cpu_changed(run->consumer.context, &change);
}

static void leave_cpu(struct span_run *run, struct thread_model *thread, enum cpu_change_type type,
                      int64_t ts)
{
    struct thread_status *status = &thread->status;
    if (status->cpu < 0)
        return;
    tell_cpu_change(run, thread, type, ts);
    map_remove(&run->cpus, status->host, (uint64_t)status->cpu);
    status->cpu = -1;
}

static void enter_cpu(struct span_run *run, struct thread_model *thread, int32_t cpu, int64_t ts)
{
    struct thread_model *occupant = map_get(&run->cpus, thread->status.host, (uint64_t)cpu);
    if (occupant) {
        leave_cpu(run, occupant, CPU_LEFT_BLOCKED, occupant->status.last_seen);
        occupant->status.displaced_at = run->now;
        update_attention(&occupant->status);
    }
    map_put(&run->cpus, thread->status.host, (uint64_t)cpu, thread);
    thread->status.cpu = cpu;
    tell_cpu_change(run, thread, CPU_ENTERED, ts);
}

static void move_between_cpus(struct span_run *run, struct thread_model *thread,
                              const struct tbus_event *event)
{
    struct thread_status *status = &thread->status;
    bool enters = event->kind == TBUS_KIND_SWITCH_IN;
    if (enters || status->cpu != event->cpu)
        leave_cpu(run, thread, CPU_LEFT_BLOCKED, status->last_seen);
    /* A thread whose first switch is out has been running since it was first seen. */
    if (enters || !status->has_switched)
        enter_cpu(run, thread, event->cpu, enters ? event->ts : status->first_seen);
    if (!enters)
        leave_cpu(run, thread, event->as.preempted ? CPU_LEFT_PREEMPTED : CPU_LEFT_BLOCKED,
                  event->ts);
}

static bool is_estimate(const struct tbus_event *event)
{
    enum evidence_site site = event->site->evidence ? evidence_site_of(event) : EVIDENCE_SITE_COUNT;
    return site == EVIDENCE_POLLED_IN || site == EVIDENCE_POLLED_OUT;
}

static void switch_in(struct span_run *run, struct thread_model *thread,
                      const struct tbus_event *event)
{
    struct thread_status *status = &thread->status;
    if (is_off_cpu(status)) {
        count_off_cpu(status, event->ts);
    } else if (status->current.state == THREAD_LOST) {
        status->switches_unknown_until = event->ts;
    } else if (status->last_seen < event->ts - CLOCK_SKEW && !is_estimate(event)) {
        lose_switches(run, thread, status->last_seen, event->ts);
        if (!status->has_switched)
            overlay(status, THREAD_UNRECORDED, status->last_seen, event->ts);
    }
    status_enter_state(run, thread, THREAD_RUNNING, event->ts, event->cpu);
}

static void switch_out(struct span_run *run, struct thread_model *thread,
                       const struct tbus_event *event)
{
    struct thread_status *status = &thread->status;
    resolve_contradiction(run, thread, event->ts);
    if (status->current.state == THREAD_LOST)
        status->switches_unknown_until = event->ts;
    bool preempted = event->as.preempted;
    status_enter_state(run, thread, preempted ? THREAD_RUNNABLE : THREAD_BLOCKED, event->ts,
                       event->cpu);
    status->off_since = event->ts;
    status->current.preempted = preempted;
}

void status_note_switch(struct span_run *run, struct thread_model *thread,
                        const struct tbus_event *event, bool selected)
{
    struct thread_status *status = &thread->status;
    if (event->thread->number == 0)
        return;
    note_left_out(run, thread);
    thread->process->has_switches = true;
    status->shown_on_cpu = selected;
    if (event->cpu >= 0 && !is_estimate(event))
        move_between_cpus(run, thread, event);
    if (event->kind == TBUS_KIND_SWITCH_IN)
        switch_in(run, thread, event);
    else
        switch_out(run, thread, event);
    if (run->consumer.interval || event->site->evidence)
        evidence_read_switch(&status->current, event);
    if (is_estimate(event))
        status->switches_unknown_until = event->ts;
    else
        thread->process->has_exact_switches = true;
    status->has_switched = true;
    status->last_seen = status->last_switch = event->ts;
}

void status_enter_window(struct span_run *run, struct thread_model *thread)
{
    if (thread->status.cpu >= 0)
        tell_cpu_change(run, thread, CPU_ENTERED, run->from);
    thread->status.off_since = at_least(run->from, thread->status.off_since);
}

/* No switch marks an exit, so a thread that exits leaves its CPU when it was last seen. */
void status_end(struct span_run *run, struct thread_model *thread)
{
    struct thread_status *status = &thread->status;
    bool exited = thread->thread->exited;
    status_flush(run, thread, exited ? status->last_seen : run->to);
    leave_cpu(run, thread, exited ? CPU_LEFT_EXITED : CPU_LEFT_WITH_INPUT,
              !exited && run->cut_short ? at_least(status->last_seen, run->to) : status->last_seen);
    coverage_free(&status->switched_out);
    free(status->held.items);
    for (size_t i = 0; i < status->waits.count; i++)
        free(status->waits.items[i]);
    free(status->waits.items);
}
