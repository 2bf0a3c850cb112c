/* Replays an instance's threads, and charges each nanosecond of it to exactly one leaf. */
#include "tools/explain/survey.h"

struct frame {
    const char *name;
    const void *owner; /* the span or the late one that it stands for */
    struct node *node;
};

struct thread {
    ARRAY(struct frame) frames;
    const struct node *base; /* under which the first `placed` frames have their nodes */
    size_t placed;
    enum node_kind state;
    const char *displacer;
    bool scheduled;
    uint32_t losses; /* that are going on */
};

/* The collections that are going on in a process. */
struct pause {
    uint32_t count;
    const char *name;
};

struct accountant {
    struct inquiry *inquiry;
    struct finding *finding;
    struct survey survey;
    struct thread *threads; /* like the witnesses */
    struct map pauses;      /* by process */
    const struct late **by_end;
    size_t next_start, next_end, next_leg;
    int64_t now;
};

static struct thread *thread_of(const struct accountant *accountant, uint64_t process,
                                uint32_t number)
{
    ptrdiff_t index = survey_find(&accountant->survey, process, number);
    return index < 0 ? NULL : &accountant->threads[index];
}

/* The node of the thread's innermost span. Direct recursion shares one node. */
static struct node *place_frames(struct tree *tree, struct thread *thread, struct node *base)
{
    if (thread->base != base)
        thread->placed = 0;
    thread->base = base;
    struct node *node = thread->placed > 0 ? thread->frames.items[thread->placed - 1].node : base;
    for (; thread->placed < thread->frames.count; thread->placed++) {
        struct frame *frame = &thread->frames.items[thread->placed];
        struct node *parent = node;
        bool recurs = node != base && node->name == frame->name;
        node = recurs ? node : tree_child(tree, node, NODE_SPAN, frame->name, NULL);
        node->count += frame->node != node && (recurs || node != parent);
        frame->node = node;
    }
    return node;
}

static struct node *place_visit(struct accountant *accountant, const struct visit *visit)
{
    struct tree *tree = &accountant->finding->tree;
    struct node *node = visit->caller ? place_visit(accountant, visit->caller) : tree->root;
    if (visit->kind == NODE_LOST)
        return node;
    if (visit->kind != NODE_SPAN)
        node = tree_child(tree, node, visit->kind, NULL, visit->actor);
    node->count = visit->ahead > node->count ? visit->ahead : node->count;
    return place_frames(tree, thread_of(accountant, visit->actor->process, visit->actor->number),
                        node);
}

static void charge(struct accountant *accountant, const struct visit *visit, int64_t time)
{
    const struct actor *actor = visit->actor;
    const struct thread *thread = thread_of(accountant, actor->process, actor->number);
    const struct pause *pause = map_get(&accountant->pauses, actor->process, 0);
    enum node_kind kind = thread->scheduled ? thread->state : NODE_OWN;
    const char *name = kind == NODE_PREEMPTED ? thread->displacer : NULL;
    if (visit->kind == NODE_LOST || thread->losses > 0) {
        kind = NODE_LOST;
        name = NULL;
    }
    if (pause && pause->count > 0) {
        kind = NODE_GC;
        name = pause->name;
    }
    accountant->finding->unscheduled |= kind == NODE_OWN;
    tree_child(&accountant->finding->tree, place_visit(accountant, visit), kind, name, NULL)
        ->time += time;
}

/* Charges the time until `moment`, in which no thread changes. */
static void pass_time(struct accountant *accountant, int64_t moment)
{
    const struct finding *finding = accountant->finding;
    while (accountant->now < moment && accountant->next_leg < finding->legs.count) {
        const struct leg *leg = &finding->legs.items[accountant->next_leg];
        int64_t until = leg->end < moment ? leg->end : moment;
        charge(accountant, leg->visit, until - accountant->now);
        accountant->now = until;
        accountant->next_leg += until == leg->end;
    }
}

static void push_frame(struct accountant *accountant, struct thread *thread, const char *name,
                       const void *owner)
{
    const struct finding *finding = accountant->finding;
    *array_push(&thread->frames) = (struct frame){name, owner};
    if (accountant->now == finding->instance.start || accountant->now == finding->instance.end)
        return;
    /* A span that is over before the clock ticks still counts as a call. */
    const struct visit *visit = finding->legs.items[accountant->next_leg].visit;
    if (thread == thread_of(accountant, visit->actor->process, visit->actor->number))
        place_visit(accountant, visit);
}

static void remove_frame(struct thread *thread, const void *owner)
{
    struct frame *frames = thread->frames.items;
    size_t place = thread->frames.count;
    while (place > 0 && frames[place - 1].owner != owner)
        place--;
    if (place-- == 0)
        return;
    memmove(frames + place, frames + place + 1, (--thread->frames.count - place) * sizeof *frames);
    thread->placed = thread->placed < place ? thread->placed : place;
}

static void apply_late(struct accountant *accountant, const struct late *late, bool starts)
{
    struct thread *thread = thread_of(accountant, late->actor->process, late->actor->number);
    if (late->kind == NODE_LOST) {
        thread->losses += starts ? 1 : -1;
    } else if (late->kind == NODE_GC) {
        struct pause *pause = map_get(&accountant->pauses, late->actor->process, 0);
        if (!pause)
            map_put(&accountant->pauses, late->actor->process, 0,
                    pause = xcalloc(1, sizeof *pause));
        pause->name = pause->count == 0 ? late->name : pause->name;
        pause->count += starts ? 1 : -1;
    } else if (!starts) {
        remove_frame(thread, late);
    } else if (thread->frames.count < 10 * EXPLAIN_MAX_DEPTH) { /* overlaps are costly to undo */
        push_frame(accountant, thread, late->name, late);
    }
}

/* Moves to `moment`, with the late spans in their true places. */
static void advance(struct accountant *accountant, int64_t moment)
{
    const struct late *lates = accountant->survey.lates.items;
    size_t count = accountant->survey.lates.count;
    while (accountant->next_end < count) {
        const struct late *ending = accountant->by_end[accountant->next_end];
        bool starts =
            accountant->next_start < count && lates[accountant->next_start].start < ending->end;
        const struct late *late = starts ? &lates[accountant->next_start] : ending;
        int64_t edge = starts ? late->start : late->end;
        if (edge > moment)
            break;
        pass_time(accountant, edge);
        apply_late(accountant, late, starts);
        ++*(starts ? &accountant->next_start : &accountant->next_end);
    }
    pass_time(accountant, moment);
}

static struct thread *thread_in(const struct accountant *accountant,
                                const struct tbus_thread *thread)
{
    return thread_of(accountant, thread->process->id, thread->number);
}

static void on_opened(void *context, struct span *span, const struct tbus_event *begin)
{
    struct accountant *accountant = context;
    struct thread *thread = thread_in(accountant, &span->thread->info);
    if (!thread || span->type != SPAN_NESTED || (!begin && !(span->flaws & SPAN_CUT_BY_WINDOW)) ||
        span->depth < accountant->survey.witnesses.items[thread - accountant->threads].outer_depth)
        return;
    advance(accountant, span->start);
    push_frame(accountant, thread, inquiry_name(accountant->inquiry, span->site), span);
    span->user = thread;
}

static void on_closed(void *context, struct span *span, const struct tbus_event *end)
{
    if (!span->user)
        return;
    advance(context, span->end);
    remove_frame(span->user, span);
}

static const char *displacer_of(struct inquiry *inquiry, const struct tbus_event *event)
{
    for (uint32_t i = 0; i < event->site->field_count; i++) {
        struct tbus_field_value value = tbus_event_field(event, i);
        if (value.type == TBUS_TYPE_STR && value.size > 0 && strcmp(value.name, "by") == 0)
            return inquiry_intern(inquiry, value.data, value.size);
    }
    return NULL;
}

static void on_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    struct accountant *accountant = context;
    if (event->kind != TBUS_KIND_SWITCH_IN && event->kind != TBUS_KIND_SWITCH_OUT)
        return;
    struct thread *thread = thread_in(accountant, event->thread);
    if (!thread)
        return;
    advance(accountant, event->ts);
    thread->state = event->kind == TBUS_KIND_SWITCH_IN ? NODE_RUNNING
                    : event->as.preempted              ? NODE_PREEMPTED
                                                       : NODE_BLOCKED;
    thread->displacer = displacer_of(accountant->inquiry, event);
}

/* Outer before inner; of two with the same ends, the outer is reported later. */
static int by_start(const void *left, const void *right)
{
    const struct late *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    if (a->end != b->end)
        return a->end > b->end ? -1 : 1;
    return (a->serial < b->serial) - (a->serial > b->serial);
}

static int by_end(const void *left, const void *right)
{
    const struct late *a = *(const struct late *const *)left,
                      *b = *(const struct late *const *)right;
    return a->end != b->end ? (a->end < b->end ? -1 : 1) : (a < b) - (a > b);
}

static void prepare(struct accountant *accountant)
{
    struct survey *survey = &accountant->survey;
    accountant->threads = xcalloc(survey->witnesses.count, sizeof *accountant->threads);
    for (size_t i = 0; i < survey->witnesses.count; i++) {
        const struct witness *witness = &survey->witnesses.items[i];
        accountant->threads[i].state = witness->first_state;
        accountant->threads[i].scheduled =
            !accountant->finding->switches_lost &&
            map_get(&accountant->inquiry->scheduled, witness->actor->process, 0);
    }
    size_t count = survey->lates.count;
    if (count > 0)
        qsort(survey->lates.items, count, sizeof(struct late), by_start);
    accountant->by_end = xcalloc(count, sizeof(const struct late *));
    for (size_t i = 0; i < count; i++)
        accountant->by_end[i] = &survey->lates.items[i];
    qsort(accountant->by_end, count, sizeof(const struct late *), by_end);
}

void explain_account(struct inquiry *inquiry, struct finding *finding)
{
    struct accountant accountant = {inquiry, finding, .now = finding->instance.start};
    tree_start(&finding->tree, finding->instance.name);
    survey_read(&accountant.survey, inquiry, finding);
    prepare(&accountant);
    inquiry_read(inquiry, finding->from, finding->to,
                 &(struct span_consumer){&accountant, on_opened, NULL, on_closed, on_event});
    advance(&accountant, finding->instance.end);
    tree_sum(&finding->tree);

    for (size_t i = 0; i < accountant.survey.witnesses.count; i++)
        free(accountant.threads[i].frames.items);
    map_for_each (entry, &accountant.pauses)
        free(entry->value);
    map_free(&accountant.pauses);
    free(accountant.threads);
    free(accountant.by_end);
    survey_free(&accountant.survey);
}
