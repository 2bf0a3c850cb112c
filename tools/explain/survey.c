#include "tools/explain/survey.h"

#include "common/glob.h"

/* Backdated spans with these names stop every thread of their process. */
#define GC_NAMES "gc,*.gc,gc.*"

/* How long after an instance a backdated span may be reported, and still be found. */
#define PATIENCE (100 * MILLISECOND)

enum {
    ROUNDING = 2 /* nanoseconds by which two conversions of one tick may differ */
};

struct surveyor {
    struct survey *survey;
    struct inquiry *inquiry;
    struct finding *finding;
    bool passed_instance;
    uint64_t serial;
};

static struct witness *witness_of(const struct surveyor *surveyor, const struct tbus_thread *thread)
{
    ptrdiff_t index = survey_find(surveyor->survey, thread->process->id, thread->number);
    return index < 0 ? NULL : &surveyor->survey->witnesses.items[index];
}

static void drop_short_lates(struct surveyor *surveyor)
{
    struct survey *survey = surveyor->survey;
    int64_t *floor = &surveyor->finding->late_floor;
    while (survey->lates.count > EXPLAIN_MAX_LATE / 4 * 3) {
        size_t kept = 0;
        *floor += *floor / 4 + 1;
        for (size_t i = 0; i < survey->lates.count; i++)
            if (survey->lates.items[i].end - survey->lates.items[i].start >= *floor)
                survey->lates.items[kept++] = survey->lates.items[i];
        survey->lates.count = kept;
    }
}

static void add_late(struct surveyor *surveyor, struct late late)
{
    const struct instance *instance = &surveyor->finding->instance;
    late.start = late.start > instance->start ? late.start : instance->start;
    late.end = late.end < instance->end ? late.end : instance->end;
    late.serial = surveyor->serial++;
    if (late.end <= late.start || late.end - late.start < surveyor->finding->late_floor)
        return;
    *array_push(&surveyor->survey->lates) = late;
    if (surveyor->survey->lates.count == EXPLAIN_MAX_LATE)
        drop_short_lates(surveyor);
}

/* A loss hides the time from a thread's last event before it to the first one after it. */
static void hear_from(struct surveyor *surveyor, struct witness *witness, int64_t ts)
{
    if (witness->in_loss)
        add_late(surveyor, (struct late){witness->last_event, ts, NODE_LOST, NULL, witness->actor});
    witness->in_loss = false;
    witness->last_event = ts;
}

static void on_any(void *context, struct span *span, const struct tbus_event *event)
{
    struct witness *witness = event ? witness_of(context, event->thread) : NULL;
    if (witness)
        hear_from(context, witness, event->ts);
}

/* Whether it is the instance or round it. Of two with the same ends, the inner closes first. */
static bool holds_instance(struct surveyor *surveyor, const struct span *span)
{
    const struct instance *instance = &surveyor->finding->instance;
    surveyor->passed_instance |= instance_is(instance, span) && span->end == instance->end;
    if (span->start > instance->start || span->end < instance->end)
        return false;
    return span->start < instance->start || span->end > instance->end || surveyor->passed_instance;
}

/* What merely overlaps a span on its thread, such as the next request's wait, is no part of it. */
static bool sticks_out(const struct instance *instance, const struct witness *witness,
                       const struct span *span)
{
    return instance_has_thread(instance) && witness->actor == instance->actor &&
           (span->start < instance->start - ROUNDING || span->end > instance->end + ROUNDING);
}

static void on_closed(void *context, struct span *span, const struct tbus_event *end)
{
    struct surveyor *surveyor = context;
    const struct tbus_thread *thread = &span->thread->info;
    const struct actor *sibling = map_get(&surveyor->survey->processes, thread->process->id, 0);
    on_any(context, span, end);
    if (!sibling || span->type == SPAN_ASYNC || span->type == SPAN_FLOW)
        return;

    struct witness *witness = witness_of(surveyor, thread);
    struct late late = {span->start, span->end, NODE_SPAN,
                        inquiry_name(surveyor->inquiry, span->site)};
    bool has_no_begin = span->flaws & SPAN_NO_BEGIN;
    if (holds_instance(surveyor, span)) {
        if (witness && span->type == SPAN_NESTED && !has_no_begin && witness->outer_depth == 0)
            witness->outer_depth = span->depth + 1;
    } else if (span->type == SPAN_BACKDATED && tbus_filter_allows(GC_NAMES, late.name)) {
        late.kind = NODE_GC;
        late.actor = sibling;
        add_late(surveyor, late);
    } else if (witness && (span->type == SPAN_BACKDATED || has_no_begin) &&
               !sticks_out(&surveyor->finding->instance, witness, span)) {
        late.actor = witness->actor;
        add_late(surveyor, late);
    }
}

static void note_loss(struct surveyor *surveyor, struct witness *witness,
                      const struct tbus_event *loss)
{
    struct finding *finding = surveyor->finding;
    const struct tbus_process *process = loss->thread->process;
    bool anyones = loss->thread->number == 0 &&
                   (process->pid == 0 || map_get(&surveyor->survey->processes, process->id, 0));
    if (loss->as.lost.reason == TBUS_LOSS_KERNEL) {
        finding->switches_lost |= (witness || anyones) && loss->ts >= finding->instance.start;
        return;
    }
    if (!witness && !anyones)
        return;
    if (witness)
        witness->in_loss = true;
    if (loss->ts < finding->instance.start ||
        (witness ? witness->last_event : loss->ts) >= finding->instance.end)
        return;
    if (loss->as.lost.count == TBUS_COUNT_UNKNOWN)
        finding->unknown_losses++;
    else
        finding->lost += loss->as.lost.count;
}

static void on_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    struct witness *witness = witness_of(context, event->thread);
    if (event->kind == TBUS_KIND_LOST) {
        note_loss(context, witness, event);
    } else if (event->kind != TBUS_KIND_SWITCH_IN && event->kind != TBUS_KIND_SWITCH_OUT) {
        on_any(context, NULL, event);
    } else if (witness && !witness->switched) {
        /* A thread that has emitted an event was running, whatever switch was missed. */
        bool silent = witness->last_event == INT64_MIN;
        witness->switched = true;
        if (event->kind == TBUS_KIND_SWITCH_IN)
            witness->first_state = silent ? NODE_BLOCKED : NODE_OWN;
    }
}

static void add_witness(struct survey *survey, const struct actor *actor)
{
    if (survey_find(survey, actor->process, actor->number) >= 0)
        return;
    *array_push(&survey->witnesses) =
        (struct witness){actor, .first_state = NODE_RUNNING, .last_event = INT64_MIN};
    map_put(&survey->by_thread, actor->process, actor->number, (void *)survey->witnesses.count);
    map_put(&survey->processes, actor->process, 0, (void *)actor);
}

void survey_read(struct survey *survey, struct inquiry *inquiry, struct finding *finding)
{
    struct surveyor surveyor = {survey, inquiry, finding};
    *survey = (struct survey){0};
    for (size_t i = 0; i < finding->visits.count; i++)
        add_witness(survey, finding->visits.items[i]->actor);
    inquiry_read(inquiry, finding->from, finding->to + PATIENCE,
                 &(struct span_consumer){&surveyor, on_any, on_any, on_closed, on_event});
    for (size_t i = 0; i < survey->witnesses.count; i++)
        hear_from(&surveyor, &survey->witnesses.items[i], finding->instance.end);
}

void survey_free(struct survey *survey)
{
    free(survey->witnesses.items);
    free(survey->lates.items);
    map_free(&survey->by_thread);
    map_free(&survey->processes);
}
