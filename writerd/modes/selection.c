/*
 * Events pass through a queue in time order. On the way in, ends are paired with their begins and
 * each event with an id is linked to the next one with that id. A watched span that is slow, or is
 * sampled, is marked as followed. Events are decided on the way out, later than the longest limit,
 * so a watched span that is still open by then is known to be slow.
 *
 * Being followed spreads forward in time, up to the end of the watched span:
 *   - from a span's begin to everything that its thread or task does until its end;
 *   - from an event with an id to the next one with that id, to the span round that one, and to
 *     what that thread did in between, which is what the request waited for.
 * Followed events are kept. So are the edges of long spans that overlap a kept request, such as a
 * lock's holder. An end is kept exactly if its begin is, so what is stored still nests.
 */
#include "writerd/modes/selection.h"

#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "common/alloc.h"
#include "common/map.h"
#include "common/ticks.h"

#define LONGEST_FOLLOWED (10 * SECOND) /* a span that never ends must not keep everything */
#define LONGEST_OPEN (600 * SECOND)
#define RANGE_LIFE (2 * SECOND)
#define NO_EVENT UINT64_MAX

enum {
    SAMPLE_RUN = 8, /* neighbours share the cost of the gaps round them */
    LEAST_SAMPLE_GAP = 20,
    MOST_SAMPLE_GAP = 20000,
    MOST_OVERDUE = 100000,
    DEEPEST_SEARCH = 64,
};

LIST_HEAD(open_spans, open_span);

/* A thread or a task: what nested spans belong to. */
struct span_owner {
    struct open_spans stack; /* the innermost first */
    int64_t followed_until;  /* its events up to this time are followed, */
    int64_t request_end;     /* for a request that ends at this one */
    uint64_t marked_back_to; /* the last event that a back-dated span has marked */
    uint64_t process, task;
    uint64_t references; /* to a task: by threads, queued events and open spans */
};

struct selection_thread {
    struct span_owner own, *running;
    uint32_t pid;
    int64_t kept_until;
};

struct open_span {
    LIST_ENTRY(open_span) nesting;
    TAILQ_ENTRY(open_span) lateness;
    struct span_owner *owner; /* NULL for an async span or a flow */
    struct watched_name *watched;
    uint64_t begin, name, key[2];
    int64_t time;
    bool overdue; /* its begin has been decided */
    bool leads;   /* its owner is followed until it ends */
};

/* The events that share an id, for as long as a span or flow with that id is open. */
struct id_chain {
    uint64_t last;
    int64_t open, request_end;
};

struct queued_event {
    int64_t time, request_end; /* it is followed if the second is set */
    int64_t duration;          /* of the span that it begins, once that has ended */
    uint64_t id, parent, end, next_with_id;
    struct span_owner *owner;
    struct selection_thread *thread;
    struct open_span *open;
    struct watched_name *watched;
    void *cookie;
    uint8_t family, edge;
    bool keep, is_paired_end;
};

struct selection {
    struct selection_listener listener;
    int64_t long_span, latest;
    struct queued_event *queue; /* event n is at n % capacity */
    uint64_t first, end, capacity;
    struct map open, chains, tasks;
    TAILQ_HEAD(overdue_spans, open_span) overdue;
    size_t overdue_count;
    ARRAY(struct time_range) ranges; /* sorted and disjoint */
    int64_t chains_swept_at;
};

struct selection *selection_new(struct selection_listener listener, int64_t shortest_limit)
{
    struct selection *selection = xcalloc(1, sizeof *selection);
    selection->listener = listener;
    selection->long_span = shortest_limit / 8;
    TAILQ_INIT(&selection->overdue);
    return selection;
}

/* NULL unless it is still queued. */
static struct queued_event *event_at(const struct selection *selection, uint64_t number)
{
    bool queued = number >= selection->first && number < selection->end;
    return queued ? &selection->queue[number & (selection->capacity - 1)] : NULL;
}

static struct queued_event *push_event(struct selection *selection)
{
    if (selection->end - selection->first == selection->capacity) {
        uint64_t capacity = MAX(2 * selection->capacity, 1024);
        struct queued_event *queue = xcalloc(capacity, sizeof *queue);
        for (uint64_t n = selection->first; n < selection->end; n++)
            queue[n & (capacity - 1)] = *event_at(selection, n);
        free(selection->queue);
        selection->queue = queue;
        selection->capacity = capacity;
    }
    return &selection->queue[selection->end++ & (selection->capacity - 1)];
}

static void add_range(struct selection *selection, struct time_range range)
{
    *array_push(&selection->ranges) = range;
    struct time_range *ranges = selection->ranges.items;
    size_t count = selection->ranges.count - 1, after = count;
    while (after > 0 && ranges[after - 1].from > range.to)
        after--;
    size_t place = after;
    for (; place > 0 && ranges[place - 1].to >= range.from; place--)
        range = (struct time_range){MIN(range.from, ranges[place - 1].from),
                                    MAX(range.to, ranges[place - 1].to)};
    memmove(ranges + place + 1, ranges + after, (count - after) * sizeof *ranges);
    ranges[place] = range;
    selection->ranges.count = place + 1 + count - after;
}

static bool overlaps_a_request(const struct selection *selection, int64_t from, int64_t to)
{
    size_t i = selection->ranges.count;
    while (i > 0 && selection->ranges.items[i - 1].from > to)
        i--;
    return i > 0 && selection->ranges.items[i - 1].to >= from;
}

static struct span_owner *hold_owner(struct span_owner *owner)
{
    owner->references++;
    return owner;
}

static void drop_owner(struct selection *selection, struct span_owner *owner)
{
    if (--owner->references == 0 && owner->task)
        free(map_remove(&selection->tasks, owner->process, owner->task));
}

static void switch_task(struct selection *selection, struct selection_thread *thread, uint64_t task)
{
    uint64_t process = thread->own.process;
    struct span_owner *owner = task ? map_get(&selection->tasks, process, task) : &thread->own;
    if (!owner) {
        owner = xcalloc(1, sizeof *owner);
        *owner = (struct span_owner){.process = process, .task = task};
        map_put(&selection->tasks, process, task, owner);
    }
    hold_owner(owner);
    drop_owner(selection, thread->running);
    thread->running = owner;
}

/* ---- Pairing ---- */

static void key_of(const struct candidate *candidate, uint64_t key[2])
{
    uint64_t process = candidate->thread->own.process;
    key[0] =
        candidate->family == TBUS_FAMILY_FLOW ? 0 : process + candidate->name + candidate->family;
    key[1] = candidate->id;
}

/* Whatever becomes of its end, a begin that is forgotten is kept. */
static void forget_span(struct selection *selection, struct open_span *span)
{
    struct queued_event *begin = event_at(selection, span->begin);
    if (begin)
        begin->open = NULL;
    if (map_get(&selection->open, span->key[0], span->key[1]) == span)
        map_remove(&selection->open, span->key[0], span->key[1]);
    if (span->overdue) {
        TAILQ_REMOVE(&selection->overdue, span, lateness);
        selection->overdue_count--;
    }
    if (span->owner) {
        if (span->leads)
            span->owner->followed_until = MIN(span->owner->followed_until, selection->latest);
        LIST_REMOVE(span, nesting);
        drop_owner(selection, span->owner);
    }
    free(span);
}

static void forget_stack(struct selection *selection, struct span_owner *owner)
{
    for (struct open_span *span = LIST_FIRST(&owner->stack), *next; span; span = next) {
        next = LIST_NEXT(span, nesting);
        forget_span(selection, span);
    }
}

static void open_span(struct selection *selection, const struct candidate *candidate,
                      struct queued_event *event)
{
    struct open_span *span = event->open = xcalloc(1, sizeof *span);
    *span = (struct open_span){.watched = candidate->watched,
                               .begin = selection->end - 1,
                               .name = candidate->name,
                               .time = event->time};
    key_of(candidate, span->key);
    map_put(&selection->open, span->key[0], span->key[1], span);
    if (candidate->family == TBUS_FAMILY_NESTED) {
        span->owner = hold_owner(event->owner);
        LIST_INSERT_HEAD(&span->owner->stack, span, nesting);
    }
}

static struct open_span *find_begin(const struct selection *selection,
                                    const struct candidate *candidate)
{
    if (candidate->family != TBUS_FAMILY_NESTED || candidate->names_begin) {
        uint64_t key[2];
        key_of(candidate, key);
        return map_get(&selection->open, key[0], key[1]);
    }
    struct open_span *span = LIST_FIRST(&candidate->thread->running->stack);
    for (int depth = 0; span && depth < DEEPEST_SEARCH; depth++, span = LIST_NEXT(span, nesting))
        if (span->name == candidate->name)
            return span;
    return NULL;
}

/* Samples are dense at first, so that a short trace has some too. */
static bool is_wanted(struct watched_name *watched, int64_t duration)
{
    if (duration > watched->limit)
        return true;
    uint64_t number = watched->seen++;
    if (number == watched->next_sample + SAMPLE_RUN)
        watched->next_sample = number + MIN(MAX(2 * number, LEAST_SAMPLE_GAP), MOST_SAMPLE_GAP);
    return number >= watched->next_sample;
}

static void close_span(struct selection *selection, struct open_span *span,
                       struct queued_event *end)
{
    struct queued_event *begin = event_at(selection, span->begin);
    if (begin) {
        begin->end = selection->end - 1;
        begin->duration = end->time - begin->time;
        end->is_paired_end = true;
    }
    if (span->watched && (!begin || is_wanted(span->watched, begin->duration))) {
        add_range(selection,
                  (struct time_range){span->time, MIN(end->time, span->time + LONGEST_FOLLOWED)});
        if (begin)
            begin->request_end = MAX(begin->request_end, end->time);
    }
    forget_span(selection, span);
}

static void follow_backdated(struct selection *selection, struct queued_event *span, int64_t age)
{
    /* A little earlier, because the times of events are interpolated. */
    int64_t start = span->time - age - MICROSECOND;
    add_range(selection, (struct time_range){start, span->time});
    uint64_t number = selection->end - 1;
    for (struct queued_event *event; (event = event_at(selection, number)) &&
                                     event->time >= start && number >= span->owner->marked_back_to;
         number--)
        if (event->owner == span->owner)
            event->request_end = MAX(event->request_end, span->time);
    span->owner->marked_back_to = selection->end;
}

/* ---- Following ---- */

static void follow_to(struct selection *selection, struct queued_event *hop, int64_t request_end)
{
    hop->request_end = MAX(hop->request_end, request_end);
    hop->thread->kept_until = MAX(hop->thread->kept_until, hop->time);
    struct queued_event *parent = event_at(selection, hop->parent);
    if (parent)
        parent->request_end = MAX(parent->request_end, request_end);
}

static void link_id(struct selection *selection, struct queued_event *event)
{
    struct id_chain *chain = map_get(&selection->chains, event->id, 0);
    if (!chain) {
        chain = xcalloc(1, sizeof *chain);
        chain->last = NO_EVENT;
        map_put(&selection->chains, event->id, 0, chain);
    }
    struct queued_event *last = event_at(selection, chain->last);
    if (last)
        last->next_with_id = selection->end - 1;
    else if (chain->request_end >= event->time)
        follow_to(selection, event, chain->request_end);
    chain->last = selection->end - 1;
    chain->open += (event->edge == TBUS_EDGE_BEGIN) - (event->edge == TBUS_EDGE_END);
    if (event->edge == TBUS_EDGE_END && chain->open <= 0)
        free(map_remove(&selection->chains, event->id, 0));
}

static bool has_id(const struct queued_event *event)
{
    return event->family == TBUS_FAMILY_ASYNC || event->family == TBUS_FAMILY_FLOW;
}

void selection_add(struct selection *selection, const struct candidate *candidate)
{
    struct selection_thread *thread = candidate->thread;
    selection->latest = MAX(selection->latest, candidate->time);
    if (candidate->family == TBUS_FAMILY_LOSS)
        forget_stack(selection, thread->running);
    if (candidate->family == TBUS_FAMILY_TASK)
        switch_task(selection, thread, candidate->id);
    const struct open_span *parent = LIST_FIRST(&thread->running->stack);
    struct queued_event *event = push_event(selection);
    *event = (struct queued_event){
        .time = selection->latest,
        .id = candidate->id,
        .parent = parent ? parent->begin : NO_EVENT,
        .end = NO_EVENT,
        .next_with_id = NO_EVENT,
        .owner = hold_owner(thread->running),
        .thread = thread,
        .watched = candidate->watched,
        .cookie = candidate->cookie,
        .family = (uint8_t)candidate->family,
        .edge = (uint8_t)candidate->edge,
        .keep = candidate->always,
    };
    if (has_id(event))
        link_id(selection, event);

    /* Many flows are never ended, so only the watched ones are paired. */
    bool is_flow = event->family == TBUS_FAMILY_FLOW;
    if (event->edge == TBUS_EDGE_BEGIN && (!is_flow || event->watched)) {
        open_span(selection, candidate, event);
    } else if (event->edge == TBUS_EDGE_END) {
        struct open_span *span = find_begin(selection, candidate);
        /* An end that has no begin in the queue may close one that was kept. */
        if (span)
            close_span(selection, span, event);
        event->keep |= !event->is_paired_end && (span || !is_flow);
    } else if (event->family == TBUS_FAMILY_BACKDATED) {
        event->duration = (int64_t)candidate->id;
        if (event->watched && is_wanted(event->watched, event->duration))
            follow_backdated(selection, event, candidate->age);
    }
}

/* ---- Deciding ---- */

static void make_overdue(struct selection *selection, struct queued_event *begin)
{
    struct open_span *span = begin->open;
    span->overdue = true;
    TAILQ_INSERT_TAIL(&selection->overdue, span, lateness);
    selection->overdue_count++;
    if (!span->watched)
        return;
    begin->request_end = MAX(begin->request_end, begin->time + LONGEST_FOLLOWED);
    add_range(selection, (struct time_range){begin->time, selection->latest});
}

static void pass_on_id(struct selection *selection, const struct queued_event *event,
                       uint64_t number, int64_t request_end)
{
    struct queued_event *next = event_at(selection, event->next_with_id);
    bool followed = request_end >= event->time;
    if (next && followed)
        follow_to(selection, next, request_end);
    struct id_chain *chain = next ? NULL : map_get(&selection->chains, event->id, 0);
    if (!chain || chain->last != number)
        return;
    chain->request_end = request_end;
    if (!followed)
        free(map_remove(&selection->chains, event->id, 0));
}

/* A watched span that is not slow is routine, so it must be longer to be of interest. */
static bool is_long_neighbour(const struct selection *selection, const struct queued_event *event)
{
    int64_t from = event->time - (event->family == TBUS_FAMILY_BACKDATED ? event->duration : 0);
    return event->duration > (event->watched ? event->watched->limit / 2 : selection->long_span) &&
           overlaps_a_request(selection, from, from + event->duration);
}

static bool decide(struct selection *selection, struct queued_event *event, uint64_t number)
{
    struct span_owner *owner = event->owner;
    struct queued_event *end = event_at(selection, event->end);
    bool opens =
        event->edge == TBUS_EDGE_BEGIN && (event->family != TBUS_FAMILY_FLOW || event->watched);
    if (event->open)
        make_overdue(selection, event);
    if (event->request_end && event->family == TBUS_FAMILY_NESTED && opens) {
        bool continues = owner->followed_until >= event->time;
        int64_t until = end ? MIN(end->time, event->request_end) : event->request_end;
        if (event->open)
            event->open->leads = until > owner->followed_until;
        owner->followed_until = MAX(owner->followed_until, until);
        owner->request_end = MAX(continues ? owner->request_end : 0, event->request_end);
    }
    int64_t request_end =
        MAX(event->request_end, owner->followed_until >= event->time ? owner->request_end : 0);
    if (has_id(event))
        pass_on_id(selection, event, number, request_end);
    if (event->is_paired_end)
        return event->keep;

    bool keep = event->keep || request_end || event->thread->kept_until >= event->time ||
                (opens && !end) || is_long_neighbour(selection, event);
    if (end)
        end->keep = keep;
    if (!keep && event->watched && (end || event->family == TBUS_FAMILY_BACKDATED))
        selection->listener.omitted(selection->listener.context, event->watched, event->thread->pid,
                                    event->duration);
    return keep;
}

static void forget_oldest_spans(struct selection *selection, int64_t until)
{
    for (struct open_span *span = TAILQ_FIRST(&selection->overdue), *next;
         span && (selection->overdue_count > MOST_OVERDUE || span->time < until - LONGEST_OPEN);
         span = next) {
        next = TAILQ_NEXT(span, lateness);
        forget_span(selection, span);
    }
}

/* Those of followed flows that never ended. */
static void forget_stale_chains(struct selection *selection, int64_t until)
{
    ARRAY(uint64_t) stale = {0};
    map_for_each (entry, &selection->chains) {
        const struct id_chain *chain = entry->value;
        if (chain->last < selection->first && chain->request_end < until)
            *array_push(&stale) = entry->key[0];
    }
    for (size_t i = 0; i < stale.count; i++)
        free(map_remove(&selection->chains, stale.items[i], 0));
    free(stale.items);
    selection->chains_swept_at = selection->latest;
}

void selection_decide(struct selection *selection, int64_t until, size_t most)
{
    for (struct queued_event *event;
         (event = event_at(selection, selection->first)) &&
         (event->time <= until || selection->end - selection->first > most);) {
        uint64_t number = selection->first++;
        bool keep = decide(selection, event, number);
        drop_owner(selection, event->owner);
        selection->listener.decided(selection->listener.context, event->cookie, keep);
    }
}

struct time_filter selection_settle(struct selection *selection, int64_t until, int64_t now)
{
    forget_oldest_spans(selection, until);
    if (selection->latest - selection->chains_swept_at > LONGEST_FOLLOWED)
        forget_stale_chains(selection, until);
    /* A slow request that is still open covers the time up to now. */
    const struct open_span *span;
    TAILQ_FOREACH_REVERSE(span, &selection->overdue, overdue_spans, lateness)
    {
        if (span->time < until - LONGEST_FOLLOWED)
            break;
        if (span->watched)
            add_range(selection, (struct time_range){span->time, now});
    }

    size_t old = 0;
    while (old < selection->ranges.count && selection->ranges.items[old].to < until - RANGE_LIFE)
        old++;
    if (old > 0) {
        selection->ranges.count -= old;
        memmove(selection->ranges.items, selection->ranges.items + old,
                selection->ranges.count * sizeof *selection->ranges.items);
    }
    return (struct time_filter){until, selection->ranges.items, selection->ranges.count};
}

struct selection_thread *selection_open_thread(uint64_t process, uint32_t pid)
{
    struct selection_thread *thread = xcalloc(1, sizeof *thread);
    thread->own.process = process;
    thread->running = hold_owner(&thread->own);
    thread->pid = pid;
    return thread;
}

void selection_close_thread(struct selection *selection, struct selection_thread *thread)
{
    switch_task(selection, thread, 0);
    forget_stack(selection, &thread->own);
    free(thread);
}

static void free_values(struct map *map)
{
    map_for_each (entry, map)
        free(entry->value);
    map_free(map);
}

void selection_free(struct selection *selection)
{
    for (uint64_t number = selection->first; number < selection->end; number++)
        free(event_at(selection, number)->open);
    for (struct open_span *span = TAILQ_FIRST(&selection->overdue), *next; span; span = next) {
        next = TAILQ_NEXT(span, lateness);
        free(span);
    }
    map_free(&selection->open);
    free_values(&selection->chains);
    free_values(&selection->tasks);
    free(selection->ranges.items);
    free(selection->queue);
    free(selection);
}
