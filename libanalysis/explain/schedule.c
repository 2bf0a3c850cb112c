/*
 * The second pass: records the trace round the chosen instances, and breaks each one down once all
 * that bears on it has been read.
 *
 * Losses, stalls, pauses and back-dated spans are reported late, and a callee may outlast its
 * caller, so an instance is left for a while. When the history has grown, those that are due are
 * broken down, and all that no other one overlaps is freed. If it is still too large, the rest wait
 * less and less, and after that the shortest spans and states are given up.
 */
#include "common/compare.h"
#include "libanalysis/explain/recorder.h"
#include "libanalysis/explain/walk.h"

enum {
    FIRST_ROOM = 100000,    /* records */
    AFTERMATH_FACTOR = 200, /* of an instance's duration, where they are many */
};

#define READ_BEFORE INT64_C(10000000000) /* for threads that were already waiting */
#define LEAST_MARGIN INT64_C(10000000)

struct target {
    const struct instance *instance;
    struct target *twin; /* another with the same times */
    const struct thread_ref *thread;
    struct span_record *span;
    struct track *track;
    struct hop *end;
    bool found, done;
};

struct schedule {
    const struct breakdown_request *request;
    struct recorder recorder;
    struct target *targets; /* by start */
    size_t first_pending;
    struct map by_times;
    struct window_list pending; /* the times of those that have begun */
    struct habits habits;
    struct walk walk;
};

static void on_closed(void *context, const struct span *span, struct span_record *record,
                      struct hop *end)
{
    struct schedule *schedule = context;
    struct target *target =
        map_get(&schedule->by_times, (uint64_t)span->start, (uint64_t)span->end);
    for (; target; target = target->twin) {
        const struct instance *instance = target->instance;
        if (target->found || instance->type != span->type || instance->id != span->id ||
            instance->process != span->thread->info.process->id ||
            strcmp(instance->population->name, span->site->info.name) != 0)
            continue;
        target->found = true;
        target->thread = intern_thread(schedule->recorder.pool, &span->thread->info);
        target->span = record;
        target->end = end;
        schedule->recorder.new_roots++;
        if (record) {
            record->is_root = true;
            target->track = recorder_track_of(&schedule->recorder, span);
        }
    }
}

static bool visits_process(const struct part *part, uint64_t process)
{
    if (part->key.thread && part->key.thread->process == process)
        return true;
    for (const struct part *child = part->first_child; child; child = child->next)
        if (visits_process(child, process))
            return true;
    return false;
}

/*
 * A lost hop hides a whole visit, so an instance that has flows may be hit by any process's loss.
 */
static void count_losses(struct schedule *schedule, const struct target *target,
                         struct breakdown *breakdown)
{
    const struct instance *instance = target->instance;
    const struct hop *hop =
        target->track ? intervals_first_from(&target->track->hops, instance->start) : NULL;
    bool has_flows = target->end || (hop && hop->time.start <= instance->end);
    interval_array *losses = &schedule->walk.scratch;
    intervals_gather(&schedule->recorder.history.losses, instance->start, instance->end, losses);
    for (size_t i = 0; i < losses->count; i++) {
        const struct loss_record *loss = (const struct loss_record *)losses->items[i];
        if (!has_flows && loss->process && loss->process != instance->process &&
            !visits_process(breakdown->root, loss->process))
            continue;
        if (loss->of_evidence)
            breakdown->evidence_lost = true;
        else if (loss->count == TBUS_COUNT_UNKNOWN ||
                 __builtin_add_overflow(breakdown->lost, loss->count, &breakdown->lost))
            breakdown->unknown_losses++;
    }
    losses->count = 0;
}

static bool is_typical(const struct schedule *schedule, const struct target *target)
{
    return target->instance >= schedule->request->instances + schedule->request->first_typical;
}

static void break_down(struct schedule *schedule, struct target *target)
{
    const struct history *history = &schedule->recorder.history;
    const struct breakdown_request *request = schedule->request;
    struct breakdown *breakdown = breakdown_new(target->instance);
    struct walk *walk = &schedule->walk;
    walk->breakdown = breakdown;
    walk->serial++;
    walk->learns = is_typical(schedule, target);
    walk->root_span = target->span;
    walk->root_end = target->end;
    walk_instance(walk, target->track);
    breakdown_finish(breakdown);

    struct tbus_process unknown = {.id = target->instance->process, .name = "?", .host = ""};
    breakdown->thread = target->found ? target->thread
                                      : intern_thread(schedule->recorder.pool,
                                                      &(struct tbus_thread){&unknown, .name = ""});
    breakdown->root->count = 1;
    breakdown->root->longest = target->instance->duration;
    if (target->end)
        breakdown->root->fields = shared_fields_hold(target->end->fields);
    else if (target->span)
        breakdown->root->fields = shared_fields_hold(target->span->fields);
    breakdown->floor = history->floor;
    breakdown->hops_dropped = history->hops_dropped;
    breakdown->has_tier = history->has_tier;
    breakdown->tier = history->tier;
    count_losses(schedule, target, breakdown);
    if (walk->learns)
        habits_learn_path(walk->habits, breakdown, target->end);
    target->done = true;
    request->done(request->context, (size_t)(target->instance - request->instances), breakdown);
}

static bool is_too_large(const struct history *history)
{
    return history->records > HISTORY_MAX_RECORDS - HISTORY_MAX_RECORDS / 4 ||
           history->backdated > HISTORY_MAX_BACKDATED - HISTORY_MAX_BACKDATED / 4;
}

/* Millions of brief instances cannot all be held for a second, and a brief one seldom times out. */
static int64_t aftermath_of(const struct breakdown_request *request,
                            const struct instance *instance)
{
    if (!request->is_stretch)
        return BREAKDOWN_AFTERMATH;
    int64_t in_proportion =
        time_min(instance->duration, BREAKDOWN_AFTERMATH / AFTERMATH_FACTOR) * AFTERMATH_FACTOR;
    return time_max(request->has_no_calls ? 0 : in_proportion, LEAST_MARGIN);
}

/* Breaks down the instances that are due, or have waited that long. Frees what only they needed. */
static void settle(struct schedule *schedule, int64_t now, int64_t longest_wait)
{
    const struct breakdown_request *request = schedule->request;
    struct history *history = &schedule->recorder.history;
    schedule->pending.all.count = schedule->pending.at = 0;
    for (int round = 0; round < 2; round++) {
        for (size_t i = schedule->first_pending; i < request->count; i++) {
            struct target *target = &schedule->targets[i];
            const struct instance *instance = target->instance;
            if (instance->start > now)
                break;
            if (target->done || (round == 0 && !is_typical(schedule, target)))
                continue;
            int64_t wait = time_max(request->lateness, aftermath_of(request, instance));
            if (instance->reported < now - time_min(wait, longest_wait))
                break_down(schedule, target);
            else if (round > 0)
                *array_push(&schedule->pending.all) =
                    (struct time_window){instance->start, instance->end};
        }
    }
    while (schedule->first_pending < request->count &&
           schedule->targets[schedule->first_pending].done)
        schedule->first_pending++;
    if (now == STILL_OPEN)
        return;
    windows_join(&schedule->pending);
    history_forget(history, now, &schedule->pending);
    if (schedule->pending.all.count == 0) {
        history->floor = 0;
        history->hops_dropped = false;
    }
}

static void on_full(void *context, int64_t now)
{
    struct schedule *schedule = context;
    struct history *history = &schedule->recorder.history;
    recorder_catch_up(&schedule->recorder, now);
    int64_t lateness = time_max(schedule->request->lateness, BREAKDOWN_AFTERMATH), wait = lateness;
    settle(schedule, now, wait);
    while (wait > 0 && (is_too_large(history) || history->hops > HISTORY_MAX_HOPS / 2)) {
        wait = wait > LEAST_MARGIN ? wait / 4 : 0;
        settle(schedule, now, wait);
    }
    while (is_too_large(history) && history->floor < lateness) {
        history->floor = time_max(2 * history->floor, 2);
        settle(schedule, now, 0);
    }
    size_t room = history->records < HISTORY_MAX_RECORDS / 2
                      ? 2 * history->records
                      : history->records + HISTORY_MAX_RECORDS / 4;
    schedule->recorder.room = room > FIRST_ROOM ? room : FIRST_ROOM;
}

static int earlier_target_first(const void *a, const void *b)
{
    int64_t left = ((const struct target *)a)->instance->start;
    int64_t right = ((const struct target *)b)->instance->start;
    return COMPARE(left, right);
}

/* Returns the windows, and sets `last` to the end of what must be read. */
static struct time_window *plan(struct schedule *schedule, size_t *window_count, int64_t *last)
{
    const struct breakdown_request *request = schedule->request;
    schedule->targets = xcalloc(request->count, sizeof *schedule->targets);
    for (size_t i = 0; i < request->count; i++)
        schedule->targets[i].instance = &request->instances[i];
    qsort(schedule->targets, request->count, sizeof *schedule->targets, earlier_target_first);

    struct time_window *windows = xcalloc(request->count, sizeof *windows);
    size_t count = 0;
    for (size_t i = 0; i < request->count; i++) {
        struct target *target = &schedule->targets[i];
        int64_t start = target->instance->start, end = target->instance->end;
        target->twin = map_get(&schedule->by_times, (uint64_t)start, (uint64_t)end);
        map_put(&schedule->by_times, (uint64_t)start, (uint64_t)end, target);
        if (count == 0 || start > windows[count - 1].to)
            windows[count++] = (struct time_window){start, end};
        windows[count - 1].to = time_max(windows[count - 1].to, end);
        *last =
            time_max(*last, target->instance->reported + aftermath_of(request, target->instance));
    }
    *window_count = count;
    return windows;
}

int breakdowns_make(struct intern_pool *pool, const struct input_config *config,
                    const struct breakdown_request *request)
{
    struct input_config whole = *config;
    whole.filter = (struct input_filter){0};
    whole.evidence = whole.pairs = true;
    whole.symbols_only = true;
    whole.progress = NULL;
    struct input *input;
    int error = input_new(&input, &whole);
    if (error)
        return error;
    *array_push(&pool->inputs) = input;

    struct schedule schedule = {
        .request = request,
        .recorder = {.pool = pool,
                     .input = input,
                     .closed = on_closed,
                     .full = on_full,
                     .context = &schedule,
                     .room = FIRST_ROOM},
        .walk = {.pool = pool,
                 .history = &schedule.recorder.history,
                 .habits = &schedule.habits,
                 .with_slices = request->with_slices},
    };
    int64_t last = INT64_MIN;
    struct time_window *windows = plan(&schedule, &schedule.recorder.window_count, &last);
    schedule.recorder.windows = windows;
    input_set_window(input, windows[0].from - (request->is_stretch ? LEAST_MARGIN : READ_BEFORE),
                     last);
    timeline_forgo_old_keyed_spans(input_reader(input)); /* their hops would lie in no window */
    if (request->is_stretch)
        timeline_look_back_briefly(input_reader(input), windows[0].from - READ_BEFORE);
    recorder_run(&schedule.recorder);
    settle(&schedule, STILL_OPEN, 0);

    recorder_free(&schedule.recorder);
    map_free(&schedule.by_times);
    habits_free(&schedule.habits);
    free(schedule.walk.scratch.items);
    free(schedule.pending.all.items);
    free(schedule.targets);
    free(windows);
    return 0;
}
