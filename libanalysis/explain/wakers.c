#include "libanalysis/explain/wakers.h"

enum {
    FEWEST_ERRANDS = 2, /* that show a thread to serve others too */
    FEWEST_TURNS = 4,   /* waits that a reader may have spent outside the lock */
    STATES_SEARCHED = 4096,
};

static struct track *waker_of(const struct history *history, const struct state_record *state)
{
    return state->kind == PART_BLOCKED && state->waker ? history_find_thread(history, state->waker)
                                                       : NULL;
}

/* A thread's waits that end between two moments, by what ended them. */
struct wait_ends {
    size_t by_that, by_others, unknown;
};

static struct wait_ends count_wait_ends(const struct history *history, struct track *thread,
                                        const struct track *that, int64_t from, int64_t to)
{
    struct wait_ends ends = {0};
    for (const struct state_record *state = intervals_reaching(&thread->states, from);
         state && state->time.end <= to; state = intervals_next(&thread->states, &state->time)) {
        if (state->kind != PART_BLOCKED)
            continue;
        if (waker_of(history, state) == that)
            ends.by_that++;
        else if (state->waker || state->ended_by == WAKER_TIMER)
            ends.by_others++;
        else
            ends.unknown++;
    }
    return ends;
}

/*
 * Counts the times that a thread was idle until another came with work of its own accord, and not
 * with the answer to a call. Sets `last` to its last wait.
 */
static size_t count_errands(const struct history *history, struct track *thread, int64_t from,
                            int64_t to, const struct state_record **last)
{
    size_t errands = 0;
    int64_t ran_since = from;
    for (const struct state_record *state = intervals_reaching(&thread->states, from);
         state && state->time.end <= to; state = intervals_next(&thread->states, &state->time)) {
        if (state->kind != PART_BLOCKED)
            continue;
        struct track *sender = waker_of(history, state);
        const struct span_record *span = span_at(thread, state->time.start);
        bool is_at_one_job = span && span->time.start <= from + (to - from) / 8;
        if (sender && errands < FEWEST_ERRANDS && waits_for_work(state) && !is_at_one_job) {
            struct wait_ends ends =
                count_wait_ends(history, sender, thread, ran_since, state->time.end);
            errands += ends.by_others > 0 && ends.by_that + ends.unknown == 0;
        }
        ran_since = state->time.end;
        *last = state;
    }
    return errands;
}

/* Whether the two threads had nothing to do with each other, after the start and before `until`. */
static bool were_apart(const struct history *history, struct track *one, struct track *other,
                       int64_t from, int64_t until)
{
    from += (until - from) / 8;
    return count_wait_ends(history, one, other, from, until).by_that == 0 &&
           count_wait_ends(history, other, one, from, until).by_that == 0;
}

static const struct span_record *outermost_named(struct track *track, int64_t ts, const char *name)
{
    const struct span_record *found = NULL;
    for (const struct span_record *span = span_at(track, ts); span; span = span_round(span, ts))
        found = span->name == name ? span : found;
    return found;
}

/*
 * Threads that run the same span compete for a pool or a lock. One that began its own span during
 * the wait cannot have had it before. Returns that start, or else `from`.
 */
static int64_t start_of_rivalry(struct track *waiter, struct track *waker,
                                const struct state_record *wait, int64_t from)
{
    enum evidence_wait kind = wait->place ? wait->place->wait : WAIT_OTHER;
    if (waiter->process != waker->process || kind == WAIT_SOCKET || kind == WAIT_PIPE ||
        kind == WAIT_POLL || kind == WAIT_THREAD)
        return from;
    int64_t ts = wait->time.end - 1, start = STILL_OPEN;
    for (const struct span_record *own = span_at(waiter, ts); own; own = span_round(own, ts)) {
        const struct span_record *same = outermost_named(waker, ts, own->name);
        start = same ? time_min(start, same->time.start) : start;
    }
    return start == STILL_OPEN ? from : time_max(from, start);
}

struct waker_verdict wakers_judge(const struct history *history, struct track *waiter,
                                  struct track *waker, const struct state_record *wait,
                                  int64_t from)
{
    int64_t to = wait->time.end, since = start_of_rivalry(waiter, waker, wait, from);
    if (since > from)
        return (struct waker_verdict){.since = since};
    if (wait->place && wait->place->wait == WAIT_RWLOCK) {
        struct wait_ends ends = count_wait_ends(history, waker, waker, from, to);
        bool came_and_went = ends.by_others + ends.unknown >= FEWEST_TURNS;
        return (struct waker_verdict){.doubt = came_and_went ? DOUBT_LAST_READER : DOUBT_NONE};
    }
    const struct state_record *last = NULL;
    if (count_errands(history, waker, from, to, &last) < FEWEST_ERRANDS ||
        interval_overlap(&last->time, from, to) > (to - from) / 2)
        return (struct waker_verdict){0};
    struct track *source = waker_of(history, last);
    int64_t work = to - last->time.end - time_waiting_for_cpu(waker, last->time.end, to);
    if (source && waits_for_work(last) && follows_at_once(work, 0) &&
        were_apart(history, waker, source, from, last->time.end - 1))
        return (struct waker_verdict){.relayed = last};
    /* One long job after its last wait kept it from everybody, whoever had brought that job. */
    return (struct waker_verdict){.doubt = work > (to - from) / 2 ? DOUBT_NONE : DOUBT_RELAY};
}

static bool is_same_wait(const struct code_place *place, const struct code_place *other)
{
    return !other || (other->wait == place->wait && other->stack == place->stack);
}

const struct thread_ref *wakers_after_timeouts(const struct history *history, struct track *thread,
                                               const struct state_record *wait)
{
    const struct code_place *place = wait->place;
    if (!place || wait->ended_by != WAKER_TIMER ||
        (place->wait != WAIT_CONDITION && place->wait != WAIT_SEMAPHORE &&
         place->wait != WAIT_FUTEX))
        return NULL;
    const struct state_record *state = wait;
    for (int seen = 0; seen < STATES_SEARCHED; seen++) {
        const struct state_record *next = intervals_next(&thread->states, &state->time);
        if (!next || next->time.start != state->time.end)
            return NULL;
        state = next;
        if (state->kind == PART_RUNNING && state->time.end - state->time.start > HAND_OVER_TIME)
            return NULL;
        if (state->kind != PART_BLOCKED)
            continue;
        if (!is_same_wait(place, state->place))
            return NULL;
        /* A brief wait that was not seen may be for the condition's mutex. */
        if (state->ended_by == WAKER_TIMER ||
            (!state->place && !state->waker &&
             state->time.end - state->time.start < HAND_OVER_TIME))
            continue;
        /* A caller that sends again after each timeout is no longer waiting for the same thing. */
        struct track *waker = waker_of(history, state);
        bool was_sent_again =
            waker &&
            count_wait_ends(history, waker, thread, wait->time.end, state->time.end).by_that > 0;
        return waker && !was_sent_again ? state->waker : NULL;
    }
    return NULL;
}
