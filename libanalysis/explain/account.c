/*
 * Divides a stretch of one track's time by its spans, and the innermost spans' time by the states
 * of its thread. Where the kernel recorded who held a lock or ended a wait, it goes on to divide
 * the wait by what that thread did meanwhile.
 */
#include "libanalysis/explain/wakers.h"
#include "libanalysis/explain/walk.h"

enum {
    SHORTEST_WAIT_FOLLOWED = 50000, /* nanoseconds */
    LONGEST_WAIT_ESTIMATED = 2000000,
    LONGEST_UNSEEN_WAIT = 5000000,
    SAMPLES_SEARCHED = 8,
    STATES_SEARCHED = 256,
};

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

/* The task that completes a disk request or sends SIGCONT is not what made the wait long. */
static bool waker_matters(const struct state_record *state, const struct code_place *place)
{
    enum evidence_wait wait = place ? place->wait : WAIT_OTHER;
    return wait != WAIT_DISK && wait != WAIT_PAGE_FAULT && wait != WAIT_STOPPED &&
           wait != WAIT_TIMER && state->time.end - state->time.start >= SHORTEST_WAIT_FOLLOWED;
}

/* From outside, a lock in the kernel looks like the disk. But no traced thread ends a disk's wait.
 */
static const struct code_place *seen_place(const struct walk *walk,
                                           const struct state_record *state)
{
    const struct code_place *place = state->place;
    if (!place || (place->wait != WAIT_DISK && place->wait != WAIT_PAGE_FAULT) ||
        state->ended_by != WAKER_TASK || !state->waker ||
        !history_find_thread(walk->history, state->waker))
        return place;
    struct code_place in_kernel = *place;
    in_kernel.wait = WAIT_OTHER;
    return intern_bytes(walk->pool, &in_kernel, sizeof in_kernel);
}

static bool is_in_sync_call(const struct sample_record *sample)
{
    static const char *const calls[] = {"fsync", "fdatasync", "sync_file_range", "msync", "syncfs"};
    for (size_t i = 0; sample->place->syscall && i < ARRAY_SIZE(calls); i++)
        if (strcmp(sample->place->syscall, calls[i]) == 0)
            return true;
    return false;
}

/* Steps past the samples that an interrupt took. */
static const struct sample_record *
with_stack(struct track *thread, const struct sample_record *sample,
           void *(*step)(struct interval_list *list, const struct interval *interval))
{
    for (int seen = 0; sample && !sample->place->stack && seen < SAMPLES_SEARCHED; seen++)
        sample = step(&thread->samples, &sample->time);
    return sample;
}

static const char *function_of(const struct sample_record *sample)
{
    return sample ? own_function(sample->place->stack) : NULL;
}

/*
 * A brief wait has no stack. If the samples on both sides of it are in one function, and a sample
 * nearby shows that function syncing a file, the wait is estimated to be in that call.
 */
static const struct code_place *place_from_samples(struct track *thread,
                                                   const struct state_record *state)
{
    const struct sample_record *before = with_stack(
        thread, intervals_last_before(&thread->samples, state->time.start), intervals_previous);
    const struct sample_record *after =
        with_stack(thread, intervals_first_from(&thread->samples, state->time.end), intervals_next);
    const char *function = function_of(before);
    if (!function || function != function_of(after) ||
        state->time.end - state->time.start > LONGEST_WAIT_ESTIMATED)
        return NULL;
    for (int seen = 0; seen < SAMPLES_SEARCHED && function_of(before) == function; seen++) {
        if (is_in_sync_call(before))
            return before->place;
        before = with_stack(thread, intervals_previous(&thread->samples, &before->time),
                            intervals_previous);
    }
    return NULL;
}

static int64_t length_of(const struct state_record *state)
{
    return state->time.end - state->time.start;
}

/* The nearest wait that was seen within the instance, with only brief states between; or NULL. */
static const struct state_record *
nearest_seen_wait(const struct walk *walk, struct track *thread, const struct state_record *state,
                  void *(*step)(struct interval_list *list, const struct interval *interval))
{
    const struct instance *instance = &walk->breakdown->instance;
    for (int seen = 0; state && seen < STATES_SEARCHED; seen++) {
        bool waits_for_cpu = state->kind == PART_PREEMPTED || state->kind == PART_RUNNABLE;
        if (state->time.start < instance->start || state->time.end > instance->end ||
            (!waits_for_cpu && length_of(state) > LONGEST_UNSEEN_WAIT))
            return NULL;
        if (state->place)
            return state;
        state = step(&thread->states, &state->time);
    }
    return NULL;
}

/* Brief waits are seen in proportion to their length, so those stand for like ones between them. */
static const struct code_place *place_from_waits(const struct walk *walk, struct track *thread,
                                                 const struct state_record *state)
{
    const struct state_record *before = nearest_seen_wait(walk, thread, state, intervals_previous);
    const struct state_record *after =
        before ? nearest_seen_wait(walk, thread, state, intervals_next) : NULL;
    if (!after || length_of(state) > 4 * (length_of(before) + length_of(after)))
        return NULL;
    bool agree = before->place->wait == after->place->wait &&
                 own_function(before->place->stack) == own_function(after->place->stack);
    return agree ? before->place : NULL;
}

static struct part_key key_of_wait(const struct walk *walk, struct track *thread,
                                   const struct state_record *state)
{
    const struct code_place *seen = seen_place(walk, state);
    struct part_key key = {.kind = PART_BLOCKED,
                           .place = seen,
                           .thread = state->holder,
                           .holds = state->holder != NULL};
    if (!key.place && !(state->waker && waker_matters(state, seen)))
        key.place = place_from_waits(walk, thread, state);
    if (!key.place)
        key.place = place_from_samples(thread, state);
    key.estimated = key.place != seen;
    if (!key.thread && !key.estimated && waker_matters(state, seen))
        key.thread = state->waker;
    key.inferred = key.thread && !key.holds && state->ended_by == WAKER_INFERRED;
    const struct thread_ref *at_last =
        key.thread ? NULL : wakers_after_timeouts(walk->history, thread, state);
    key.thread = at_last ? at_last : key.thread;
    key.timed_out = state->ended_by == WAKER_TIMER && seen && seen->wait != WAIT_TIMER && !at_last;
    return key;
}

static void account_blocked(struct walk *walk, struct part *parent, struct track *thread,
                            const struct state_record *state, int64_t from, int64_t to)
{
    struct part_key key = key_of_wait(walk, thread, state);
    struct track *other = key.thread ? history_find_thread(walk->history, key.thread) : NULL;
    bool circular = other && (other == thread || walk_is_caller(walk, other));
    if (other)
        key.thread = circular && !key.holds ? NULL : other->thread;
    if (!other || circular || walk->caller_count == WALK_MAX_CALLERS) {
        account_leaf(walk, breakdown_child(walk->breakdown, parent, key), from, to);
        return;
    }
    struct waker_verdict verdict = {0};
    if (!key.holds && state->waker)
        verdict = wakers_judge(walk->history, other, state, from);
    key.doubt = verdict.doubt;
    struct part *blocked = breakdown_child(walk->breakdown, parent, key);
    walk->callers[walk->caller_count++] = thread;
    if (verdict.relayed) {
        int64_t passed_on = time_min(to, verdict.relayed->time.end);
        account_blocked(walk, blocked, other, verdict.relayed, from, passed_on);
        from = passed_on;
    }
    account_track(walk, (struct location){.part = blocked, .track = other}, from, to);
    walk->caller_count--;
}

static bool is_in_yield(const struct sample_record *sample)
{
    const struct code_place *place = sample->place;
    const char *call =
        place->syscall ? place->syscall : library_callee(place->stack, own_function(place->stack));
    return call && strcmp(call, "sched_yield") == 0;
}

/* The kernel reports a yield as a preemption. The samples round it tell, within the instance. */
static const struct code_place *place_of_yield(const struct walk *walk, struct track *thread,
                                               const struct state_record *state)
{
    const struct instance *instance = &walk->breakdown->instance;
    const struct sample_record *round[] = {
        with_stack(thread, intervals_last_before(&thread->samples, state->time.start),
                   intervals_previous),
        with_stack(thread, intervals_first_from(&thread->samples, state->time.end),
                   intervals_next)};
    const struct code_place *place = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(round); i++) {
        if (!round[i] || round[i]->time.start < instance->start ||
            round[i]->time.start > instance->end)
            continue;
        if (!is_in_yield(round[i]))
            return NULL;
        place = round[i]->place->syscall ? round[i]->place : place;
    }
    return place;
}

static void account_state(struct walk *walk, struct part *parent, struct track *thread,
                          const struct state_record *state, int64_t from, int64_t to)
{
    enum part_kind kind = state ? state->kind : PART_OWN;
    const struct code_place *yield =
        kind == PART_PREEMPTED ? place_of_yield(walk, thread, state) : NULL;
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

/* Cuts a stretch at the edges of a track's spans, and hands on each piece with its innermost one.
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
