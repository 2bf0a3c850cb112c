/*
 * When a flow left a track is decided by the best evidence that there is, in this order:
 *
 * 1. The kernel recorded that the sender woke the receiver.
 * 2. The work ends with the span that was opened for it, or when the thread turns to another flow.
 * 3. A later sign of work on the sender counts if the receiver, which was free, took the flow up
 *    right after it.
 *
 * The time from there to the next hop is the receiver's queue.
 */
#include "libanalysis/explain/departure.h"

#include "libanalysis/explain/visits.h"

/* The first of the hops in a row that the flow has on the track of `hop`. */
static const struct hop *first_in_row(const struct hop *hop)
{
    for (int seen = 0; hop->previous && hop->previous->track == hop->track && seen < HOPS_SEARCHED;
         seen++)
        hop = hop->previous;
    return hop;
}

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

static bool was_at_work(const struct destination *to, int64_t from, int64_t until)
{
    struct track *thread = thread_at(to->track, to->ts);
    return thread && time_at_work(thread, from, until, to->ts) > (until - from) / 2;
}

bool was_held_up(const struct destination *to, int64_t from, int64_t until)
{
    struct track *thread = thread_at(to->track, to->ts);
    if (!thread || until <= from)
        return false;
    if (was_at_work(to, from, until))
        return true;
    return to->hop && until == to->ts && visits_ahead(to->hop, from) > 0 &&
           time_in_state(thread, PART_BLOCKED, from, until) < (until - from) / 2;
}

/* Whether a thread spent most of the time in one wait for work, which another thread then ended. */
static bool went_idle(struct track *track, int64_t from, int64_t to)
{
    int64_t middle = from + (to - from) / 2;
    const struct state_record *state = intervals_innermost(&track->states, middle);
    return state && state->waker && waits_for_work(state) && !span_at(track, middle) &&
           interval_overlap(&state->time, from, to) > (to - from) / 2;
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
        /* The sender went straight on to one long span, and the receiver was slow to wake. */
        if (!held_up && span.start >= done && follows_at_once(span.start - done, whole) &&
            span.end - span.start > whole / 4) {
            departure->at = span.end;
            departure->doubt = DOUBT_HAND_OVER;
            return;
        }
    }
    if (moved_on < to->ts)
        return;
    /* The sender has made calls of its own since, so it still had the request. */
    const struct hop *own = intervals_last_before(&track->hops, to->ts);
    if (own && time_of(own) > done && own->phase == HOP_END && !was_at_work(to, done, to->ts) &&
        follows_at_once(ready - time_of(own), held_up ? whole / 5 : 5 * whole)) {
        departure->at = time_of(own);
        return;
    }
    if (held_up)
        return;
    if (span_opened_for(departure->hop) && went_idle(track, done, to->ts))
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

/* Whether the sender slept from early in its visit until after the arrival, and so sent nothing. */
static bool slept_through(const struct walk *walk, const struct hop *hop,
                          const struct destination *to)
{
    if (walk->history->has_tier && walk->history->tier == TIER_PROC)
        return false; /* its switches are estimates */
    const struct state_record *state = intervals_innermost(&hop->track->states, to->ts);
    return state && state->kind == PART_BLOCKED &&
           state->time.start < time_of(hop) + (to->ts - time_of(hop)) / 2 &&
           hop->track->thread->host == to->track->thread->host;
}

struct departure departure_of(const struct walk *walk, const struct hop *hop,
                              const struct destination *to, bool waits)
{
    struct departure departure = {.hop = hop, .at = time_of_wake_up(walk, hop, to)};
    departure.woke = departure.at != 0;
    if (departure.woke)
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
        if (slept_through(walk, hop, to))
            return departure;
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

struct departure departure_by_spans(const struct hop *hop, int64_t until)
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
