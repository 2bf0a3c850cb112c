/*
 * Pairs async spans and flows by their ids. A trace may have millions, so they have a hash table of
 * their own, in which one cache line tells whether an id is open and whether it was used lately.
 */
#include <string.h>
#include <sys/queue.h>

#include "libanalysis/run.h"

enum {
    BUCKET_BITS = 14,
    NEIGHBOURING_IDS = 64,     /* get buckets in a row, because ids often count up */
    FRESH_IDS_FOR_TRUST = 100, /* begins without a repeat, to believe that ids are never reused */
};

struct keyed_span {
    struct span span;
    LIST_ENTRY(keyed_span) in_bucket;
    TAILQ_ENTRY(keyed_span) by_age;
    uint64_t scope;
    int64_t steady;
    uint64_t losses, filter_changes; /* the counts when it began */
};

struct id_bucket {
    LIST_HEAD(, keyed_span) open;
    uint64_t last_begun; /* the hash of that id and its scope */
};

struct id_habit {
    uint32_t fresh;
    bool reuses;
};

struct keyed_spans {
    struct span_run *run;
    size_t open_count;
    TAILQ_HEAD(, keyed_span) by_age;
    ARRAY(struct keyed_span *) spare;
    ARRAY(struct id_habit) habits;  /* by name */
    ARRAY(uint64_t) process_losses; /* by process */
    uint64_t losses, bus_losses;
    struct span blank; /* copying this is several times faster than clearing a span */
    struct id_bucket buckets[1 << BUCKET_BITS];
};

struct keyed_spans *keyed_spans_new(struct span_run *run)
{
    struct keyed_spans *keyed = xcalloc(1, sizeof *keyed);
    keyed->run = run;
    keyed->blank.off_cpu = -1;
    TAILQ_INIT(&keyed->by_age);
    return keyed;
}

static const struct timeline_process *process_of(const struct span *span)
{
    return (const struct timeline_process *)span->thread->info.process;
}

/* How many losses so far may have held an event of this span. */
static uint64_t losses_near(struct keyed_spans *keyed, const struct span *span)
{
    if (span->type == SPAN_FLOW || keyed->losses == 0)
        return keyed->losses;
    return keyed->bus_losses + *array_at(&keyed->process_losses, process_of(span)->index);
}

void keyed_spans_note_loss(struct keyed_spans *keyed, const struct tbus_event *loss)
{
    keyed->losses++;
    if (loss->thread->process->pid == 0)
        keyed->bus_losses++;
    else
        ++*array_at(&keyed->process_losses, timeline_process(loss)->index);
}

static uint64_t hash_of(uint64_t scope, uint64_t id)
{
    return (id + (scope + 1) * 0xbf58476d1ce4e5b9U) * 0x9e3779b97f4a7c15U;
}

static struct id_bucket *bucket_of(struct keyed_spans *keyed, uint64_t scope, uint64_t id)
{
    uint64_t first = hash_of(scope, id / NEIGHBOURING_IDS) >> (64 - BUCKET_BITS);
    return &keyed->buckets[(first + id) % ARRAY_SIZE(keyed->buckets)];
}

static void note_id(struct keyed_spans *keyed, const struct keyed_span *open,
                    struct id_bucket *bucket)
{
    struct id_habit *habit = array_at(&keyed->habits, open->span.site->name_index);
    uint64_t hash = hash_of(open->scope, open->span.id);
    habit->reuses |= bucket->last_begun == hash;
    habit->fresh += habit->fresh < FRESH_IDS_FOR_TRUST;
    bucket->last_begun = hash;
}

static bool may_reuse_ids(struct keyed_spans *keyed, const struct span *span)
{
    const struct id_habit *habit = array_at(&keyed->habits, span->site->name_index);
    return habit->reuses || habit->fresh < FRESH_IDS_FOR_TRUST;
}

static int64_t duration_until(const struct keyed_span *open, int64_t ts,
                              const struct tbus_event *end)
{
    bool one_clock = end && !open->span.flaws &&
                     (end->thread->process == open->span.thread->info.process ||
                      memcmp(timeline_process(end)->origin, process_of(&open->span)->origin,
                             sizeof(struct origin)) == 0);
    return at_least(0,
                    one_clock ? timeline_event(end)->steady - open->steady : ts - open->span.start);
}

static void close_span(struct keyed_spans *keyed, struct keyed_span *open, int64_t ts,
                       const struct tbus_event *end, unsigned flaws)
{
    struct span *span = &open->span;
    span->flaws |= flaws;
    span->end = at_least(span->start, ts);
    span->self = span->duration = duration_until(open, ts, end);
    span->holds_loss = losses_near(keyed, span) != open->losses;
    if (end && (span->holds_loss || run_filter_flickered(keyed->run, open->filter_changes)))
        span->flaws |= may_reuse_ids(keyed, span) ? SPAN_DOUBTFUL : 0;
    if (!keyed->run->early)
        run_report(keyed->run, span, end);

    keyed->open_count--;
    LIST_REMOVE(open, in_bucket);
    TAILQ_REMOVE(&keyed->by_age, open, by_age);
    thread_copy_release(span->thread);
    *array_push(&keyed->spare) = open;
}

static bool is_of_flow(const struct tbus_event *event)
{
    return tbus_kind_traits(event->kind)->family == TBUS_FAMILY_FLOW;
}

static struct keyed_span *open_span(struct keyed_spans *keyed, struct thread_model *thread,
                                    const struct tbus_event *event, uint64_t scope,
                                    struct id_bucket *bucket, bool begins)
{
    if (keyed->open_count == SPANS_MAX_KEYED)
        close_span(keyed, TAILQ_FIRST(&keyed->by_age), event->ts, NULL, SPAN_NO_END);

    struct keyed_span *open = keyed->spare.count > 0 ? keyed->spare.items[--keyed->spare.count]
                                                     : xcalloc(1, sizeof *open);
    struct span *span = &open->span;
    *span = keyed->blank;
    span->type = is_of_flow(event) ? SPAN_FLOW : SPAN_ASYNC;
    span->site = timeline_site(event);
    span->thread = thread_copy_hold(thread);
    span->id = event->as.id;
    span->task = thread->stack->task;
    span->start = event->ts;
    span->parent = thread->stack->inside;
    span->flaws = begins ? 0 : SPAN_NO_BEGIN;
    open->scope = scope;
    open->steady = timeline_event(event)->steady;
    open->filter_changes = keyed->run->filter_changes;
    open->losses = losses_near(keyed, &open->span);
    keyed->open_count++;
    LIST_INSERT_HEAD(&bucket->open, open, in_bucket);
    TAILQ_INSERT_TAIL(&keyed->by_age, open, by_age);
    if (begins)
        note_id(keyed, open, bucket);
    else
        span->follows_end = bucket->last_begun == hash_of(scope, span->id);
    if (!keyed->run->early)
        run_announce(keyed->run, &open->span, begins ? event : NULL);
    open->span.parent = NULL; /* it may close first */
    return open;
}

/* Within what an id means one span: a name, and for async spans a process. */
static uint64_t scope_of(const struct tbus_event *event)
{
    uint64_t process = is_of_flow(event) ? 0 : timeline_process(event)->index + 1;
    return process << 32 | timeline_site(event)->name_index;
}

void keyed_spans_add(struct keyed_spans *keyed, struct thread_model *thread,
                     const struct tbus_event *event)
{
    const struct span_consumer *consumer = &keyed->run->consumer;
    uint64_t scope = scope_of(event);
    struct id_bucket *bucket = bucket_of(keyed, scope, event->as.id);
    struct keyed_span *open = LIST_FIRST(&bucket->open);
    while (open && (open->span.id != event->as.id || open->scope != scope))
        open = LIST_NEXT(open, in_bucket);
    enum tbus_edge edge = tbus_kind_traits(event->kind)->edge;
    if (edge == TBUS_EDGE_BEGIN) {
        if (open)
            close_span(keyed, open, event->ts, NULL, SPAN_NO_END);
        open_span(keyed, thread, event, scope, bucket, true);
        return;
    }
    if (!open)
        open = open_span(keyed, thread, event, scope, bucket, false);
    if (edge == TBUS_EDGE_END)
        close_span(keyed, open, event->ts, event, 0);
    else if (consumer->stepped && !keyed->run->early)
        consumer->stepped(consumer->context, &open->span, event);
}

void keyed_spans_enter_window(struct keyed_spans *keyed)
{
    for (struct keyed_span *open = TAILQ_FIRST(&keyed->by_age); open;
         open = TAILQ_NEXT(open, by_age)) {
        open->span.start = keyed->run->from;
        open->span.flaws |= SPAN_CUT_BY_WINDOW;
        run_announce(keyed->run, &open->span, NULL);
    }
}

void keyed_spans_finish(struct keyed_spans *keyed)
{
    unsigned flaw = keyed->run->cut_short ? SPAN_CUT_BY_WINDOW : SPAN_NO_END;
    for (struct keyed_span *open = TAILQ_FIRST(&keyed->by_age), *next; open; open = next) {
        next = TAILQ_NEXT(open, by_age);
        close_span(keyed, open, keyed->run->to, NULL, flaw);
    }
    for (size_t i = 0; i < keyed->spare.count; i++)
        free(keyed->spare.items[i]);
    free(keyed->spare.items);
    free(keyed->habits.items);
    free(keyed->process_losses.items);
    free(keyed);
}
