/*
 * A flow that leaves a track and comes back is a call. That alone does not show that the track
 * waited: it may have been slow itself, and have found the answer long there. So a call counts only
 * if the caller went on as soon as it was answered, and nothing that the kernel recorded says that
 * it was doing something else. Work that never comes back has no such edge, and is at best a guess.
 */
#include "libanalysis/explain/calls.h"

#include "common/compare.h"
#include "libanalysis/explain/departure.h"
#include "libanalysis/explain/visits.h"

enum {
    MOST_RELAYS = 3,
    CLOSING_TIME = 50000, /* nanoseconds from sending an answer to the end of the span round it */
};

/* What the caller was doing while a call was out. */
struct caller_view {
    int64_t trip;     /* from the call to its answer */
    int64_t gap;      /* from the answer to the caller's next sign of life, less waits for a CPU */
    const char *span; /* the innermost that it was in */
    bool in_child;    /* it was in a span that holds neither the call nor the reply */
    bool usually_waits;               /* typical instances spend that span waiting for calls */
    bool ran;                         /* it was on a CPU for most of the trip */
    const struct state_record *block; /* its wait at the time of the answer */
    bool held_up;        /* it had no CPU, or it is a task whose thread had no time for it */
    bool waker_was_slow; /* the thread that woke it had been at one thing for most of the trip */
    bool long_block;     /* which took most of the trip */
};

static struct caller_view view_caller(const struct walk *walk, struct track *track,
                                      struct call *call, int64_t until)
{
    int64_t done = call->done.at, trip = done - call->sent;
    int64_t probe = done - 1 - time_min(trip / 2, HAND_OVER_TIME + trip / 20);
    struct caller_view view = {.trip = trip, .block = last_block(track, probe, done + 1)};
    call->waiting_at = time_max(probe, call->sent);

    const struct span_record *span = span_at(track, call->waiting_at);
    const struct span_record *next = span_from(track, done);
    int64_t resumed = time_min(until, next ? next->time.start : until);
    view.span = span ? span->name : NULL;
    view.usually_waits = habits_waits(walk->habits, view.span);
    if (span) {
        view.in_child =
            !view.usually_waits && span->time.start > call->sent && span->time.end < until;
        resumed = time_min(resumed, span->time.end);
    }
    if (view.block) {
        view.long_block = interval_overlap(&view.block->time, call->sent, done) > trip / 2;
        resumed = view.long_block ? time_min(resumed, view.block->time.end) : resumed;
    }
    struct track *waker = view.long_block && view.block->waker
                              ? history_find_thread(walk->history, view.block->waker)
                              : NULL;
    if (waker) {
        const struct state_record *its = last_block(waker, probe, view.block->time.end);
        view.waker_was_slow = time_in_state(waker, PART_BLOCKED, call->sent, done) < trip / 2 ||
                              (its && !waits_for_work(its) &&
                               interval_overlap(&its->time, call->sent, done) > trip / 2);
    }
    const struct task_run *run = track->task ? intervals_first_from(&track->runs, probe) : NULL;
    struct hold_up hold_up = {.since = resumed};
    if (run && run->time.start >= done) {
        resumed = time_min(resumed, run->time.start);
        hold_up = find_hold_up(run->other, call->sent, resumed);
        resumed = time_max(done, hold_up.since);
    }
    view.gap = resumed - done - time_waiting_for_cpu(track, done, resumed);
    view.ran =
        time_in_state(track, PART_RUNNING, call->sent, done) > trip / 2 ||
        (!view.long_block && time_in_state(track, PART_RUNNING, call->sent, done) > trip / 8);
    view.held_up = (run && !hold_up.doubt && hold_up.since < done - trip / 2) ||
                   time_waiting_for_cpu(track, call->sent, done) > trip - trip / 4;
    return view;
}

/* The answer may pass through threads that only relay it. */
static bool woken_by_callee(const struct walk *walk, const struct caller_view *view,
                            const struct call *call)
{
    const struct state_record *block = view->block;
    for (int relays = 0; block && block->waker && relays <= MOST_RELAYS; relays++) {
        struct track *waker = history_find_thread(walk->history, block->waker);
        if (!waker || waker == thread_at(call->done.hop->track, block->time.end))
            return waker;
        block = last_block(waker, call->waiting_at, block->time.end);
    }
    return false;
}

/* Whether the kernel says that the caller's long wait was for something else. */
static bool waited_for_other(const struct caller_view *view, bool gave_up)
{
    const struct state_record *block = view->block;
    if (!view->long_block)
        return view->held_up;
    if (block->place && !waits_for_work(block) && block->place->wait != WAIT_THREAD &&
        block->place->wait != WAIT_CHILD)
        return true;
    return (gave_up ? block->waker != NULL : view->waker_was_slow) ||
           block->ended_by == WAKER_DISK || (block->ended_by == WAKER_TIMER && !gave_up);
}

static bool is_root_flow(const struct walk *walk, const struct hop *hop)
{
    return !hop->async && walk->root_end && hop->id == walk->root_end->id;
}

/* The callee was still at work when the caller emitted `reply`. */
static bool gave_up_on(const struct walk *walk, const struct caller_view *view, struct call *call,
                       const struct hop *reply)
{
    bool timed_out = view->long_block && view->block->place && view->block->ended_by == WAKER_TIMER;
    bool ends_call = reply->phase == HOP_END && reply != walk->root_end;
    if (timed_out || view->usually_waits ||
        (!view->in_child && !view->ran && visit_is_usually_awaited(walk, call->done.hop))) {
        call->done.doubt = DOUBT_NONE;
        return true;
    }
    if (!ends_call || view->in_child || view->ran)
        call->done.doubt = DOUBT_ABANDONED;
    return view->in_child ? ends_call && !view->ran : ends_call || !view->ran;
}

/* Whether typical instances wait neither in the caller's span nor for that work. */
static bool rests_on_timing(const struct walk *walk, const struct caller_view *view,
                            const struct call *call)
{
    return !view->usually_waits && visit_is_known_unawaited(walk, call->done.hop);
}

static bool awaits_reply(const struct walk *walk, struct call *call, const struct hop *reply)
{
    struct caller_view view = view_caller(walk, reply->track, call, reply->time.start);
    bool gave_up = call->done.overrun > 0;
    if (!gave_up && woken_by_callee(walk, &view, call))
        return true;
    if (waited_for_other(&view, gave_up))
        return false;
    if (gave_up)
        return gave_up_on(walk, &view, call, reply);
    if (view.in_child && !walk->learns &&
        habits_is_apart_from(walk->habits, visit_name(call->done.hop), view.span))
        return false;
    bool reads_late = !follows_at_once(reply->time.start - call->done.at, 5 * view.trip);
    if (view.in_child && (reads_late || rests_on_timing(walk, &view, call)))
        call->done.doubt = DOUBT_NO_REPLY;
    if (follows_at_once(view.gap, view.in_child || view.ran ? view.trip : 5 * view.trip))
        return true;
    call->done.doubt = DOUBT_NO_REPLY;
    /* One wait from the call until long after its answer may have ended in the queue for a CPU. */
    bool one_wait = view.long_block && view.usually_waits && !view.block->waker;
    return !view.ran &&
           view.gap <= (view.in_child ? view.trip / 4 : view.trip * (one_wait ? 4 : 1));
}

/*
 * For work that does not come back. With a recorded wake-up, account.c follows that edge instead.
 */
static bool seems_to_await(const struct walk *walk, struct track *track, struct call *call,
                           int64_t until)
{
    struct caller_view view = view_caller(walk, track, call, until);
    const struct hop *last = intervals_last_before(&track->hops, call->waiting_at);
    const struct interval *span = intervals_last_before(&track->spans, call->waiting_at);
    int64_t active =
        time_max(last ? last->time.start : 0, span && span->end < call->waiting_at ? span->end : 0);
    call->done.doubt = DOUBT_NO_REPLY;
    return !(view.long_block && view.block->waker) && active < call->sent + view.trip / 4 &&
           !view.ran && call->done.overrun == 0 && !waited_for_other(&view, false) &&
           !view.in_child && follows_at_once(view.gap, 2 * view.trip);
}

/* The latest hop of a flow on the track of `hop` and before `before`, or NULL. */
static const struct hop *earlier_on_track(const struct hop *hop, const struct hop *before)
{
    const struct hop *earlier = before->previous;
    for (int seen = 0; earlier && seen < HOPS_SEARCHED; earlier = earlier->previous, seen++)
        if (earlier->track == hop->track)
            return earlier;
    return NULL;
}

static bool find_flow_call(const struct walk *walk, const struct hop *reply, int64_t from,
                           struct call *call)
{
    call->done = visit_answering(walk, reply->previous, reply->track, reply->time.start);
    call->unmarked = reply == walk->root_end;
    const struct hop *taken = reply->next;
    if (!call->done.hop && reply->phase == HOP_END && taken && taken->track != reply->track) {
        call->type = CALL_UNTAKEN;
        call->done = (struct departure){.hop = taken,
                                        .at = reply->time.start,
                                        .overrun = taken->time.start - reply->time.start + 1};
    }
    if (!call->done.hop)
        return false;
    const struct hop *sent =
        earlier_on_track(reply, call->type == CALL_UNTAKEN ? reply : call->done.hop);
    call->sent = sent ? time_max(from, sent->time.start) : from;
    return call->done.at > call->sent && awaits_reply(walk, call, reply);
}

/* An async span that a track begins and ends is a call, unless the track was at work meanwhile. */
static bool find_async_call(const struct walk *walk, const struct hop *end, int64_t from,
                            struct call *call)
{
    *call = (struct call){.type = CALL_ASYNC,
                          .done = {.hop = end, .at = end->time.start},
                          .sent = end->previous->time.start};
    if (call->sent <= from || call->done.at <= call->sent)
        return false;
    struct caller_view view = view_caller(walk, end->track, call, end->time.start);
    return !view.ran && time_in_new_spans(end->track, call->sent, call->done.at) < view.trip / 2 &&
           !(view.long_block && view.block->place);
}

static bool find_one_way_call(const struct walk *walk, const struct hop *sent, int64_t to,
                              struct call *call)
{
    const struct hop *last = sent->next;
    for (int seen = 0; last->track != sent->track && last->next && seen < HOPS_SEARCHED; seen++) {
        if (last->next->time.start > to || walk_is_caller(walk, last->next->track))
            break;
        last = last->next;
    }
    if (last->track == sent->track || last->time.start > to || walk_is_caller(walk, last->track))
        return false;
    call->sent = sent->time.start;
    call->type = sent->async ? CALL_ASYNC : CALL_FLOW;
    call->done = sent->async ? (struct departure){.hop = last, .at = last->time.start}
                             : visit_answering(walk, last, sent->track, to);
    /*
     * Without a span or a switch to end it, the work would seem to last until whenever it is asked.
     */
    return call->done.hop && !call->done.doubt &&
           call->done.at - call->sent > (to - sent->time.start) / 8 &&
           seems_to_await(walk, sent->track, call, to);
}

/*
 * A track that holds a flow need not step it round each call. A visit to another track is then a
 * call if the holder did nothing from its start to its end, and then went on at once.
 */
static bool find_unmarked_call(const struct walk *walk, struct track *holder, const struct hop *hop,
                               struct time_window stay, struct call *call)
{
    const struct span_record *span = span_at(holder, hop->time.start);
    const struct span_record *next = span_from(holder, hop->time.start);
    int64_t until = time_min(
        stay.to, time_min(span ? span->time.end : stay.to, next ? next->time.start : stay.to));
    *call = (struct call){.type = CALL_FLOW,
                          .done = departure_by_spans(hop, until),
                          .unmarked = true,
                          .sent = hop->time.start};
    if (!call->done.hop || call->done.at <= hop->time.start)
        return false;
    const char *visit = visit_name(hop), *holder_span = span ? span->name : NULL;
    if (walk->learns)
        habits_learn_visit(walk->habits, visit, holder_span, call->done.overrun <= CLOSING_TIME);
    if (follows_at_once(call->done.overrun, (call->done.at - call->sent) / 5))
        call->done.overrun = 0;
    struct caller_view view = view_caller(walk, holder, call, until);
    bool gave_up = call->done.overrun > 0;
    if (!gave_up && woken_by_callee(walk, &view, call))
        return true;
    if (waited_for_other(&view, gave_up) || (view.ran && !view.usually_waits))
        return false;
    call->times_awaited = habits_times_awaited(walk->habits, visit);
    bool awaited = call->times_awaited > 0;
    if (!walk->learns && habits_is_apart_from(walk->habits, visit, holder_span)) {
        /* It may be a handler that only slow instances call from here. */
        call->done.doubt = DOUBT_NO_REPLY;
        return awaited && !gave_up && follows_at_once(view.gap, 0);
    }
    call->earliest = span && view.usually_waits ? span->time.start : 0;
    bool usual = view.usually_waits && awaited;
    if (gave_up)
        return usual ||
               (view.long_block && view.block->ended_by == WAKER_TIMER && view.block->place);
    if (follows_at_once(view.gap, view.trip / 5)) {
        if (rests_on_timing(walk, &view, call))
            call->done.doubt = DOUBT_NO_REPLY;
        return true;
    }
    call->done.doubt = DOUBT_NO_REPLY;
    return view.usually_waits && follows_at_once(view.gap, usual ? 5 * view.trip : view.trip);
}

static void find_unmarked_calls(const struct walk *walk, const struct hop *held,
                                struct time_window stay, call_list *calls)
{
    for (const struct hop *hop = held->next;
         hop && hop->track != held->track && hop->time.start < stay.to; hop = hop->next) {
        struct call call;
        if (walk_is_caller(walk, hop->track))
            break;
        if (find_unmarked_call(walk, held->track, hop, stay, &call))
            *array_push(calls) = call;
    }
}

/*
 * An answer counts for more than giving up at about the same moment, and that for more than a call
 * that nothing marks. Habit breaks a tie.
 */
static int64_t rank_of(const struct call *call)
{
    int64_t trip = call->done.at - call->sent;
    bool weak =
        call->unmarked || call->done.overrun > 0 || call->done.doubt || call->type == CALL_ASYNC;
    int64_t margin = HAND_OVER_TIME + trip / (call->unmarked || call->done.doubt ? 20 : 40);
    return call->done.at - (weak ? margin : 0) + (int64_t)call->times_awaited;
}

static int answered_last_first(const void *a, const void *b)
{
    int64_t left = rank_of(a), right = rank_of(b);
    return COMPARE(right, left);
}

call_list calls_awaited(const struct walk *walk, struct track *track, int64_t from, int64_t to)
{
    call_list calls = {0};
    for (const struct hop *hop = intervals_first_from(&track->hops, from);
         hop && hop->time.start <= to; hop = intervals_next(&track->hops, &hop->time)) {
        struct call call = {0};
        if (hop->previous && hop->time.start > from &&
            (hop->async ? find_async_call(walk, hop, from, &call)
                        : find_flow_call(walk, hop, from, &call)))
            *array_push(&calls) = call;
        if (!hop->next || hop->phase == HOP_END)
            continue;
        if (hop->phase == HOP_BEGIN && find_one_way_call(walk, hop, to, &call))
            *array_push(&calls) = call;
        if (hop->phase == HOP_STEP || is_root_flow(walk, hop))
            find_unmarked_calls(walk, hop, (struct time_window){from, to}, &calls);
    }
    if (calls.count > 0)
        qsort(calls.items, calls.count, sizeof *calls.items, answered_last_first);
    return calls;
}
