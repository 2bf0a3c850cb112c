#include "libanalysis/explain/wait_place.h"

#include "libanalysis/explain/wakers.h"

enum {
    LONGEST_WAIT_ESTIMATED = 2000000, /* nanoseconds */
    LONGEST_UNSEEN_WAIT = 5000000,
    SAMPLES_SEARCHED = 8,
    STATES_SEARCHED = 256,
};

/* The task that completes a disk request or sends SIGCONT is not what made the wait long. */
static bool waker_matters(const struct state_record *state, const struct code_place *place)
{
    enum evidence_wait wait = place ? place->wait : WAIT_OTHER;
    return wait != WAIT_DISK && wait != WAIT_PAGE_FAULT && wait != WAIT_STOPPED &&
           wait != WAIT_TIMER && state->time.end - state->time.start >= SHORTEST_WAIT_FOLLOWED;
}

/*
 * From outside, a lock in the kernel looks like the disk. But no traced thread ends a disk's wait.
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

struct part_key wait_part_key(const struct walk *walk, struct track *thread,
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

static bool is_in_yield(const struct sample_record *sample)
{
    const struct code_place *place = sample->place;
    const char *call =
        place->syscall ? place->syscall : library_callee(place->stack, own_function(place->stack));
    return call && strcmp(call, "sched_yield") == 0;
}

const struct code_place *yield_place(const struct walk *walk, struct track *thread,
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
