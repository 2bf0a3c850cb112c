#include "tools/explain/waypoints.h"

#include "tools/values.h"

struct tracker {
    struct waypoints *waypoints;
    struct inquiry *inquiry;
    struct finding *finding;
    uint64_t serial; /* of the instance, once it has opened */
    size_t count;
    struct waypoint *ended_away; /* the end, on another thread, of a flow that we sent */
};

static struct traveller *traveller_for(struct waypoints *waypoints, const struct actor *actor)
{
    struct traveller *thread = map_get(&waypoints->travellers, (uintptr_t)actor, 0);
    if (!thread) {
        thread = xcalloc(1, sizeof *thread);
        *thread =
            (struct traveller){actor, .last_end = NEVER, .resumed = NEVER, .blocked_since = NEVER};
        map_put(&waypoints->travellers, (uintptr_t)actor, 0, thread);
    }
    return thread;
}

static struct traveller *traveller_of(struct tracker *tracker, const struct tbus_thread *thread)
{
    return traveller_for(tracker->waypoints, inquiry_actor(tracker->inquiry, thread));
}

/* Of two fields with one name, the earlier wins. */
static void keep_fields(struct tracker *tracker, const struct tbus_event *event)
{
    struct finding *finding = tracker->finding;
    for (uint32_t i = 0; event && i < event->site->field_count; i++) {
        struct tbus_field_value value = tbus_event_field(event, i);
        const char *name = inquiry_intern(tracker->inquiry, value.name, strlen(value.name));
        size_t place = 0;
        while (place < finding->fields.count && finding->fields.items[place].name != name)
            place++;
        if (place == finding->fields.count)
            *array_push(&finding->fields) = (struct field){
                name, spell_value(&value, put_text_value), spell_value(&value, put_json_value)};
    }
}

static void stop_watching(struct waypoint **held, int64_t now)
{
    struct waypoint *waypoint = *held;
    waypoint->watched_until = now;
    waypoint->resumed = waypoint->thread->resumed;
    waypoint->blocked_since = waypoint->thread->blocked_since;
    *held = NULL;
}

static void release(struct waypoint *waypoint, int64_t now)
{
    for (size_t i = 0; waypoint && i < MOST_HELD; i++)
        if (waypoint->thread->held[i] == waypoint)
            stop_watching(&waypoint->thread->held[i], now);
}

/* Frees the place of the thread's flow of that name, or else any place, or else the oldest. */
static struct waypoint **take_up(struct traveller *thread, const char *name, int64_t now)
{
    struct waypoint **place = thread->held;
    for (struct waypoint **held = thread->held; held < thread->held + MOST_HELD; held++) {
        if (*held && (*held)->flow_name == name) {
            place = held;
            break;
        }
        if (*place && (!*held || (*held)->ts < (*place)->ts))
            place = held;
    }
    if (*place) {
        (*place)->moved_on = true;
        stop_watching(place, now);
    }
    return place;
}

static bool is_ours(const struct tracker *tracker, const struct traveller *thread,
                    const struct waypoint *previous)
{
    return thread == tracker->waypoints->home || (previous && previous->sent_by_us);
}

static struct waypoint *append(struct tracker *tracker, struct traveller *thread, int64_t ts,
                               struct waypoint *previous)
{
    struct waypoint *waypoint = xcalloc(1, sizeof *waypoint);
    *waypoint = (struct waypoint){
        .ts = ts,
        .thread = thread,
        .previous = previous,
        .earlier = thread->last,
        .sent_by_us = is_ours(tracker, thread, previous),
        .watched_until = INT64_MAX,
        .inner_end = NEVER,
        .outer_end = NEVER,
        .last_end = NEVER,
        .resumed = NEVER,
        .blocked_since = NEVER,
        .own_work_until = tracker->waypoints->home->last_end,
    };
    *(thread->last ? &thread->last->later : &thread->first) = waypoint;
    thread->last = waypoint;
    tracker->count++;
    return waypoint;
}

/* The nearer a flow is to the instance the more room it may use, so that a crowd cannot hide it. */
static bool has_room(struct tracker *tracker, const struct span *flow,
                     const struct traveller *thread, int64_t ts)
{
    const struct instance *instance = &tracker->finding->instance;
    const struct waypoint *previous = flow->user;
    if (ts < instance->start || ts > instance->end)
        return ts < instance->start && tracker->count < EXPLAIN_MAX_WAYPOINTS / 4;
    size_t quarters = flow->serial == tracker->serial      ? 4
                      : is_ours(tracker, thread, previous) ? 3
                                                           : 2;
    bool fits = tracker->count < EXPLAIN_MAX_WAYPOINTS / 4 * quarters;
    tracker->finding->route_cut |= !fits;
    return fits;
}

static void add_waypoint(struct tracker *tracker, struct span *flow, const struct tbus_event *event)
{
    struct traveller *thread = traveller_of(tracker, event->thread);
    struct waypoint *previous = flow->user;
    const char *name = inquiry_name(tracker->inquiry, flow->site);
    thread->blocked_since = NEVER;
    release(previous, event->ts);
    struct waypoint **held = take_up(thread, name, event->ts);
    if (!has_room(tracker, flow, thread, event->ts))
        return;

    struct waypoint *waypoint = flow->user = *held = append(tracker, thread, event->ts, previous);
    size_t depth = thread->open_since.count;
    waypoint->flow_name = name;
    waypoint->arrival = event->kind != TBUS_KIND_FLOW_BEGIN &&
                        (!previous || previous->thread != thread || previous->moved_on);
    waypoint->own_span =
        previous && depth > 0 && thread->open_since.items[depth - 1] >= previous->ts;
    if (flow->serial == tracker->serial)
        tracker->waypoints->finish = waypoint;
    if (thread == tracker->waypoints->home)
        tracker->ended_away = NULL;
    else if (event->kind == TBUS_KIND_FLOW_END && waypoint->sent_by_us)
        tracker->ended_away = waypoint;
}

static void note_end(struct tracker *tracker, struct traveller *thread, const struct span *span)
{
    for (size_t i = 0; i < MOST_HELD; i++) {
        struct waypoint *held = thread->held[i];
        if (!held || span->end < held->ts || span->end < held->last_end)
            continue;
        held->last_end = span->end;
        if (span->start <= held->ts) {
            held->outer_end = span->end;
            held->inner_end = held->inner_end == NEVER ? span->end : held->inner_end;
        }
    }
    if (thread == tracker->waypoints->home && tracker->ended_away &&
        tracker->ended_away->ts <= span->end && thread->last->ts <= span->end) {
        append(tracker, thread, span->end, tracker->ended_away)->presumed = true;
        tracker->ended_away = NULL;
    }
    thread->last_end = span->end;
}

static void on_opened(void *context, struct span *span, const struct tbus_event *begin)
{
    struct tracker *tracker = context;
    if (begin && instance_is(&tracker->finding->instance, span)) {
        tracker->serial = span->serial;
        keep_fields(tracker, begin);
    }
    if (span->type == SPAN_NESTED)
        *array_push(&traveller_of(tracker, &span->thread->info)->open_since) = span->start;
    else if (span->type == SPAN_FLOW && begin)
        add_waypoint(tracker, span, begin);
}

static void on_stepped(void *context, struct span *flow, const struct tbus_event *step)
{
    struct tracker *tracker = context;
    if (flow->serial == tracker->serial)
        keep_fields(tracker, step);
    add_waypoint(tracker, flow, step);
}

static void on_closed(void *context, struct span *span, const struct tbus_event *end)
{
    struct tracker *tracker = context;
    if (span->serial == tracker->serial && end) {
        keep_fields(tracker, end);
        tracker->waypoints->closer = inquiry_actor(tracker->inquiry, end->thread);
    }
    if (span->type == SPAN_FLOW && end)
        add_waypoint(tracker, span, end);
    if (span->type == SPAN_FLOW || span->type == SPAN_ASYNC)
        return;
    struct traveller *thread = traveller_of(tracker, &span->thread->info);
    thread->open_since.count -= span->type == SPAN_NESTED;
    if (end || span->type == SPAN_BACKDATED)
        note_end(tracker, thread, span);
}

static void on_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    if (event->kind != TBUS_KIND_SWITCH_IN && event->kind != TBUS_KIND_SWITCH_OUT)
        return;
    bool blocks = event->kind == TBUS_KIND_SWITCH_OUT && !event->as.preempted;
    struct traveller *thread = traveller_of(context, event->thread);
    thread->blocked_since = blocks ? event->ts : NEVER;
    if (event->kind == TBUS_KIND_SWITCH_IN)
        thread->resumed = event->ts;
}

void waypoints_read(struct waypoints *waypoints, struct inquiry *inquiry, struct finding *finding)
{
    struct tracker tracker = {waypoints, inquiry, finding};
    *waypoints = (struct waypoints){0};
    waypoints->home = traveller_for(waypoints, finding->instance.actor);
    inquiry_read(inquiry, finding->from, finding->to,
                 &(struct span_consumer){&tracker, on_opened, on_stepped, on_closed, on_event});
}

void waypoints_free(struct waypoints *waypoints)
{
    map_for_each (entry, &waypoints->travellers) {
        struct traveller *thread = entry->value;
        for (struct waypoint *waypoint = thread->first, *later; waypoint; waypoint = later) {
            later = waypoint->later;
            free(waypoint);
        }
        free(thread->open_since.items);
        free(thread);
    }
    map_free(&waypoints->travellers);
}
