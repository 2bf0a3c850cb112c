/* Pairs async spans and flows by their ids. */
#include <string.h>
#include <sys/queue.h>

#include "libanalysis/pairing.h"

enum {
    RECENT_ID_BITS = 14,
    FRESH_IDS_FOR_TRUST = 100, /* begins without a repeat, to believe that ids are never reused */
};

/* A thread may end before what it began. Its spans share one copy of it. */
struct thread_copy {
    struct timeline_thread thread;
    char name[TBUS_THREAD_NAME_SIZE];
    size_t users;
};

struct keyed_span {
    struct span span;
    TAILQ_ENTRY(keyed_span) by_age;
    struct thread_copy *thread;
    uint64_t scope;
    int64_t steady;
    uint64_t losses, filter_changes; /* the counts when it began */
};

struct id_habit {
    uint32_t fresh;
    bool reuses;
};

struct keyed_spans {
    struct pairing *pairing;
    struct map open; /* by scope and id */
    TAILQ_HEAD(, keyed_span) by_age;
    ARRAY(struct thread_copy *) threads; /* by slot */
    ARRAY(struct id_habit) habits;       /* by name */
    ARRAY(uint64_t) process_losses;      /* by process */
    uint64_t losses, bus_losses;
    uint64_t recent_ids[1 << RECENT_ID_BITS]; /* hashed with their scope */
};

struct keyed_spans *keyed_spans_new(struct pairing *pairing)
{
    struct keyed_spans *keyed = xcalloc(1, sizeof *keyed);
    keyed->pairing = pairing;
    TAILQ_INIT(&keyed->by_age);
    return keyed;
}

static void release_thread(struct thread_copy *copy)
{
    if (copy && --copy->users == 0)
        free(copy);
}

static struct thread_copy *hold_thread(struct keyed_spans *keyed,
                                       const struct timeline_thread *thread)
{
    struct thread_copy **latest = array_at(&keyed->threads, thread->slot);
    struct thread_copy *copy = *latest;
    if (!copy || copy->thread.info.process != thread->info.process ||
        copy->thread.info.number != thread->info.number ||
        strcmp(copy->name, thread->info.name) != 0) {
        release_thread(copy);
        copy = *latest = xcalloc(1, sizeof *copy);
        copy->thread = *thread;
        copy->thread.info.name = strncpy(copy->name, thread->info.name, sizeof copy->name - 1);
        copy->users = 1;
    }
    copy->users++;
    return copy;
}

static const struct timeline_process *process_of(const struct span *span)
{
    return (const struct timeline_process *)span->thread->info.process;
}

/* How many losses so far may have held an event of this span. */
static uint64_t losses_near(struct keyed_spans *keyed, const struct span *span)
{
    if (span->type == SPAN_FLOW)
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

static void note_id(struct keyed_spans *keyed, const struct keyed_span *open)
{
    struct id_habit *habit = array_at(&keyed->habits, open->span.site->name_index);
    if (habit->reuses)
        return;
    uint64_t hash = (open->span.id + (open->scope + 1) * 0xbf58476d1ce4e5b9U) * 0x9e3779b97f4a7c15U;
    uint64_t *recent = &keyed->recent_ids[hash >> (64 - RECENT_ID_BITS)];
    habit->reuses = *recent == hash;
    habit->fresh += habit->fresh < FRESH_IDS_FOR_TRUST;
    *recent = hash;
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
    if (end && (span->holds_loss || pairing_filter_flickered(keyed->pairing, open->filter_changes)))
        span->flaws |= may_reuse_ids(keyed, span) ? SPAN_DOUBTFUL : 0;
    if (!keyed->pairing->early)
        pairing_report(keyed->pairing, span, end);

    map_remove(&keyed->open, open->scope, span->id);
    TAILQ_REMOVE(&keyed->by_age, open, by_age);
    release_thread(open->thread);
    free(open);
}

/* Unless a loss or a filter took it, an async span's missing begin lies before all that was read.
 */
static bool began_out_of_reach(const struct pairing *pairing, const struct keyed_span *open)
{
    return open->span.type == SPAN_ASYNC && pairing->from > INT64_MIN && !pairing->early &&
           open->losses == 0 && open->filter_changes == 0;
}

static struct keyed_span *open_span(struct keyed_spans *keyed, const struct tbus_event *event,
                                    uint64_t scope, bool begins)
{
    if (keyed->open.count == SPANS_MAX_KEYED)
        close_span(keyed, TAILQ_FIRST(&keyed->by_age), event->ts, NULL, SPAN_NO_END);

    struct thread_copy *thread = hold_thread(keyed, timeline_thread(event));
    struct keyed_span *open = xrealloc(NULL, 1, sizeof *open);
    *open = (struct keyed_span){
        .span = {.type = event->kind >= TBUS_KIND_FLOW_BEGIN ? SPAN_FLOW : SPAN_ASYNC,
                 .site = timeline_site(event),
                 .thread = &thread->thread,
                 .id = event->as.id,
                 .start = event->ts,
                 .off_cpu = -1,
                 .flaws = begins ? 0 : SPAN_NO_BEGIN},
        .thread = thread,
        .scope = scope,
        .steady = timeline_event(event)->steady,
        .filter_changes = keyed->pairing->filter_changes,
    };
    open->losses = losses_near(keyed, &open->span);
    if (!begins && began_out_of_reach(keyed->pairing, open))
        open->span.start = keyed->pairing->from;
    map_put(&keyed->open, scope, event->as.id, open);
    TAILQ_INSERT_TAIL(&keyed->by_age, open, by_age);
    if (begins)
        note_id(keyed, open);
    if (!keyed->pairing->early)
        pairing_announce(keyed->pairing, &open->span, begins ? event : NULL);
    return open;
}

/* Within what an id means one span: a name, and for async spans a process. */
static uint64_t scope_of(const struct tbus_event *event)
{
    uint64_t process = event->kind >= TBUS_KIND_FLOW_BEGIN ? 0 : timeline_process(event)->index + 1;
    return process << 32 | timeline_site(event)->name_index;
}

void keyed_spans_add(struct keyed_spans *keyed, const struct tbus_event *event)
{
    const struct span_consumer *consumer = &keyed->pairing->consumer;
    uint64_t scope = scope_of(event);
    struct keyed_span *open = map_get(&keyed->open, scope, event->as.id);
    if (event->kind == TBUS_KIND_ASYNC_BEGIN || event->kind == TBUS_KIND_FLOW_BEGIN) {
        if (open)
            close_span(keyed, open, event->ts, NULL, SPAN_NO_END);
        open_span(keyed, event, scope, true);
        return;
    }
    if (!open)
        open = open_span(keyed, event, scope, false);
    if (event->kind != TBUS_KIND_FLOW_STEP)
        close_span(keyed, open, event->ts, event, 0);
    else if (consumer->stepped && !keyed->pairing->early)
        consumer->stepped(consumer->context, &open->span, event);
}

void keyed_spans_enter_window(struct keyed_spans *keyed)
{
    for (struct keyed_span *open = TAILQ_FIRST(&keyed->by_age); open;
         open = TAILQ_NEXT(open, by_age)) {
        open->span.start = keyed->pairing->from;
        open->span.flaws |= SPAN_CUT_BY_WINDOW;
        pairing_announce(keyed->pairing, &open->span, NULL);
    }
}

void keyed_spans_finish(struct keyed_spans *keyed)
{
    unsigned flaw = keyed->pairing->cut_short ? SPAN_CUT_BY_WINDOW : SPAN_NO_END;
    for (struct keyed_span *open = TAILQ_FIRST(&keyed->by_age), *next; open; open = next) {
        next = TAILQ_NEXT(open, by_age);
        close_span(keyed, open, keyed->pairing->to, NULL, flaw);
    }
    for (size_t slot = 0; slot < keyed->threads.count; slot++)
        release_thread(keyed->threads.items[slot]);
    free(keyed->threads.items);
    free(keyed->habits.items);
    free(keyed->process_losses.items);
    map_free(&keyed->open);
    free(keyed);
}
