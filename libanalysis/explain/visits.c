/*
 * When a flow left a track is decided by the best evidence that there is, in this order:
 *
 * 1. The kernel recorded that the sender woke the receiver.
 * 2. The work ends with the span that was opened for it, or when the thread turns to another flow.
 *    Steps of several flows with nothing between them are a batch, whose members share the work.
 * 3. A later sign of work on the sender counts if the receiver, which was free, took the flow up
 *    right after it.
 *
 * The time from there to the next hop is the receiver's queue.
 */
#include "libanalysis/explain/visits.h"

enum {
    MOST_SENDERS = 64,    /* tracks that are weighed against one another */
    LARGEST_BATCH = 4096, /* hops */
};

static int64_t time_of(const struct hop *hop)
{
    return hop->time.start;
}

static bool same_flow(const struct hop *a, const struct hop *b)
{
    return a->id == b->id && a->scope == b->scope;
}

/* Whether the flow of `hop` was on `track` between `since` and that hop. */
static bool returns_to(const struct hop *hop, const struct track *track, int64_t since)
{
    hop = hop->previous;
    for (int seen = 0; hop && time_of(hop) >= since && seen < HOPS_SEARCHED; seen++) {
        if (hop->track == track)
            return true;
        hop = hop->previous;
    }
    return false;
}

/* Two hops of one track, the one right after the other. */
static bool in_one_batch(const struct hop *earlier, const struct hop *later)
{
    struct track *track = earlier->track;
    const struct span_record *next = span_from(track, time_of(earlier));
    int64_t gap = time_of(later) - time_of(earlier);
    return earlier->name == later->name && earlier->phase == later->phase &&
           (!next || next->time.start > time_of(later)) &&
           span_at(track, time_of(earlier)) == span_at(track, time_of(later)) &&
           gap - time_waiting_for_cpu(track, time_of(earlier), time_of(later)) <= HAND_OVER_TIME;
}

static bool is_other_work(const struct hop *hop, const struct hop *other,
                          const struct span_record *round)
{
    if (other->id == hop->id)
        return false;
    if (other->phase == HOP_BEGIN && !other->async)
        return hop->phase == HOP_BEGIN && other->name == hop->name;
    if (returns_to(other, hop->track, time_of(hop)))
        return false;
    return other->name == hop->name || !round || round->time.end <= time_of(other);
}

/* When the track of `hop` turned to another request, or STILL_OPEN if it had not by `until`. */
static int64_t time_moved_on(const struct hop *hop, int64_t until)
{
    struct interval_list *hops = &hop->track->hops;
    const struct span_record *round = span_at(hop->track, time_of(hop));
    const struct hop *member = hop;
    for (const struct hop *other = intervals_next(hops, &hop->time);
         other && time_of(other) < until; other = intervals_next(hops, &other->time)) {
        if (!is_other_work(hop, other, round))
            continue;
        if (hop->phase == HOP_BEGIN || !in_one_batch(member, other))
            return time_of(other);
        member = other;
    }
    return STILL_OPEN;
}

/* The first of the hops in a row that the flow has on the track of `hop`. */
static const struct hop *first_in_row(const struct hop *hop)
{
    for (int seen = 0; hop->previous && hop->previous->track == hop->track && seen < HOPS_SEARCHED;
         seen++)
        hop = hop->previous;
    return hop;
}

/* Other tracks' hops may lie between a send and its arrival, if the flow has forked. */
static const struct hop *origin_of(const struct hop *hop)
{
    for (int seen = 0; hop->previous && seen < HOPS_SEARCHED; seen++)
        hop = hop->previous;
    return hop;
}

/* The outermost span round a hop that was opened for its flow: after the flow was sent here. */
static const struct span_record *span_opened_for(const struct hop *hop)
{
    if (hop->phase == HOP_BEGIN)
        return NULL;
    const struct hop *sent = origin_of(hop);
    int64_t since = sent != hop ? time_of(sent) : time_of(hop) - HAND_OVER_TIME;
    const struct span_record *own = NULL;
    for (const struct span_record *span = span_at(hop->track, time_of(hop));
         span && span->time.start >= since; span = span_round(span, time_of(hop)))
        own = span;
    return own;
}

const struct hop *visit_async_span(const struct hop *hop)
{
    const struct hop *origin = origin_of(hop), *found = NULL;
    if (origin->phase == HOP_BEGIN && origin->track == hop->track)
        return NULL;
    struct interval_list *hops = &hop->track->hops;
    const struct hop *near = intervals_next(hops, &hop->time);
    if (near && near->async && near->id == hop->id && near->phase == HOP_BEGIN &&
        !span_opened_for(hop) && time_of(near) - time_of(hop) <= HAND_OVER_TIME)
        found = near;
    near = hop->previous_of_id;
    for (int seen = 0; near && near != origin && seen < HOPS_SEARCHED;
         near = near->previous_of_id, seen++)
        if (near->async && near->phase == HOP_BEGIN && near->track == hop->track &&
            (!near->next || time_of(near->next) > time_of(hop)))
            found = near;
    return found;
}

const struct hop *visit_first_hop(const struct walk *walk, const struct hop *last)
{
    const struct hop *first = last, *hop = last->previous, *origin = origin_of(last);
    bool began_here = origin->phase == HOP_BEGIN && origin->track == last->track;
    for (int seen = 0; hop && seen < HOPS_SEARCHED; hop = hop->previous, seen++) {
        if (hop->track != last->track) {
            if (walk_is_caller(walk, hop->track))
                break;
            continue;
        }
        const struct hop *async = visit_async_span(hop);
        const struct span_record *own = began_here ? NULL : span_opened_for(hop);
        bool left = async ? async->next && time_of(async->next) < time_of(first)
                    : own ? own->time.end < time_of(first)
                          : time_moved_on(hop, time_of(first)) != STILL_OPEN;
        if (left)
            break;
        first = hop;
        seen = 0;
    }
    return first;
}

/* Where a flow goes: to `track`, which takes it up at `ts`. */
struct destination {
    struct track *track;
    int64_t ts;
    const struct hop *hop; /* NULL if the flow has none there */
};

/* When the sender woke the receiver for this flow, or 0 if no such wake-up was recorded. */
static int64_t time_of_wake_up(const struct walk *walk, const struct hop *sent,
                               const struct destination *to)
{
    struct track *thread = thread_at(to->track, to->ts);
    const struct state_record *wait = thread ? last_block(thread, time_of(sent), to->ts) : NULL;
    if (!wait || !wait->waker || wait->time.end > to->ts)
        return 0;
    const struct track *sender = thread_at(sent->track, wait->time.end);
    if (!sender || history_find_thread(walk->history, wait->waker) != sender ||
        (wait->place && !waits_for_work(wait)))
        return 0;
    return to->hop && visits_ahead(to->hop, wait->time.end) > 0 ? 0 : wait->time.end;
}

/* The end of the spans that follow a hop one after the other. The last may be a wait for work. */
static int64_t end_of_following_spans(struct track *track, const struct span_record *first,
                                      int64_t limit)
{
    int64_t end = first->time.end;
    for (const struct span_record *span; end < limit && (span = span_from(track, end + 1));) {
        if (span->time.start - end > HAND_OVER_TIME || span->time.end > limit - HAND_OVER_TIME)
            break;
        end = span->time.end;
    }
    return end;
}

#define NO_SIGN INT64_MIN

/* The end of the work by the spans alone. It may lie after `limit`. */
static int64_t end_by_spans(const struct hop *hop, int64_t limit)
{
    const struct span_record *own = span_opened_for(hop);
    if (own)
        return own->time.end;
    if (hop->phase == HOP_BEGIN || first_in_row(hop) != hop)
        return time_of(hop);
    const struct span_record *round = span_at(hop->track, time_of(hop));
    if (round && round->time.end <= limit)
        return round->time.end;
    const struct span_record *next = span_from(hop->track, time_of(hop));
    if (next && next->time.start < limit)
        return end_of_following_spans(hop->track, next, limit);
    return NO_SIGN;
}

/* The latest end of a span up to `until`, of those that began by `begun_by`; or NO_SIGN. */
static struct interval last_span_ended(struct track *track, int64_t begun_by, int64_t until)
{
    struct interval last = {.start = NO_SIGN, .end = NO_SIGN};
    const struct interval *span = intervals_last_before(&track->spans, begun_by + 1);
    if (span && span->end > until) /* it may have been opened to wait for the answer */
        span = intervals_previous(&track->spans, span);
    for (; span; span = span->outer)
        if (span->end <= until && span->end > last.end &&
            !((const struct span_record *)span)->backdated)
            last = *span;
    return last;
}

static bool was_held_up(const struct destination *to, int64_t from, int64_t until)
{
    struct track *thread = thread_at(to->track, to->ts);
    if (!thread || until <= from)
        return false;
    if (time_at_work(thread, from, until, to->ts) > (until - from) / 2)
        return true;
    return to->hop && until == to->ts && visits_ahead(to->hop, from) > 0 &&
           time_in_state(thread, PART_BLOCKED, from, until) < (until - from) / 2;
}

/* Moves a departure to a later sign of work on the sender, if the receiver's behaviour bears it
 * out. */
static void look_for_later_work(struct departure *departure, const struct destination *to,
                                int64_t moved_on)
{
    struct track *track = departure->hop->track;
    int64_t done = departure->at, whole = to->ts - done;
    int64_t ready = to->ts - time_waiting_for_cpu(to->track, done + whole / 2, to->ts);
    bool held_up = was_held_up(to, done, to->ts);

    int64_t begun_by = moved_on < to->ts ? time_of(departure->hop) : to->ts;
    struct interval span = last_span_ended(track, begun_by, to->ts);
    if (span.end > done) {
        bool long_work = interval_overlap(&span, done, to->ts) > whole / 2 ||
                         time_in_new_spans(track, done, span.end) > whole / 2;
        bool then_queued = !was_held_up(to, done, span.end) && was_held_up(to, span.end, to->ts);
        if ((follows_at_once(ready - span.end, whole) && (!held_up || long_work)) || then_queued) {
            departure->at = span.end;
            return;
        }
    }
    if (moved_on < to->ts)
        return;
    /* The sender has made calls of its own since, so it still had the request. */
    const struct hop *own = intervals_last_before(&track->hops, to->ts);
    if (own && time_of(own) > done && own->phase == HOP_END && !held_up &&
        follows_at_once(ready - time_of(own), 5 * whole)) {
        departure->at = time_of(own);
        return;
    }
    if (held_up)
        return;
    const struct state_record *block = last_block(track, done, to->ts);
    int64_t edge = !block                      ? NO_SIGN
                   : block->time.end <= to->ts ? block->time.end
                                               : block->time.start;
    const struct state_record *idle = last_block(to->track, done, to->ts);
    if (edge > done && follows_at_once(ready - edge, whole)) {
        departure->at = edge;
    } else if (idle && idle->time.end <= to->ts && idle->time.end - done > whole / 2 &&
               time_in_state(track, PART_BLOCKED, done, idle->time.end) < whole / 2 &&
               intervals_innermost(&track->states, idle->time.end)) {
        /* The sender ran while the receiver slept. It may have been spinning for the answer. */
        departure->at = idle->time.end;
        departure->doubt = idle->place ? DOUBT_NONE : DOUBT_HAND_OVER;
    }
}

/* With no span to go by, a visit lasts until its thread goes to sleep for good, or turns away. */
static void depart_without_spans(struct departure *departure, const struct destination *to,
                                 int64_t limit)
{
    const struct hop *hop = departure->hop;
    const struct state_record *block = last_block(hop->track, time_of(hop), limit);
    bool has_states = intervals_innermost(&hop->track->states, time_of(hop));
    if (block && block->time.end > to->ts && !waits_for_work(block)) {
        departure->at = to->ts;
        departure->overrun = block->time.end - to->ts;
    } else if (block && block->time.end >= limit - HAND_OVER_TIME &&
               (limit < to->ts || block->time.end > to->ts) && waits_for_work(block)) {
        departure->at = time_max(time_of(hop), block->time.start);
    } else if (has_states || limit < to->ts || !was_held_up(to, time_of(hop), to->ts)) {
        departure->at = limit;
        departure->doubt = has_states || limit < to->ts ? DOUBT_NONE : DOUBT_HAND_OVER;
    }
}

/* `waits` says that the sender is a caller, which stays in its span until the answer comes. */
static struct departure departure_of(const struct walk *walk, const struct hop *hop,
                                     const struct destination *to, bool waits)
{
    struct departure departure = {.hop = hop, .at = time_of_wake_up(walk, hop, to)};
    if (departure.at)
        return departure;
    departure.at = time_of(hop);
    if (time_in_state(hop->track, PART_LOST, time_of(hop), to->ts) > (to->ts - time_of(hop)) / 2) {
        departure.at = to->ts;
        return departure;
    }

    const struct hop *async = waits ? NULL : visit_async_span(hop);
    int64_t moved_on = async ? STILL_OPEN : time_moved_on(hop, to->ts);
    int64_t limit = time_min(moved_on, to->ts), end = time_of(hop);
    if (async)
        end = async->next ? time_of(async->next) : STILL_OPEN;
    else if (!waits)
        end = end_by_spans(hop, limit);
    if (end == NO_SIGN) {
        depart_without_spans(&departure, to, limit);
    } else if (time_min(end, moved_on) > to->ts) {
        departure.at = to->ts;
        departure.overrun = end == STILL_OPEN ? STILL_OPEN : end - to->ts;
        if (follows_at_once(departure.overrun, to->ts - time_of(hop)))
            departure.overrun = 0;
        /* A receiver that shares the sender's CPU may run before the sender has closed its span. */
        if (end != STILL_OPEN && departure.overrun > 0 &&
            follows_at_once(end - to->ts - time_waiting_for_cpu(hop->track, to->ts, end), 0))
            departure.overrun = 0;
    } else {
        departure.at = time_min(end, moved_on);
    }
    if (!async && !follows_at_once(to->ts - departure.at, departure.at - time_of(hop)))
        look_for_later_work(&departure, to, moved_on);
    return departure;
}

/* The flow's latest hop on each track, newest first. */
struct senders {
    const struct hop *hops[MOST_SENDERS];
    size_t count;
};

static void add_sender(struct senders *senders, const struct hop *hop)
{
    for (size_t i = 0; i < senders->count; i++)
        if (senders->hops[i]->track == hop->track)
            return;
    if (senders->count < MOST_SENDERS)
        senders->hops[senders->count++] = hop;
}

/* A sender that stays in its span long after the arrival may have sent at any moment before. */
static struct departure departure_to_next_stage(const struct walk *walk, const struct hop *hop,
                                                const struct destination *to)
{
    bool waits = walk_is_caller(walk, hop->track);
    struct departure departure = departure_of(walk, hop, to, waits);
    if (departure.overrun == 0)
        return departure;
    departure = departure_of(walk, hop, to, true);
    bool no_sign = !follows_at_once(to->ts - departure.at, departure.at - time_of(hop));
    if (no_sign && !was_held_up(to, departure.at, to->ts) &&
        !intervals_innermost(&hop->track->states, time_of(hop)))
        return (struct departure){.hop = hop, .at = to->ts, .doubt = DOUBT_HAND_OVER};
    return departure;
}

static int64_t rank_of(const struct departure *departure)
{
    return departure->doubt ? time_of(departure->hop) : departure->at;
}

bool visit_is_usually_awaited(const struct walk *walk, const struct hop *hop)
{
    const struct hop *async = visit_async_span(hop);
    const struct span_record *own = span_opened_for(hop);
    const char *name = async ? async->name : own ? own->name : NULL;
    return name && map_get(&walk->habits, (uintptr_t)name, HABIT_IS_AWAITED);
}

/* The flow may have forked. A visit that came and went while the receiver was stuck is no cause. */
static bool is_beside(const struct departure *departure, const struct departure *earlier,
                      const struct destination *to)
{
    struct track *thread = thread_at(to->track, to->ts);
    int64_t start = time_of(departure->hop), whole = to->ts - start;
    if (!thread || (!departure->doubt && to->ts - departure->at <= HAND_OVER_TIME + whole / 50))
        return false;
    int64_t sent = time_min(start, earlier->at);
    struct hold_up hold_up = find_hold_up(thread, sent, to->ts);
    return !hold_up.doubt && hold_up.since - start <= whole / 10 &&
           hold_up.since - sent <= (to->ts - sent) / 4;
}

/* The visit that a track gave up on, if the flow came back to it at `arrival` without an answer. */
static struct departure visit_given_up(const struct walk *walk, const struct hop *arrival)
{
    struct track *thread = thread_at(arrival->track, time_of(arrival));
    if (!thread || !returns_to(arrival, arrival->track, INT64_MIN))
        return (struct departure){0};
    struct departure going =
        visit_answering(walk, arrival->previous, arrival->track, time_of(arrival));
    if (going.overrun == 0)
        return (struct departure){0};
    int64_t since = time_of(going.hop), trip = going.at - since;
    struct hold_up hold_up = find_hold_up(thread, since, going.at);
    if (!hold_up.doubt && hold_up.since < since + trip / 2)
        return (struct departure){0};
    if (visit_is_usually_awaited(walk, going.hop))
        going.doubt = DOUBT_NONE;
    else if (arrival->phase != HOP_END || arrival == walk->root_end)
        going.doubt = DOUBT_ABANDONED;
    return going;
}

struct departure visit_before(const struct walk *walk, const struct hop *arrival)
{
    struct departure given_up = visit_given_up(walk, arrival);
    if (given_up.hop)
        return given_up;
    struct senders senders = {0};
    const struct hop *hop = arrival->previous;
    for (int seen = 0; hop && seen < HOPS_SEARCHED; hop = hop->previous, seen++) {
        add_sender(&senders, hop);
        if (walk_is_caller(walk, hop->track))
            break;
    }
    struct destination to = {arrival->track, time_of(arrival), arrival};
    struct departure best = {0};
    for (size_t i = senders.count; i-- > 0;) {
        struct departure departure = departure_to_next_stage(walk, senders.hops[i], &to);
        if (!best.hop ||
            (rank_of(&departure) >= rank_of(&best) && !is_beside(&departure, &best, &to)))
            best = departure;
    }
    return best;
}

struct departure visit_answering(const struct walk *walk, const struct hop *latest,
                                 struct track *track, int64_t ts)
{
    struct senders senders = {0};
    size_t downstream = SIZE_MAX;
    const struct hop *hop = latest;
    for (int seen = 0; hop && seen < HOPS_SEARCHED; hop = hop->previous, seen++) {
        if (hop->track == track)
            downstream = senders.count;
        else if (walk_is_caller(walk, hop->track))
            break;
        else
            add_sender(&senders, hop);
    }
    if (downstream < senders.count)
        senders.count = downstream;

    struct destination to = {.track = track, .ts = ts};
    struct departure done = {0}, going = {0};
    for (size_t i = 0; i < senders.count; i++) {
        struct departure departure = departure_of(walk, senders.hops[i], &to, false);
        if (departure.overrun > 0)
            going = departure; /* the one that has been at it longest comes last */
        else if (!done.hop || rank_of(&departure) > rank_of(&done))
            done = departure;
    }
    if (!going.hop)
        return done;
    if (!done.hop)
        return going;
    int64_t gap = ts - done.at - time_waiting_for_cpu(track, done.at, ts);
    if (gap <= HAND_OVER_TIME + (ts - time_of(going.hop)) / 4)
        return done;
    going.doubt = DOUBT_ABANDONED;
    return going;
}

struct departure visit_by_spans(const struct hop *hop, int64_t until)
{
    const struct hop *async = visit_async_span(hop);
    const struct span_record *own = span_opened_for(hop);
    int64_t end = own && time_moved_on(hop, own->time.end) == STILL_OPEN ? own->time.end : NO_SIGN;
    if (async)
        end = async->next ? time_of(async->next) : STILL_OPEN;
    if (end == NO_SIGN)
        return (struct departure){0};
    int64_t overrun = end == STILL_OPEN ? STILL_OPEN : time_max(0, end - until);
    return (struct departure){.hop = hop, .at = time_min(end, until), .overrun = overrun};
}

uint64_t visits_ahead(const struct hop *arrival, int64_t from)
{
    struct track *track = arrival->track;
    const struct hop *later = arrival, *hop = intervals_previous(&track->hops, &arrival->time);
    for (int size = 0; hop && size < LARGEST_BATCH && in_one_batch(hop, later); size++) {
        later = hop;
        hop = intervals_previous(&track->hops, &hop->time);
    }
    uint64_t ahead = 0;
    int64_t first_served = time_of(later);
    for (; hop && time_of(hop) > from; hop = intervals_previous(&track->hops, &hop->time)) {
        if (hop->async || hop->phase == HOP_BEGIN || same_flow(hop, arrival) ||
            returns_to(hop, track, from))
            continue;
        ahead++;
        first_served = time_of(hop);
    }
    for (const struct span_record *span = span_at(track, from);
         span && span->time.end < first_served; span = span_round(span, from))
        if (span->holds_flow) {
            /* A thread that has answered may still be closing its span. */
            int64_t rest =
                span->time.end - from - time_waiting_for_cpu(track, from, span->time.end);
            return ahead + (rest > (time_of(arrival) - from) / (4 * (int64_t)ahead + 4));
        }
    return ahead;
}
