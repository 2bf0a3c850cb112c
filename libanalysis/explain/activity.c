#include "libanalysis/explain/activity.h"

enum {
    STATES_SEARCHED = 16, /* backwards, for a blocked one */
    SHORTEST_BACKLOG = 2, /* requests served in order, to show that ours stood in line */
};

struct track *thread_at(struct track *track, int64_t ts)
{
    if (!track->task)
        return track;
    const struct task_run *run = intervals_last_before(&track->runs, ts + 1);
    return run ? run->other : NULL;
}

static const struct span_record *skip_backdated(const struct span_record *span, int64_t ts)
{
    while (span && span->backdated)
        span = intervals_enclosing(&span->time, ts);
    return span;
}

const struct span_record *span_at(struct track *track, int64_t ts)
{
    return skip_backdated(intervals_innermost(&track->spans, ts), ts);
}

const struct span_record *span_round(const struct span_record *span, int64_t ts)
{
    return skip_backdated(intervals_enclosing(&span->time, ts), ts);
}

const struct span_record *span_from(struct track *track, int64_t ts)
{
    const struct span_record *span = intervals_first_from(&track->spans, ts);
    while (span && span->backdated)
        span = intervals_next(&track->spans, &span->time);
    return span;
}

const struct state_record *last_block(struct track *track, int64_t from, int64_t to)
{
    const struct state_record *state = intervals_last_before(&track->states, to);
    for (int seen = 0; state && state->time.end > from && seen < STATES_SEARCHED; seen++) {
        if (state->kind == PART_BLOCKED)
            return state;
        state = intervals_previous(&track->states, &state->time);
    }
    return NULL;
}

static int64_t time_where(struct track *track, bool (*test)(const struct state_record *, int),
                          int argument, int64_t from, int64_t to)
{
    int64_t time = 0;
    for (const struct state_record *state = intervals_reaching(&track->states, from);
         state && state->time.start < to; state = intervals_next(&track->states, &state->time))
        time += test(state, argument) ? interval_overlap(&state->time, from, to) : 0;
    return time;
}

static bool has_kind(const struct state_record *state, int kind)
{
    return state->kind == (enum part_kind)kind;
}

int64_t time_in_state(struct track *track, enum part_kind kind, int64_t from, int64_t to)
{
    if (!track->task)
        return time_where(track, has_kind, (int)kind, from, to);
    int64_t time = 0;
    for (const struct task_run *run = intervals_reaching(&track->runs, from);
         run && run->time.start < to; run = intervals_next(&track->runs, &run->time))
        time += time_where(run->other, has_kind, (int)kind, time_max(from, run->time.start),
                           time_min(to, run->time.end));
    return time;
}

int64_t time_waiting_for_cpu(struct track *track, int64_t from, int64_t to)
{
    return time_in_state(track, PART_PREEMPTED, from, to) +
           time_in_state(track, PART_RUNNABLE, from, to);
}

bool waits_for_work(const struct state_record *state)
{
    static const bool idles[WAIT_COUNT] = {
        [WAIT_OTHER] = true, [WAIT_CONDITION] = true, [WAIT_SEMAPHORE] = true, [WAIT_FUTEX] = true,
        [WAIT_POLL] = true,  [WAIT_SOCKET] = true,    [WAIT_PIPE] = true,      [WAIT_SIGNAL] = true,
    };
    return state->kind == PART_BLOCKED && (!state->place || idles[state->place->wait]);
}

int64_t time_idle(struct track *thread, int64_t from, int64_t to)
{
    int64_t time = 0;
    for (const struct state_record *state = intervals_reaching(&thread->states, from);
         state && state->time.start < to; state = intervals_next(&thread->states, &state->time))
        if (state->place && waits_for_work(state) && !span_at(thread, state->time.start))
            time += interval_overlap(&state->time, from, to);
    return time;
}

static bool waits_for(const struct state_record *state, int wait)
{
    return state->kind == PART_BLOCKED && state->place &&
           state->place->wait == (enum evidence_wait)wait;
}

static bool shows_work(const struct state_record *state, int unused)
{
    return !waits_for_work(state) && state->kind != PART_LOST;
}

/* A back-dated span may time anything. It is the track's own work only if that did nothing else. */
static bool was_silent_in(struct track *track, const struct interval *span)
{
    int64_t margin = (span->end - span->start) / 16;
    int64_t from = span->start + margin, to = span->end - margin;
    const struct interval *hop = intervals_first_from(&track->hops, from);
    const struct interval *run = intervals_first_from(&track->runs, from);
    return (!hop || hop->start > to) && (!run || run->start > to);
}

/*
 * The outermost items that start from `earliest` on and end by `to`: their time, and the longest.
 */
struct cover {
    int64_t time;
    struct interval longest;
};

static struct cover cover_of(struct interval_list *list, struct track *owner, int64_t earliest,
                             int64_t from, int64_t to)
{
    struct cover cover = {0};
    interval_array found = {0};
    intervals_gather(list, from, to, &found);
    int64_t reached = from;
    for (size_t i = 0; i < found.count; i++) {
        const struct interval *item = found.items[i];
        if (item->start < earliest || item->end > to || item->end <= reached ||
            (owner && ((const struct span_record *)item)->backdated && !was_silent_in(owner, item)))
            continue;
        int64_t start = time_max(reached, item->start);
        cover.time += item->end - start;
        if (item->end - start > cover.longest.end - cover.longest.start)
            cover.longest = (struct interval){.start = start, .end = item->end};
        reached = item->end;
    }
    free(found.items);
    return cover;
}

/* A span round an event loop's poll is no work. */
static struct cover work_cover(struct track *track, int64_t from, int64_t to)
{
    struct cover cover = cover_of(&track->spans, track, INT64_MIN, from, to);
    if (!track->task) {
        struct cover runs = cover_of(&track->runs, NULL, INT64_MIN, from, to);
        cover = runs.time > cover.time ? runs : cover;
    }
    cover.time -= time_where(track, waits_for, WAIT_POLL, from, to);
    struct interval *longest = &cover.longest;
    if (time_where(track, waits_for, WAIT_POLL, longest->start, longest->end) >
        (longest->end - longest->start) / 2)
        longest->start = longest->end;
    return cover;
}

int64_t time_at_work(struct track *track, int64_t from, int64_t to, int64_t ended_by)
{
    int64_t in_spans = work_cover(track, from, ended_by).time;
    if (to < ended_by)
        in_spans -= work_cover(track, to, ended_by).time;
    return time_max(in_spans, time_where(track, shows_work, 0, from, to));
}

int64_t time_in_new_spans(struct track *track, int64_t from, int64_t to)
{
    return cover_of(&track->spans, track, from, from, to).time -
           time_where(track, waits_for, WAIT_POLL, from, to);
}

/* What a thread's hops say about the order in which it served requests. */
struct turns {
    int64_t overtaken; /* it has served a request that came this late, so ours was not ready then */
    size_t in_order;   /* requests that it served and that came before ours */
    struct interval longest_silence;
};

static struct turns turns_of(struct track *thread, int64_t from, int64_t to)
{
    struct turns turns = {.overtaken = from};
    int64_t last = from;
    for (const struct hop *hop = intervals_first_from(&thread->hops, from + 1);;
         hop = intervals_next(&thread->hops, &hop->time)) {
        int64_t ts = hop ? time_min(hop->time.start, to) : to;
        if (ts - last > turns.longest_silence.end - turns.longest_silence.start)
            turns.longest_silence = (struct interval){.start = last, .end = ts};
        last = ts;
        if (!hop || ts == to)
            return turns;
        if (hop->phase == HOP_BEGIN)
            continue;
        if (hop->previous && hop->previous->time.start > from)
            turns.overtaken = time_max(turns.overtaken, hop->previous->time.start);
        else
            turns.in_order++;
    }
}

/* A task that ran twice shows that the scheduler went round once without finding ours ready. */
static int64_t last_full_round(struct track *thread, int64_t from, int64_t to)
{
    struct map seen = {0};
    const struct task_run *run = intervals_last_before(&thread->runs, to);
    while (run && run->time.start > from && !map_get(&seen, (uintptr_t)run->other, 0)) {
        map_put(&seen, (uintptr_t)run->other, 0, run->other);
        run = intervals_previous(&thread->runs, &run->time);
    }
    map_free(&seen);
    return run && run->time.start > from ? run->time.end : from;
}

static bool leads_up_to(const struct interval *work, int64_t to)
{
    return work->end > work->start && to - work->end <= (work->end - work->start) / 4;
}

/* A loop that sleeps outside any span may be waiting for its next timer, and so be idle. */
static bool works_throughout(struct track *thread, int64_t from, int64_t to)
{
    int64_t by_state = time_where(thread, shows_work, 0, from, to) -
                       time_where(thread, waits_for, WAIT_TIMER, from, to);
    return time_max(by_state, work_cover(thread, from, to).time) >= (to - from) - (to - from) / 8;
}

struct hold_up find_hold_up(struct track *thread, int64_t from, int64_t to)
{
    struct hold_up found = {.since = to};
    struct interval longest = work_cover(thread, from, to).longest;
    if (leads_up_to(&longest, to))
        found.since = longest.start;
    struct interval pause = cover_of(&thread->process->pauses, NULL, INT64_MIN, from, to).longest;
    if (leads_up_to(&pause, to))
        found.since = time_min(found.since, pause.start);

    struct turns turns = turns_of(thread, from, to);
    int64_t since = time_max(turns.overtaken, last_full_round(thread, from, to));
    if (leads_up_to(&turns.longest_silence, to) && turns.longest_silence.start < since &&
        thread->runs.all.count == 0 &&
        time_in_new_spans(thread, turns.longest_silence.start, turns.longest_silence.end) <= 0)
        since = turns.longest_silence.start;
    if (found.since - since <= (to - found.since) / 2 || !works_throughout(thread, since, to))
        return found;
    /* A thread that runs, or does many small jobs, may only have been passing the time. */
    int64_t filled = time_max(time_in_state(thread, PART_RUNNING, since, to),
                              work_cover(thread, since, to).time);
    bool certain = turns.in_order >= SHORTEST_BACKLOG || filled < (to - since) / 4;
    return (struct hold_up){since, certain ? DOUBT_NONE : DOUBT_NOT_READY};
}
