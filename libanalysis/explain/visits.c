/*
 * A flow may fork, so the hop before an arrival need not be its sender's. Each track that had the
 * flow earlier is a candidate, and the one that left it last is on the critical path. Steps of
 * several flows with nothing between them are a batch, whose members share the work and stand in no
 * queue.
 */
#include "libanalysis/explain/visits.h"

#include "libanalysis/explain/departure.h"

enum {
    MOST_SENDERS = 64,    /* tracks that are weighed against one another */
    LARGEST_BATCH = 4096, /* hops */
};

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

int64_t time_moved_on(const struct hop *hop, int64_t until)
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

/* Other tracks' hops may lie between a send and its arrival, if the flow has forked. */
static const struct hop *origin_of(const struct hop *hop)
{
    for (int seen = 0; hop->previous && seen < HOPS_SEARCHED; seen++)
        hop = hop->previous;
    return hop;
}

const struct span_record *span_opened_for(const struct hop *hop)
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
    if (departure->doubt)
        return time_of(departure->hop);
    return departure->at + (departure->woke ? HAND_OVER_TIME : 0);
}

const char *visit_name(const struct hop *hop)
{
    const struct hop *async = visit_async_span(hop);
    const struct span_record *own = span_opened_for(hop);
    return async ? async->name : own ? own->name : NULL;
}

bool visit_is_usually_awaited(const struct walk *walk, const struct hop *hop)
{
    return habits_times_awaited(walk->habits, visit_name(hop)) > 0;
}

bool visit_is_known_unawaited(const struct walk *walk, const struct hop *hop)
{
    return !walk->learns && !visit_is_usually_awaited(walk, hop);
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

/* Whether the track went on making calls of its own under this id until a visit was nearly over. */
static bool runs_beside_chain(const struct departure *departure, const struct hop *latest,
                              const struct track *track)
{
    int64_t late = departure->at - (departure->at - time_of(departure->hop)) / 8;
    bool called = false;
    for (int seen = 0; latest && time_of(latest) > late && seen < HOPS_SEARCHED; seen++) {
        if (latest->track == track && called)
            return true;
        called |= latest->track != track && time_of(latest) < departure->at;
        latest = latest->previous;
    }
    return false;
}

/* One visit had ended when the caller went on, and another had not. Either may be a hand-off. */
static struct departure answer_or_timeout(const struct walk *walk, struct departure done,
                                          struct departure going, const struct destination *to)
{
    int64_t trip = to->ts - time_of(going.hop);
    int64_t gap = to->ts - done.at - time_waiting_for_cpu(to->track, done.at, to->ts);
    if (done.woke || (to->ts - time_of(done.hop) < trip / 2 && gap <= HAND_OVER_TIME + trip / 4))
        return done;
    size_t for_going = habits_times_awaited(walk->habits, visit_name(going.hop));
    size_t for_done = habits_times_awaited(walk->habits, visit_name(done.hop));
    bool at_once = follows_at_once(gap, trip / 5);
    if (at_once ? for_going > 2 * for_done : for_going > 0 && 2 * for_going >= for_done)
        return going;
    if (follows_at_once(gap, 5 * trip))
        return done;
    going.doubt = DOUBT_ABANDONED;
    return going;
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
        if (done.hop && !departure.woke && runs_beside_chain(&departure, latest, track))
            continue;
        if (departure.overrun > 0)
            going = departure; /* the one that has been at it longest comes last */
        else if (!done.hop || rank_of(&departure) > rank_of(&done))
            done = departure;
    }
    if (!going.hop)
        return done;
    if (!done.hop)
        return going;
    return answer_or_timeout(walk, done, going, &to);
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
