/*
 * The critical path through an async span, which has no thread of its own.
 *
 * Its children are the async spans and flows that share its id and lie within it. Going backwards,
 * the child that ended last is the one that it waited for. The time between two children is the
 * request's own work if its thread went straight from the one to the other. Otherwise the request
 * was pending, and the thread's work for other requests matters only where it held this one up.
 */
#include "libanalysis/explain/visits.h"

struct division {
    struct walk *walk;
    struct part *parent;
    const struct hop *last; /* the hop whose wait is being divided */
    const struct hop *next; /* the request's hop at `to` */
    int64_t from, to;
    bool outermost; /* elsewhere a span of the same id may be a sibling, and no child */
};

/* Small ids are counters, which other processes have too. */
static bool same_request(const struct hop *a, const struct hop *b)
{
    return a->track->process == b->track->process || a->id >> 32;
}

/* Gives the time from `from` on to the wait for the next hop. */
static void wait_from(struct division *division, int64_t from)
{
    const struct hop *next = division->next;
    from = time_max(from, division->from);
    if (division->last->async)
        account_wait(division->walk, division->parent, PART_PENDING,
                     thread_at(next->track, next->time.start), from, division->to);
    else
        path_queue(division->walk, division->parent, next, from, division->to);
    division->to = time_min(from, division->to);
}

/*
 * Takes the time back to the request's previous hop on this track, if the track worked all through.
 */
static bool take_own_work(struct division *division)
{
    const struct hop *next = division->next;
    if (next != division->last && next->async && next->phase == HOP_END && next->previous &&
        time_of(next->previous) >= division->from && next->previous != division->last->previous)
        return false; /* what lies before it belongs to that child */
    struct track *track = next->track;
    const struct hop *previous = intervals_previous(&track->hops, &division->next->time);
    if (!division->last->async || !previous || previous->id != division->next->id ||
        previous->time.start < division->from || previous->time.start >= division->to)
        return false;
    int64_t from = previous->time.start, whole = division->to - from;
    bool awaited = previous->phase == HOP_BEGIN && previous->next == division->next &&
                   division->next != division->walk->root_end;
    int64_t work = time_in_new_spans(track, from, division->to);
    if (!awaited && previous->phase != HOP_BEGIN)
        work = time_max(work, time_at_work(track, from, division->to, division->to));
    if (awaited || work < whole - whole / 8)
        return false;
    struct part_key key = {.kind = PART_THREAD, .thread = track->thread};
    struct part *part = breakdown_child(division->walk->breakdown, division->parent, key);
    path_stay(division->walk, (struct location){.part = part, .track = track}, from, division->to);
    division->to = from;
    division->next = previous;
    return true;
}

/* Whether the request went on as soon as its thread could, after work from `start` to `done`. */
static bool goes_on_after(const struct division *division, int64_t start, int64_t done)
{
    struct track *thread = thread_at(division->next->track, division->to);
    int64_t ready = thread ? find_hold_up(thread, done, division->to).since : division->to;
    return follows_at_once(ready - done, division->outermost ? done - start : (done - start) / 3);
}

static void take_async_child(struct division *division, const struct hop *end)
{
    const struct hop *begin = end->previous;
    if (!begin || begin->time.start < division->from || begin == division->last->previous)
        return;
    bool awaited = goes_on_after(division, begin->time.start, end->time.start);
    if (!awaited && !division->outermost)
        return;
    wait_from(division, end->time.start);
    async_follow(division->walk, division->parent, end, division->from,
                 awaited ? DOUBT_NONE : DOUBT_NO_REPLY);
    division->to = begin->time.start;
    division->next = begin;
}

/* A child that outlasts the request may be one that it gave up on. */
static void take_abandoned_child(struct division *division, const struct hop *begin)
{
    const struct hop *end = begin->next;
    if (!division->outermost || division->next != division->last ||
        begin == division->last->previous || (end && end->time.start <= division->to))
        return;
    struct track *thread = thread_at(division->next->track, division->to);
    int64_t start = begin->time.start;
    wait_from(division, thread ? find_hold_up(thread, start, division->to).since : division->to);
    if (division->to <= start)
        return;
    struct breakdown *breakdown = division->walk->breakdown;
    struct part_key key = {.kind = PART_SPAN, .name = begin->name, .doubt = DOUBT_ABANDONED};
    struct part *child = breakdown_child(breakdown, division->parent, key);
    if (child != division->parent) {
        part_count_call(child, division->to - start, begin->fields);
        child->overrun = end ? end->time.start - division->to : STILL_OPEN;
    }
    key = (struct part_key){.kind = PART_PENDING, .thread = (end ? end : begin)->track->thread};
    account_leaf(division->walk, breakdown_child(breakdown, child, key), start, division->to);
    division->to = start;
    division->next = begin;
}

/*
 * Work that does not answer may have been handed off. If typical instances do not wait for it, and
 * the loop was busy all the while, then only chance made the two end together.
 */
static bool ended_by_chance(const struct division *division, const struct departure *done)
{
    struct track *thread = thread_at(division->next->track, division->to);
    if (!thread || done->woke || !visit_is_known_unawaited(division->walk, done->hop))
        return false;
    int64_t start = time_of(done->hop);
    return find_hold_up(thread, start, division->to).since < start + (done->at - start) / 4;
}

/* A flow that began earlier passes through this span, and calls out from it. */
static void take_onward_call(struct division *division, const struct hop *hop)
{
    struct walk *walk = division->walk;
    struct track *track = division->next->track;
    bool replied = hop->track == track;
    if (walk->caller_count == WALK_MAX_CALLERS)
        return;
    struct departure done =
        visit_answering(walk, hop, track, replied ? hop->time.start : division->to);
    if (!done.hop || done.hop->time.start < division->from)
        return;
    /* A step that follows the request's own work on the loop sends a call, and reads no answer. */
    const struct hop *before = hop->previous_of_id;
    if (done.overrun == 0 && before && before->track == track && time_of(before) > done.at)
        replied = false;
    if (!replied && ended_by_chance(division, &done))
        return;
    bool awaited = done.overrun > 0
                       ? visit_is_usually_awaited(walk, done.hop)
                       : replied || goes_on_after(division, done.hop->time.start, done.at);
    if (!awaited && (done.overrun == 0 || !replied))
        return;
    done.doubt = !awaited ? DOUBT_ABANDONED : done.overrun > 0 ? DOUBT_NONE : done.doubt;
    /* While the loop is held up it can take no answer, so a faster callee would gain nothing. */
    struct track *thread = thread_at(track, division->to);
    struct hold_up hold_up = {.since = done.at};
    if (thread)
        hold_up = find_hold_up(thread, time_of(done.hop), division->to);
    int64_t ready = hold_up.doubt ? done.at : time_min(done.at, hold_up.since);
    int64_t cutoff = walk->cutoff;
    wait_from(division, ready);
    walk->callers[walk->caller_count++] = track;
    walk->cutoff = time_min(cutoff, ready);
    division->to = time_min(ready, path_follow(walk, division->parent, done, division->from));
    walk->cutoff = cutoff;
    walk->caller_count--;
    const struct hop *sent = intervals_last_before(&track->hops, division->to + 1);
    if (sent && sent->id == hop->id)
        division->next = sent;
}

static void take_flow(struct division *division, const struct hop *hop)
{
    const struct hop *begin = hop;
    for (int seen = 0; begin->previous && seen < HOPS_SEARCHED; seen++)
        begin = begin->previous;
    if (begin == hop)
        return;
    if (begin->time.start < division->from) {
        if (same_request(hop, division->last))
            take_onward_call(division, hop);
        return;
    }
    if (!same_request(begin, division->last))
        return;
    struct departure done = {.hop = hop, .at = hop->time.start};
    if (hop->track != division->next->track)
        done = visit_answering(division->walk, hop, division->next->track, division->to);
    if (!done.hop || (hop->track != division->next->track && ended_by_chance(division, &done)))
        return;
    if (done.overrun > 0 ? !visit_is_usually_awaited(division->walk, done.hop)
                         : !goes_on_after(division, begin->time.start, done.at)) {
        if (!division->outermost)
            return;
        done.doubt = done.overrun > 0 ? DOUBT_ABANDONED : DOUBT_NO_REPLY;
    }
    wait_from(division, done.at);
    division->to = path_follow(division->walk, division->parent, done, division->from);
    division->next = begin;
}

void async_divide(struct walk *walk, struct part *parent, const struct hop *next, int64_t from,
                  int64_t to)
{
    struct division division = {
        .walk = walk,
        .parent = parent,
        .last = next,
        .next = next,
        .from = from,
        .to = to,
        .outermost = next == walk->root_end && next->async,
    };
    const struct hop *hop = walk->nesting++ < WALK_MAX_NESTING ? next->previous_of_id : NULL;
    for (; hop && hop->time.start >= from && division.to > from; hop = hop->previous_of_id) {
        while (take_own_work(&division))
            continue;
        if (hop->time.start > division.to || division.to <= from ||
            (hop == division.next && hop->phase == HOP_BEGIN))
            continue;
        if (!hop->async && next->async)
            take_flow(&division, hop);
        else if (!next->async && hop->track != next->track)
            continue; /* the flow may have forked, and that is another branch */
        else if (hop->async && same_request(hop, next) && hop->phase == HOP_END)
            take_async_child(&division, hop);
        else if (hop->async && same_request(hop, next))
            take_abandoned_child(&division, hop);
    }
    wait_from(&division, from);
    walk->nesting--;
}

void async_follow(struct walk *walk, struct part *parent, const struct hop *end, int64_t floor,
                  enum doubt doubt)
{
    const struct hop *begin = end->previous;
    struct part_key key = {.kind = PART_SPAN, .name = end->name, .doubt = doubt};
    struct part *part = breakdown_child(walk->breakdown, parent, key);
    if (part != parent)
        part_count_call(part, end->time.start - begin->time.start, end->fields);
    async_divide(walk, part, end, time_max(floor, begin->time.start), end->time.start);
}
