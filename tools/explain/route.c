/*
 * Decides, for each moment of an instance, which thread it was waiting for: its critical path.
 * The path is walked backwards, since only a reply shows which of several calls was the last.
 */
#include "tools/explain/waypoints.h"

enum {
    MOST_CALLERS = 8,
    LONGEST_TRIP = 256,                        /* waypoints from a call to its reply */
    MOST_EFFORT = 100 * EXPLAIN_MAX_WAYPOINTS, /* waypoints looked at for being ahead */
};

#define STILL_AT_WORK INT64_MAX

struct router {
    struct inquiry *inquiry;
    struct finding *finding;
    struct waypoints waypoints;
    int64_t cursor; /* the time after this has its legs */
    uint64_t marks;
    size_t effort;
};

static int64_t earlier_of(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t later_of(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static struct visit *new_visit(struct router *router, enum node_kind kind,
                               const struct actor *actor, const struct visit *caller)
{
    struct visit *visit = *array_push(&router->finding->visits) = xcalloc(1, sizeof *visit);
    *visit = (struct visit){kind, actor, caller};
    return visit;
}

/* Gives the time from `start` to the cursor to this visit. */
static void claim(struct router *router, int64_t start, const struct visit *visit)
{
    if (start >= router->cursor)
        return;
    *array_push(&router->finding->legs) = (struct leg){start, router->cursor, visit};
    router->cursor = start;
}

/* The flows, sent no later than ours, that its receiver served while ours was on its way. */
struct backlog {
    uint64_t count;
    int64_t until;
};

static struct backlog backlog_of(struct router *router, const struct waypoint *sent,
                                 const struct waypoint *taken)
{
    struct backlog backlog = {0, NEVER};
    for (const struct waypoint *other = taken->earlier; other && router->effort++ < MOST_EFFORT;
         other = other->earlier) {
        int64_t until = other->outer_end != NEVER ? other->outer_end : other->watched_until;
        bool in_hand = other->ts <= sent->ts; /* already; only a span shows for how long */
        bool ahead = in_hand ? other != sent && other->own_span && until > sent->ts
                             : !other->previous || other->previous->ts <= sent->ts;
        if (other->arrival && ahead) {
            backlog.count++;
            backlog.until = later_of(backlog.until, until);
        }
        if (in_hand)
            break;
    }
    return backlog;
}

/* For a flow that would have waited anyway: the first sign that its thread was done with it. */
static int64_t first_sign_of_leaving(const struct waypoint *sent)
{
    if (sent->outer_end != NEVER || !sent->arrival)
        return sent->outer_end;
    if (sent->last_end != NEVER)
        return sent->last_end;
    return sent->moved_on ? STILL_AT_WORK : sent->blocked_since;
}

/* For a flow whose receiver was free: the last sign that its thread was at work on it. */
static int64_t last_sign_of_work(const struct router *router, const struct waypoint *sent,
                                 bool passes_on)
{
    bool scheduled = map_get(&router->inquiry->scheduled, sent->thread->actor->process, 0);
    if (sent->outer_end != NEVER)
        return sent->last_end;
    if (passes_on && (scheduled || sent->last_end == NEVER))
        return STILL_AT_WORK;
    return later_of(sent->last_end, later_of(sent->resumed, sent->blocked_since));
}

/*
 * When the flow left the thread of `sent`, which no event marks. `returns` says that the thread
 * will get it back, and so may be waiting for it inside a span.
 */
static int64_t hand_over(const struct router *router, const struct waypoint *sent,
                         const struct waypoint *taken, bool held_up, bool returns)
{
    bool passes_on = sent->arrival && !returns;
    int64_t moment;
    if (passes_on && sent->own_span && sent->outer_end == NEVER)
        moment = STILL_AT_WORK;
    else if (held_up || (sent->moved_on && !sent->arrival))
        moment = first_sign_of_leaving(sent);
    else
        moment = last_sign_of_work(router, sent, passes_on);

    if (sent->blocked_since != NEVER) /* a thread that is blocked sends nothing */
        moment = earlier_of(moment, sent->blocked_since);
    return later_of(sent->ts, earlier_of(moment, earlier_of(sent->watched_until, taken->ts)));
}

/* The flow's previous event or, for a flow that answers another, the thread's previous one. */
static struct waypoint *cause_of(const struct waypoint *waypoint)
{
    return waypoint->previous ? waypoint->previous : waypoint->arrival ? NULL : waypoint->earlier;
}

/* Where `reply`'s thread sent what led to it, or NULL if it did not. */
static const struct waypoint *find_call(const struct waypoint *reply)
{
    const struct waypoint *waypoint = reply->previous;
    for (int steps = 0; waypoint && steps < LONGEST_TRIP; steps++) {
        if (waypoint->thread == reply->thread)
            return steps > 0 ? waypoint : NULL;
        waypoint = cause_of(waypoint);
    }
    return NULL;
}

static void stay(struct router *router, const struct visit *visit, const struct waypoint *first,
                 int64_t start, int depth);

/* Claims the time back from `last` along its causes, until `first` hands over or until `floor`. */
static void travel(struct router *router, const struct waypoint *first, const struct waypoint *last,
                   int64_t floor, const struct visit *caller, int depth)
{
    uint64_t mark = ++router->marks;
    for (const struct waypoint *taken = last; taken != first && router->cursor > floor;) {
        const struct waypoint *sent = cause_of(taken);
        taken->thread->mark = mark;
        if (taken->arrival && taken->ts > floor) {
            struct visit *queue = new_visit(router, NODE_QUEUED, taken->thread->actor, caller);
            struct backlog backlog = backlog_of(router, sent, taken);
            bool held_up = backlog.until > sent->ts + (taken->ts - sent->ts) / 2;
            queue->ahead = backlog.count;
            int64_t moment = hand_over(router, sent, taken, held_up, sent->thread->mark == mark);
            claim(router, later_of(floor, moment), queue);
        }
        if (sent != first || !caller)
            stay(router, new_visit(router, NODE_THREAD, sent->thread->actor, caller), sent,
                 later_of(floor, sent->ts), depth);
        taken = sent;
    }
}

/* When the work that `reply` answers was done, or NEVER if the caller was not waiting for it. */
static int64_t time_of_reply(struct router *router, const struct waypoint *call,
                             const struct waypoint *reply)
{
    const struct waypoint *sent = reply->previous;
    if (!reply->presumed) {
        int64_t done = hand_over(router, sent, reply, false, false);
        return reply->ts - done < done - call->ts ? done : NEVER;
    }
    int64_t done = sent->own_span ? sent->inner_end : sent->ts;
    bool coincides = done != NEVER && llabs(reply->ts - done) < (done - call->ts) / 4;
    return coincides ? earlier_of(done, reply->ts) : NEVER;
}

/* If the thread was waiting for `reply`, claims the time of the trip that led to it. */
static void follow_reply(struct router *router, const struct visit *visit,
                         const struct waypoint *reply, int64_t floor, int depth)
{
    const struct waypoint *call = find_call(reply);
    int64_t done = call ? time_of_reply(router, call, reply) : NEVER;
    if (visit->kind == NODE_SPAN)
        floor = later_of(floor, reply->previous->own_work_until);
    if (done <= floor)
        return;
    claim(router, done, visit);
    /* An arrival that lasts no time: the reply's wait to be read is the caller's own. */
    struct waypoint end = {.ts = done, .thread = reply->thread, .previous = reply->previous};
    travel(router, call, &end, floor, visit, depth + 1);
}

/* Claims the time from `start` for a thread, but for its calls. `first` is a waypoint before them.
 */
static void stay(struct router *router, const struct visit *visit, const struct waypoint *first,
                 int64_t start, int depth)
{
    const struct waypoint *reply = depth < MOST_CALLERS ? first : NULL;
    while (reply && reply->later && reply->later->ts <= router->cursor)
        reply = reply->later;
    for (; reply && reply != first && reply->ts > start; reply = reply->earlier)
        if (reply->previous && reply->ts <= router->cursor)
            follow_reply(router, visit, reply, start, depth);
    claim(router, start, visit);
}

static void route_flow(struct router *router)
{
    const struct instance *instance = &router->finding->instance;
    const struct waypoint *last = router->waypoints.finish, *first = last;
    while (first->previous)
        first = first->previous;
    claim(router, last->ts, new_visit(router, NODE_LOST, last->thread->actor, NULL));
    travel(router, first, last, instance->start, NULL, 0);
}

static int by_start(const void *a, const void *b)
{
    int64_t left = ((const struct leg *)a)->start, right = ((const struct leg *)b)->start;
    return (left > right) - (left < right);
}

void explain_route(struct inquiry *inquiry, struct finding *finding)
{
    const struct instance *instance = &finding->instance;
    struct router router = {inquiry, finding, .cursor = instance->end};
    const struct waypoints *waypoints = &router.waypoints;
    waypoints_read(&router.waypoints, inquiry, finding);

    if (instance_has_thread(instance))
        stay(&router, new_visit(&router, NODE_SPAN, instance->actor, NULL), waypoints->home->first,
             instance->start, 0);
    else if (instance->type == SPAN_FLOW && waypoints->finish)
        route_flow(&router);
    else if (waypoints->closer)
        claim(&router, instance->start, new_visit(&router, NODE_PENDING, waypoints->closer, NULL));
    /* Anything is left only if the input has changed since the first pass. */
    claim(&router, instance->start, new_visit(&router, NODE_LOST, instance->actor, NULL));

    if (finding->legs.count > 0)
        qsort(finding->legs.items, finding->legs.count, sizeof(struct leg), by_start);
    waypoints_free(&router.waypoints);
}
