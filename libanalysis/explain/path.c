/* The critical path through flows: from visit to visit, and from a caller into its calls. */
#include "libanalysis/explain/calls.h"
#include "libanalysis/explain/visits.h"

static const struct thread_ref *thread_of(const struct hop *hop)
{
    const struct track *thread = thread_at(hop->track, hop->time.start);
    return thread ? thread->thread : hop->track->thread;
}

void path_queue(struct walk *walk, struct part *parent, const struct hop *arrival, int64_t from,
                int64_t to)
{
    if (time_min(to, walk->cutoff) <= from)
        return;
    struct track *thread = thread_at(arrival->track, arrival->time.start);
    uint64_t ahead = to == arrival->time.start ? visits_ahead(arrival, from) : 0;
    struct part_key key = {.kind = PART_QUEUED,
                           .flow = arrival->name,
                           .thread = thread_of(arrival),
                           .doubt = walk->doubt};
    /* A thread that idled between other requests would have taken this one, had it been there. */
    if (ahead > 0 && thread && time_idle(thread, from, to) > (to - from) / 2)
        key.doubt = DOUBT_HAND_OVER;
    struct part *queue = breakdown_child(walk->breakdown, parent, key);
    queue->count += ahead;
    account_track(walk, (struct location){.part = queue, .track = thread ? thread : arrival->track},
                  from, to);
}

/* Returns the moment at which the call was sent, or `floor`. */
static int64_t follow_call(struct walk *walk, struct part *parent, const struct call *call,
                           int64_t floor)
{
    switch (call->type) {
    case CALL_FLOW:
        break;
    case CALL_ASYNC:
        async_follow(walk, parent, call->done.hop, call->sent, call->done.doubt);
        return call->sent;
    case CALL_UNTAKEN:
        path_queue(walk, parent, call->done.hop, call->sent, call->done.at);
        return call->sent;
    }
    return path_follow(walk, parent, call->done, floor);
}

void path_stay(struct walk *walk, struct location where, int64_t from, int64_t to)
{
    call_list calls = {0};
    if (walk->caller_count < WALK_MAX_CALLERS && walk->nesting < WALK_MAX_NESTING)
        calls = calls_awaited(walk, where.track, from, to);
    for (size_t i = 0; i < calls.count && from < to; i++) {
        struct call *call = &calls.items[i];
        if (call->done.at > to && call->done.overrun > 0 && call->sent < to) {
            /* The caller had given up on it and tried elsewhere, or so it seems. */
            if (call->done.overrun != STILL_OPEN)
                call->done.overrun += call->done.at - to;
            if (!follows_at_once(call->done.at - to, to - call->sent))
                call->done.doubt = DOUBT_ABANDONED;
            call->done.at = to;
            call->waiting_at = time_min(call->waiting_at, to - 1);
        }
        if (call->done.at > to)
            continue;
        account_track(walk, where, call->done.at, to);
        struct part *parent = account_locate(walk, where, call->waiting_at);
        walk->callers[walk->caller_count++] = where.track;
        walk->nesting++;
        to = follow_call(walk, parent, call, time_max(from, call->earliest));
        walk->nesting--;
        walk->caller_count--;
    }
    free(calls.items);
    account_track(walk, where, from, to);
}

/* If `begin` starts an answer, in a flow of its own, to a question from a caller: that question. */
static const struct hop *question_before(const struct walk *walk, const struct hop *begin)
{
    const struct hop *question = intervals_previous(&begin->track->hops, &begin->time);
    if (begin->phase != HOP_BEGIN || !question || question->async)
        return NULL;
    const struct hop *hop = question->previous;
    for (int seen = 0; hop && seen < HOPS_SEARCHED; hop = hop->previous, seen++)
        if (walk_is_caller(walk, hop->track))
            return question;
    return NULL;
}

static void follow_visit(struct walk *walk, struct part *parent, const struct hop *first,
                         const struct departure *last, int64_t start)
{
    struct part_key key = {
        .kind = PART_THREAD, .flow = first->name, .thread = thread_of(first), .doubt = last->doubt};
    struct location where = {breakdown_child(walk->breakdown, parent, key), first->track};
    part_count_call(where.part, last->at - start, first->fields);
    where.part->overrun = time_max(where.part->overrun, last->overrun);

    int64_t cutoff = walk->cutoff;
    int64_t end = last->at + (last->overrun == STILL_OPEN ? 0 : last->overrun);
    walk->cutoff = time_min(cutoff, last->at);
    const struct hop *async = visit_async_span(first);
    if (async && async->next && walk->nesting < WALK_MAX_NESTING) {
        int64_t begun = time_max(start, async->time.start);
        int64_t ended = time_max(begun, async->next->time.start);
        account_track(walk, where, start, begun);
        async_follow(walk, where.part, async->next, begun, DOUBT_NONE);
        start = ended;
    }
    path_stay(walk, where, start, end);
    walk->cutoff = cutoff;
}

int64_t path_follow(struct walk *walk, struct part *parent, struct departure last, int64_t floor)
{
    for (;;) {
        const struct hop *first = visit_first_hop(walk, last.hop);
        const struct hop *question = question_before(walk, first);
        first = question ? visit_first_hop(walk, question) : first;
        int64_t start = time_min(last.at, time_max(floor, first->time.start));
        if (start < time_min(last.at, walk->cutoff))
            follow_visit(walk, parent, first, &last, start);
        if (start <= floor || !first->previous)
            return start;

        enum doubt inherited = last.doubt == DOUBT_HAND_OVER ? DOUBT_NONE : last.doubt;
        last = visit_before(walk, first);
        last.at = time_min(start, time_max(floor, last.at));
        last.doubt = last.doubt ? last.doubt : inherited;
        enum doubt outer = walk->doubt;
        walk->doubt = inherited;
        async_divide(walk, parent, first, last.at, start);
        walk->doubt = outer;
        if (last.at <= floor || walk_is_caller(walk, last.hop->track))
            return last.at;
    }
}

void walk_instance(struct walk *walk, struct track *track)
{
    struct part *root = walk->breakdown->root;
    int64_t from = walk->breakdown->instance.start, to = walk->breakdown->instance.end;
    walk->cutoff = STILL_OPEN;
    if (walk->root_span) {
        root->key.doubt = walk->root_span->interleaved ? DOUBT_INTERLEAVED : DOUBT_NONE;
        path_stay(walk, (struct location){root, track, walk->root_span}, from, to);
        to = from;
    } else if (walk->root_end && walk->root_end->async) {
        async_divide(walk, root, walk->root_end, from, to);
        to = from;
    } else if (walk->root_end) {
        to = path_follow(walk, root, (struct departure){.hop = walk->root_end, .at = to}, from);
    }
    if (from < to) /* its hops were not kept, or the files have changed since the first pass */
        account_leaf(walk,
                     breakdown_child(walk->breakdown, root, (struct part_key){.kind = PART_LOST}),
                     from, to);
}
