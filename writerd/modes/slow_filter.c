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
 *
 * The kernel's evidence is wanted from each followed event to the next, on the threads of both.
 */
#include "writerd/modes/slow_filter.h"

#include <sys/param.h>
#include <sys/queue.h>

#include "common/alloc.h"
#include "common/map.h"
#include "common/ticks.h"
#include "writerd/modes/kept_ranges.h"

#define LONGEST_FOLLOWED (10 * SECOND) /* a span that never ends must not keep everything */
#define LONGEST_OPEN (600 * SECOND)
#define NO_EVENT UINT64_MAX

enum {
    SAMPLE_RUN = 8,        /* neighbours on one thread share the cost of the gaps round them */
    SAMPLE_PATIENCE = 200, /* instances on other threads, after which a run moves to one of those */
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
    uint64_t last_event;
    uint64_t process, task;
    uint64_t references; /* to a task: by threads, queued events and open spans */
};

struct slow_filter_thread {
    struct span_owner own, *running;
    uint32_t pid, tid;
    int64_t kept_until;
    int64_t last_hop;    /* the time of its latest event with an id */
    uint64_t last_range; /* for kept_ranges_add_thread() */
};

struct open_span {
    LIST_ENTRY(open_span) nesting;
    TAILQ_ENTRY(open_span) lateness;
    struct span_owner *owner;          /* NULL for an async span or a flow */
    struct slow_filter_thread *thread; /* set if that is its owner */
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
    uint64_t id, parent, end, next_with_id, next_of_owner;
    struct span_owner *owner;
    struct slow_filter_thread *thread;
    struct open_span *open;
    struct watched_name *watched;
    void *cookie;
    uint32_t tid;
    uint8_t family, edge;
    bool keep, is_paired_end;
};

struct slow_filter {
    struct slow_filter_listener listener;
    int64_t long_span, latest;
    struct queued_event *queue; /* event n is at n % capacity */
    uint64_t first, end, capacity;
    struct map open, chains, tasks;
    TAILQ_HEAD(overdue_spans, open_span) overdue;
    size_t overdue_count;
    struct kept_ranges kept;
    uint64_t last_range_of_all; /* threads */
    int64_t chains_swept_at;
};

struct slow_filter *slow_filter_new(struct slow_filter_listener listener, int64_t shortest_limit)
{
    struct slow_filter *filter = xcalloc(1, sizeof *filter);
    filter->listener = listener;
    filter->long_span = shortest_limit / 8;
    TAILQ_INIT(&filter->overdue);
    return filter;
}

/* NULL unless it is still queued. */
static struct queued_event *event_at(const struct slow_filter *filter, uint64_t number)
{
    bool queued = number >= filter->first && number < filter->end;
    return queued ? &filter->queue[number & (filter->capacity - 1)] : NULL;
}

static struct queued_event *push_event(struct slow_filter *filter)
{
    if (filter->end - filter->first == filter->capacity) {
        uint64_t capacity = MAX(2 * filter->capacity, 1024);
        struct queued_event *queue = xcalloc(capacity, sizeof *queue);
        for (uint64_t n = filter->first; n < filter->end; n++)
            queue[n & (capacity - 1)] = *event_at(filter, n);
        free(filter->queue);
        filter->queue = queue;
        filter->capacity = capacity;
    }
    return &filter->queue[filter->end++ & (filter->capacity - 1)];
}

static void want_thread(struct slow_filter *filter, struct slow_filter_thread *thread, uint32_t tid,
                        struct time_range time, bool starts_running)
{
    kept_ranges_add_thread(&filter->kept, &thread->last_range,
                           (struct thread_range){thread->pid, tid, time, starts_running});
}

static void want_all_threads(struct slow_filter *filter, struct time_range time)
{
    kept_ranges_add_thread(&filter->kept, &filter->last_range_of_all,
                           (struct thread_range){.time = time});
}

/* If an overdue request may have left its thread, nothing tells in time where it went. */
static void want_overdue(struct slow_filter *filter, const struct open_span *span,
                         struct time_range time)
{
    kept_ranges_add_request(&filter->kept, time);
    if (span->thread && span->thread->last_hop < span->time)
        want_thread(filter, span->thread, span->thread->tid, time, true);
    else
        want_all_threads(filter, time);
}

static struct span_owner *hold_owner(struct span_owner *owner)
{
    owner->references++;
    return owner;
}

static void drop_owner(struct slow_filter *filter, struct span_owner *owner)
{
    if (--owner->references == 0 && owner->task)
        free(map_remove(&filter->tasks, owner->process, owner->task));
}

static void switch_task(struct slow_filter *filter, struct slow_filter_thread *thread,
                        uint64_t task)
{
    uint64_t process = thread->own.process;
    struct span_owner *owner = task ? map_get(&filter->tasks, process, task) : &thread->own;
    if (!owner) {
        owner = xcalloc(1, sizeof *owner);
        *owner = (struct span_owner){.last_event = NO_EVENT, .process = process, .task = task};
        map_put(&filter->tasks, process, task, owner);
    }
    hold_owner(owner);
    drop_owner(filter, thread->running);
    thread->running = owner;
}

/* ---- Pairing ---- */

static void key_of(const struct ring_event *input, uint64_t key[2])
{
    uint64_t process = input->thread->own.process;
    key[0] = input->family == TBUS_FAMILY_FLOW ? 0 : process + input->name + input->family;
    key[1] = input->id;
}

/* Whatever becomes of its end, a begin that is forgotten is kept. */
static void forget_span(struct slow_filter *filter, struct open_span *span)
{
    struct queued_event *begin = event_at(filter, span->begin);
    if (begin)
        begin->open = NULL;
    if (map_get(&filter->open, span->key[0], span->key[1]) == span)
        map_remove(&filter->open, span->key[0], span->key[1]);
    if (span->overdue) {
        TAILQ_REMOVE(&filter->overdue, span, lateness);
        filter->overdue_count--;
    }
    if (span->owner) {
        if (span->leads)
            span->owner->followed_until = MIN(span->owner->followed_until, filter->latest);
        LIST_REMOVE(span, nesting);
        drop_owner(filter, span->owner);
    }
    free(span);
}

static void forget_stack(struct slow_filter *filter, struct span_owner *owner)
{
    for (struct open_span *span = LIST_FIRST(&owner->stack), *next; span; span = next) {
        next = LIST_NEXT(span, nesting);
        forget_span(filter, span);
    }
}

static void open_span(struct slow_filter *filter, const struct ring_event *input,
                      struct queued_event *event)
{
    struct open_span *span = event->open = xcalloc(1, sizeof *span);
    *span = (struct open_span){.watched = input->watched,
                               .begin = filter->end - 1,
                               .name = input->name,
                               .time = event->time};
    key_of(input, span->key);
    map_put(&filter->open, span->key[0], span->key[1], span);
    if (input->family == TBUS_FAMILY_NESTED) {
        span->owner = hold_owner(event->owner);
        span->thread = event->owner->task ? NULL : event->thread;
        LIST_INSERT_HEAD(&span->owner->stack, span, nesting);
    }
}

static struct open_span *find_begin(const struct slow_filter *filter,
                                    const struct ring_event *input)
{
    if (input->family != TBUS_FAMILY_NESTED || input->names_begin) {
        uint64_t key[2];
        key_of(input, key);
        return map_get(&filter->open, key[0], key[1]);
    }
    struct open_span *span = LIST_FIRST(&input->thread->running->stack);
    for (int depth = 0; span && depth < DEEPEST_SEARCH; depth++, span = LIST_NEXT(span, nesting))
        if (span->name == input->name)
            return span;
    return NULL;
}

/* Samples are dense at first, so that a short trace has some too. */
static bool is_wanted(struct watched_name *watched, int64_t duration, uint32_t tid)
{
    if (duration > watched->limit)
        return true;
    uint64_t number = watched->seen++;
    bool is_elsewhere = watched->run_length > 0 && tid != watched->run_tid;
    if (number < watched->next_sample + (is_elsewhere ? SAMPLE_PATIENCE : 0))
        return false;
    watched->run_tid = tid;
    watched->run_length = (watched->run_length + 1) % SAMPLE_RUN;
    watched->next_sample = number + 1;
    if (watched->run_length == 0)
        watched->next_sample += MIN(MAX(4 * number, LEAST_SAMPLE_GAP), MOST_SAMPLE_GAP);
    return true;
}

static void close_span(struct slow_filter *filter, struct open_span *span, struct queued_event *end)
{
    struct queued_event *begin = event_at(filter, span->begin);
    if (begin) {
        begin->end = filter->end - 1;
        begin->duration = end->time - begin->time;
        end->is_paired_end = true;
    }
    struct time_range time = {span->time, MIN(end->time, span->time + LONGEST_FOLLOWED)};
    if (span->watched && !begin) {
        want_overdue(filter, span, time);
    } else if (span->watched && is_wanted(span->watched, begin->duration, begin->tid)) {
        kept_ranges_add_request(&filter->kept, time);
        begin->request_end = MAX(begin->request_end, end->time);
    }
    forget_span(filter, span);
}

static void follow_backdated(struct slow_filter *filter, struct queued_event *span, int64_t age)
{
    /* A little earlier, because the times of events are interpolated. */
    int64_t start = span->time - age - MICROSECOND;
    struct time_range time = {start, span->time};
    kept_ranges_add_request(&filter->kept, time);
    if (span->owner->task)
        want_all_threads(filter, time);
    else
        want_thread(filter, span->thread, span->tid, time, false);
    uint64_t number = filter->end - 1;
    for (struct queued_event *event; (event = event_at(filter, number)) && event->time >= start &&
                                     number >= span->owner->marked_back_to;
         number--)
        if (event->owner == span->owner)
            event->request_end = MAX(event->request_end, span->time);
    span->owner->marked_back_to = filter->end;
}

/* ---- Following ---- */

static void follow_to(struct slow_filter *filter, struct queued_event *hop, int64_t request_end)
{
    hop->request_end = MAX(hop->request_end, request_end);
    hop->thread->kept_until = MAX(hop->thread->kept_until, hop->time);
    struct queued_event *parent = event_at(filter, hop->parent);
    if (parent)
        parent->request_end = MAX(parent->request_end, request_end);
}

static void link_id(struct slow_filter *filter, struct queued_event *event)
{
    struct id_chain *chain = map_get(&filter->chains, event->id, 0);
    if (!chain) {
        chain = xcalloc(1, sizeof *chain);
        chain->last = NO_EVENT;
        map_put(&filter->chains, event->id, 0, chain);
    }
    struct queued_event *last = event_at(filter, chain->last);
    if (last)
        last->next_with_id = filter->end - 1;
    else if (chain->request_end >= event->time)
        follow_to(filter, event, chain->request_end);
    chain->last = filter->end - 1;
    chain->open += (event->edge == TBUS_EDGE_BEGIN) - (event->edge == TBUS_EDGE_END);
    if (event->edge == TBUS_EDGE_END && chain->open <= 0)
        free(map_remove(&filter->chains, event->id, 0));
}

static bool has_id(const struct queued_event *event)
{
    return event->family == TBUS_FAMILY_ASYNC || event->family == TBUS_FAMILY_FLOW;
}

void slow_filter_add(struct slow_filter *filter, const struct ring_event *input)
{
    struct slow_filter_thread *thread = input->thread;
    filter->latest = MAX(filter->latest, input->time);
    if (input->family == TBUS_FAMILY_LOSS)
        forget_stack(filter, thread->running);
    if (input->family == TBUS_FAMILY_TASK)
        switch_task(filter, thread, input->id);
    const struct open_span *parent = LIST_FIRST(&thread->running->stack);
    struct queued_event *event = push_event(filter);
    *event = (struct queued_event){
        .time = filter->latest,
        .id = input->id,
        .parent = parent ? parent->begin : NO_EVENT,
        .end = NO_EVENT,
        .next_with_id = NO_EVENT,
        .next_of_owner = NO_EVENT,
        .owner = hold_owner(thread->running),
        .thread = thread,
        .watched = input->watched,
        .cookie = input->cookie,
        .tid = input->tid,
        .family = (uint8_t)input->family,
        .edge = (uint8_t)input->edge,
        .keep = input->always,
    };
    thread->tid = input->tid;
    struct queued_event *previous = event_at(filter, event->owner->last_event);
    if (previous)
        previous->next_of_owner = filter->end - 1;
    event->owner->last_event = filter->end - 1;
    if (has_id(event)) {
        thread->last_hop = event->time;
        link_id(filter, event);
    }

    /* Many flows are never ended, so only the watched ones are paired. */
    bool is_flow = event->family == TBUS_FAMILY_FLOW;
    if (event->edge == TBUS_EDGE_BEGIN && (!is_flow || event->watched)) {
        open_span(filter, input, event);
    } else if (event->edge == TBUS_EDGE_END) {
        struct open_span *span = find_begin(filter, input);
        /* An end that has no begin in the queue may close one that was kept. */
        if (span)
            close_span(filter, span, event);
        event->keep |= !event->is_paired_end && (span || !is_flow);
    } else if (event->family == TBUS_FAMILY_BACKDATED) {
        event->duration = (int64_t)input->id;
        if (event->watched && is_wanted(event->watched, event->duration, event->tid))
            follow_backdated(filter, event, input->age);
    }
}

/* ---- Deciding ---- */

static void make_overdue(struct slow_filter *filter, struct queued_event *begin)
{
    struct open_span *span = begin->open;
    span->overdue = true;
    TAILQ_INSERT_TAIL(&filter->overdue, span, lateness);
    filter->overdue_count++;
    if (!span->watched)
        return;
    begin->request_end = MAX(begin->request_end, begin->time + LONGEST_FOLLOWED);
    want_overdue(filter, span, (struct time_range){begin->time, filter->latest});
}

/* Wants the evidence from an event up to `next`, which may be NULL, but not beyond `until`. */
static void want_step(struct slow_filter *filter, const struct queued_event *event,
                      const struct queued_event *next, int64_t until)
{
    struct time_range time = {event->time, MIN(until, next ? next->time : filter->latest)};
    want_thread(filter, event->thread, event->tid, time, true);
    if (next && next->thread != event->thread)
        want_thread(filter, next->thread, next->tid, time, false);
}

static void pass_on_id(struct slow_filter *filter, const struct queued_event *event,
                       uint64_t number, int64_t request_end)
{
    struct queued_event *next = event_at(filter, event->next_with_id);
    bool followed = request_end >= event->time;
    if (next && followed)
        follow_to(filter, next, request_end);
    if (followed && (next || event->edge != TBUS_EDGE_END))
        want_step(filter, event, next, request_end);
    struct id_chain *chain = next ? NULL : map_get(&filter->chains, event->id, 0);
    if (!chain || chain->last != number)
        return;
    chain->request_end = request_end;
    if (!followed)
        free(map_remove(&filter->chains, event->id, 0));
}

/* A watched span that is not slow is routine, so it must be longer to be of interest. */
static bool is_long_neighbour(const struct slow_filter *filter, const struct queued_event *event)
{
    int64_t from = event->time - (event->family == TBUS_FAMILY_BACKDATED ? event->duration : 0);
    return event->duration > (event->watched ? event->watched->limit / 2 : filter->long_span) &&
           kept_ranges_overlap_request(&filter->kept, from, from + event->duration);
}

/*
 * A watched span that is stored may be explained, so it needs its evidence. Any other gets that of
 * one instant, which is enough to show that the rest was left out.
 */
static void want_bystander(struct slow_filter *filter, const struct queued_event *span)
{
    int64_t duration = span->watched ? span->duration : 0;
    bool backdated = span->family == TBUS_FAMILY_BACKDATED;
    int64_t from = backdated ? span->time - duration : span->time;
    want_thread(filter, span->thread, span->tid, (struct time_range){from, from + duration},
                from == span->time);
}

static bool decide(struct slow_filter *filter, struct queued_event *event, uint64_t number)
{
    struct span_owner *owner = event->owner;
    struct queued_event *end = event_at(filter, event->end);
    bool opens =
        event->edge == TBUS_EDGE_BEGIN && (event->family != TBUS_FAMILY_FLOW || event->watched);
    if (event->open)
        make_overdue(filter, event);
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
    if (owner->followed_until > event->time)
        want_step(filter, event, event_at(filter, event->next_of_owner), owner->followed_until);
    if (has_id(event))
        pass_on_id(filter, event, number, request_end);
    if (event->is_paired_end)
        return event->keep;

    bool keep = event->keep || request_end || event->thread->kept_until >= event->time ||
                (opens && !end) || is_long_neighbour(filter, event);
    if (end)
        end->keep = keep;
    if (keep && !request_end && (opens || event->family == TBUS_FAMILY_BACKDATED))
        want_bystander(filter, event);
    if (!keep && event->watched && (end || event->family == TBUS_FAMILY_BACKDATED))
        filter->listener.omitted(filter->listener.context, event->watched, event->thread->pid,
                                 event->duration);
    return keep;
}

static void forget_oldest_spans(struct slow_filter *filter, int64_t until)
{
    for (struct open_span *span = TAILQ_FIRST(&filter->overdue), *next;
         span && (filter->overdue_count > MOST_OVERDUE || span->time < until - LONGEST_OPEN);
         span = next) {
        next = TAILQ_NEXT(span, lateness);
        forget_span(filter, span);
    }
}

/* Those of followed flows that never ended. */
static void forget_stale_chains(struct slow_filter *filter, int64_t until)
{
    ARRAY(uint64_t) stale = {0};
    map_for_each (entry, &filter->chains) {
        const struct id_chain *chain = entry->value;
        if (chain->last < filter->first && chain->request_end < until)
            *array_push(&stale) = entry->key[0];
    }
    for (size_t i = 0; i < stale.count; i++)
        free(map_remove(&filter->chains, stale.items[i], 0));
    free(stale.items);
    filter->chains_swept_at = filter->latest;
}

void slow_filter_decide(struct slow_filter *filter, int64_t until, size_t most)
{
    for (struct queued_event *event;
         (event = event_at(filter, filter->first)) &&
         (event->time <= until || filter->end - filter->first > most);) {
        uint64_t number = filter->first++;
        bool keep = decide(filter, event, number);
        drop_owner(filter, event->owner);
        filter->listener.decided(filter->listener.context, event->cookie, keep);
    }
}

struct time_filter slow_filter_settle(struct slow_filter *filter, int64_t until, int64_t now)
{
    forget_oldest_spans(filter, until);
    if (filter->latest - filter->chains_swept_at > LONGEST_FOLLOWED)
        forget_stale_chains(filter, until);
    /* A slow request that is still open covers the time up to now. */
    const struct open_span *span;
    TAILQ_FOREACH_REVERSE(span, &filter->overdue, overdue_spans, lateness)
    {
        if (span->time < until - LONGEST_FOLLOWED)
            break;
        if (span->watched)
            want_overdue(filter, span, (struct time_range){span->time, now});
    }

    kept_ranges_forget(&filter->kept, until);
    return (struct time_filter){until, filter->kept.threads.items, filter->kept.threads.count};
}

struct slow_filter_thread *slow_filter_open_thread(uint64_t process, uint32_t pid)
{
    struct slow_filter_thread *thread = xcalloc(1, sizeof *thread);
    thread->own.process = process;
    thread->own.last_event = NO_EVENT;
    thread->running = hold_owner(&thread->own);
    thread->pid = pid;
    return thread;
}

void slow_filter_close_thread(struct slow_filter *filter, struct slow_filter_thread *thread)
{
    switch_task(filter, thread, 0);
    forget_stack(filter, &thread->own);
    free(thread);
}

static void free_values(struct map *map)
{
    map_for_each (entry, map)
        free(entry->value);
    map_free(map);
}

void slow_filter_free(struct slow_filter *filter)
{
    for (uint64_t number = filter->first; number < filter->end; number++)
        free(event_at(filter, number)->open);
    for (struct open_span *span = TAILQ_FIRST(&filter->overdue), *next; span; span = next) {
        next = TAILQ_NEXT(span, lateness);
        free(span);
    }
    map_free(&filter->open);
    free_values(&filter->chains);
    free_values(&filter->tasks);
    kept_ranges_free(&filter->kept);
    free(filter->queue);
    free(filter);
}
