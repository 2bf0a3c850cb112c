/*
 * Divides a stretch of one track's time by its spans, and the innermost spans' time by the states
 * of its thread. Where the kernel recorded who held a lock or ended a wait, it goes on to divide
 * the wait by what that thread did meanwhile.
 */
#include "libanalysis/explain/wait_place.h"
#include "libanalysis/explain/wakers.h"
#include "libanalysis/explain/walk.h"

bool walk_is_caller(const struct walk *walk, const struct track *track)
{
    for (size_t i = 0; i < walk->caller_count; i++)
        if (walk->callers[i] == track)
            return true;
    return false;
}

void account_leaf(struct walk *walk, struct part *leaf, int64_t from, int64_t to)
{
    to = time_min(to, walk->cutoff);
    if (to <= from)
        return;
    leaf->time += to - from;
    if (walk->with_slices && walk->breakdown->slices.count < BREAKDOWN_MAX_SLICES)
        *array_push(&walk->breakdown->slices) = (struct time_slice){from, to, leaf};
}

static struct part *child_of_kind(struct walk *walk, struct part *parent, enum part_kind kind)
{
    return breakdown_child(walk->breakdown, parent, (struct part_key){.kind = kind});
}

static void account_running(struct walk *walk, struct part *parent, struct track *thread,
                            int64_t from, int64_t to)
{
    struct part *running = child_of_kind(walk, parent, PART_RUNNING);
    account_leaf(walk, running, from, to);
    for (const struct sample_record *sample = intervals_first_from(&thread->samples, from);
         sample && sample->time.start < to;
         sample = intervals_next(&thread->samples, &sample->time)) {
        struct part_key key = {.kind = PART_SAMPLE, .place = sample->place};
        struct part *part = breakdown_child(walk->breakdown, running, key);
        part->time += sample->weight;
        part->count += sample->samples;
        part->faults += sample->faults;
    }
}

/* The kernel gives each rival's total, so their order within the wait means nothing. */
static void account_wait_for_cpu(struct walk *walk, struct part *parent,
                                 const struct state_record *state, int64_t from, int64_t to)
{
    int64_t at = from;
    for (size_t i = 0; i < CPU_RIVALS_KEPT && state->rivals[i].share > 0; i++) {
        struct part_key key = {.kind = state->rivals[i].limit ? PART_THROTTLED : state->kind,
                               .name = state->rivals[i].name,
                               .limit = state->rivals[i].limit};
        int64_t end = time_min(to, at + (int64_t)(state->rivals[i].share * (double)(to - from)));
        account_leaf(walk, breakdown_child(walk->breakdown, parent, key), at, end);
        at = end;
    }
    if (at < to)
        account_leaf(walk, child_of_kind(walk, parent, state->kind), at, to);
}

static struct part *count_wait(struct walk *walk, struct part *parent, struct part_key key)
{
    struct part *blocked = breakdown_child(walk->breakdown, parent, key);
    blocked->count++;
    return blocked;
}

static void account_blocked(struct walk *walk, struct part *parent, struct track *thread,
                            const struct state_record *state, int64_t from, int64_t to)
{
    struct part_key key = wait_part_key(walk, thread, state);
    struct track *other = key.thread ? history_find_thread(walk->history, key.thread) : NULL;
    bool circular = other && (other == thread || walk_is_caller(walk, other));
    if (other)
        key.thread = circular && !key.holds ? NULL : other->thread;
    if (!other || circular || walk->caller_count == WALK_MAX_CALLERS) {
        account_leaf(walk, count_wait(walk, parent, key), from, to);
        return;
    }
    struct waker_verdict verdict = {0};
    if (!key.holds && state->waker)
        verdict = wakers_judge(walk->history, thread, other, state, from);
    if (verdict.since) {
        struct part_key without_waker = {
            .kind = PART_BLOCKED, .place = key.place, .estimated = key.estimated};
        account_leaf(walk, breakdown_child(walk->breakdown, parent, without_waker), from,
                     time_min(to, verdict.since));
        if (verdict.since >= to)
            return;
        from = verdict.since;
    }
    key.doubt = verdict.doubt;
    struct part *blocked = count_wait(walk, parent, key);
    walk->callers[walk->caller_count++] = thread;
    if (verdict.relayed) {
        int64_t passed_on = time_min(to, verdict.relayed->time.end);
        account_blocked(walk, blocked, other, verdict.relayed, from, passed_on);
        from = passed_on;
    }
    account_track(walk, (struct location){.part = blocked, .track = other}, from, to);
    walk->caller_count--;
}

static void account_state(struct walk *walk, struct part *parent, struct track *thread,
                          const struct state_record *state, int64_t from, int64_t to)
{
    enum part_kind kind = state ? state->kind : PART_OWN;
    const struct code_place *yield =
        kind == PART_PREEMPTED ? yield_place(walk, thread, state) : NULL;
    if (yield)
        account_leaf(walk,
                     breakdown_child(walk->breakdown, parent,
                                     (struct part_key){
                                         .kind = PART_BLOCKED, .place = yield, .estimated = true}),
                     from, to);
    else if (kind == PART_RUNNING)
        account_running(walk, parent, thread, from, to);
    else if (kind == PART_BLOCKED)
        account_blocked(walk, parent, thread, state, from, to);
    else if (kind == PART_PREEMPTED || kind == PART_RUNNABLE)
        account_wait_for_cpu(walk, parent, state, from, to);
    else
        account_leaf(walk, child_of_kind(walk, parent, kind), from, to);
}

/* The item of a list that covers `from`, or NULL. Lowers `to` to where that answer changes. */
static const void *piece_of(struct interval_list *list, int64_t from, int64_t *to)
{
    const struct interval *covering = intervals_innermost(list, from);
    const struct interval *next = intervals_first_from(list, from + 1);
    *to = time_min(*to, time_min(covering ? covering->end : *to, next ? next->start : *to));
    return covering;
}

static void account_states(struct walk *walk, struct part *parent, struct track *thread,
                           int64_t from, int64_t to)
{
    for (int64_t end = to; from < to; from = end, end = to) {
        const struct state_record *state = piece_of(&thread->states, from, &end);
        const struct span_record *pause = piece_of(&thread->process->pauses, from, &end);
        if (!pause || pause == walk->root_span || (state && state->kind == PART_LOST)) {
            account_state(walk, parent, thread, state, from, end);
            continue;
        }
        struct part_key key = {.kind = PART_GC, .name = pause->name};
        account_leaf(walk, breakdown_child(walk->breakdown, parent, key), from, end);
    }
}

void account_wait(struct walk *walk, struct part *parent, enum part_kind kind, struct track *thread,
                  int64_t from, int64_t to)
{
    if (time_min(to, walk->cutoff) <= from)
        return;
    struct part_key key = {.kind = kind, .thread = thread ? thread->thread : NULL};
    struct hold_up hold_up = {.since = to};
    if (thread && !walk_is_caller(walk, thread) && walk->caller_count < WALK_MAX_CALLERS)
        hold_up = find_hold_up(thread, from, to);
    if (hold_up.since > from)
        account_leaf(walk, breakdown_child(walk->breakdown, parent, key), from, hold_up.since);
    if (hold_up.since >= time_min(to, walk->cutoff))
        return;
    key.holds = true;
    key.doubt = hold_up.doubt;
    struct location busy = {.part = breakdown_child(walk->breakdown, parent, key), .track = thread};
    account_track(walk, busy, hold_up.since, to);
}

typedef void piece_handler(struct walk *walk, struct location where, int64_t from, int64_t to,
                           void *context);

static bool lies_within(const struct span_record *span, const struct span_record *base)
{
    return span != base && span->time.start >= base->time.start &&
           span->time.end <= base->time.end &&
           (span->time.start > base->time.start || span->time.end < base->time.end ||
            span->time.order > base->time.order);
}

static struct part *enter_span(struct walk *walk, struct part *parent, struct span_record *span)
{
    struct part_key key = {.kind = PART_SPAN,
                           .name = span->name,
                           .doubt = span->interleaved ? DOUBT_INTERLEAVED : DOUBT_NONE};
    struct part *part = breakdown_child(walk->breakdown, parent, key);
    if (part != parent && (span->counted_in != part || span->counted_for != walk->serial)) {
        const struct instance *instance = &walk->breakdown->instance;
        part_count_call(part, interval_overlap(&span->time, instance->start, instance->end),
                        span->fields);
        span->counted_in = part;
        span->counted_for = walk->serial;
    }
    return part;
}

/*
 * Cuts a stretch at the edges of a track's spans, and hands on each piece with its innermost one.
 */
static void sweep_spans(struct walk *walk, struct location where, int64_t from, int64_t to,
                        piece_handler *handle, void *context)
{
    struct {
        struct part *part;
        int64_t end;
        bool backdated;
    } stack[BREAKDOWN_MAX_DEPTH + 1] = {{.part = where.part, .end = STILL_OPEN}};
    size_t top = 0, first = walk->scratch.count;
    intervals_gather(&where.track->spans, from, to, &walk->scratch);
    size_t last = walk->scratch.count;
    for (size_t i = first; i <= last; i++) {
        struct span_record *span = i < last ? (struct span_record *)walk->scratch.items[i] : NULL;
        if (span && where.base && !lies_within(span, where.base))
            continue;
        for (int64_t until = span ? time_max(from, span->time.start) : to; from < until;) {
            int64_t end = time_min(until, stack[top].end);
            where.part = stack[top].part;
            handle(walk, where, from, end, context);
            for (from = end; stack[top].end <= from;)
                top--;
        }
        /* Of two spans that cross, a back-dated one gives way. */
        if (!span || (span->backdated && span->time.end > stack[top].end))
            continue;
        while (stack[top].backdated && span->time.end > stack[top].end)
            top--;
        struct part *part = enter_span(walk, stack[top].part, span);
        if (part == stack[top].part || span->time.end <= from)
            continue;
        top++;
        stack[top].part = part;
        stack[top].end = time_min(span->time.end, stack[top - 1].end);
        stack[top].backdated = span->backdated;
    }
    walk->scratch.count = first;
}

static void account_on_thread(struct walk *walk, struct location where, int64_t from, int64_t to,
                              void *thread)
{
    account_states(walk, where.part, thread, from, to);
}

static void account_suspension(struct walk *walk, struct location task, int64_t from, int64_t to)
{
    const struct task_run *next = intervals_first_from(&task.track->runs, from);
    if (walk->history->floor > 0) /* short runs were forgotten */
        account_leaf(walk, child_of_kind(walk, task.part, PART_OWN), from, to);
    else
        account_wait(walk, task.part, PART_SUSPENDED, next ? next->other : NULL, from, to);
}

/* A task is on a thread only during its runs, and a thread is in that task's spans meanwhile. */
static void account_runs(struct walk *walk, struct location where, int64_t from, int64_t to,
                         void *unused)
{
    for (int64_t end = to; from < to; from = end, end = to) {
        const struct task_run *run = piece_of(&where.track->runs, from, &end);
        if (where.track->task && !run)
            account_suspension(walk, where, from, end);
        else if (where.track->task)
            account_states(walk, where.part, run->other, from, end);
        else if (run)
            sweep_spans(walk, (struct location){.part = where.part, .track = run->other}, from, end,
                        account_on_thread, where.track);
        else
            account_states(walk, where.part, where.track, from, end);
    }
}

void account_track(struct walk *walk, struct location where, int64_t from, int64_t to)
{
    to = time_min(to, walk->cutoff);
    if (from < to)
        sweep_spans(walk, where, from, to, account_runs, NULL);
}

static void note_part(struct walk *walk, struct location where, int64_t from, int64_t to,
                      void *found)
{
    *(struct part **)found = where.part;
}

struct part *account_locate(struct walk *walk, struct location where, int64_t ts)
{
    struct part *found = where.part;
    sweep_spans(walk, where, ts, ts + 1, note_part, &found);
    return found;
}
