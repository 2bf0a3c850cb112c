/*
 * Pairs nested spans. Each thread and each task has a stack of open spans. A begin is pushed on the
 * stack that its thread is using. An ordinary end closes the innermost span of its name there, and
 * cuts those above it, which were jumped over. A named end carries its begin's ticks, and closes
 * that span wherever it is.
 *
 * The spans above that one are then "crossed". Either they were jumped over and will never end, or
 * they belong to other coroutines and will. So they stay on the stack, where an end can find them,
 * but nothing nests in them any more. If no end comes, they last until they were crossed.
 *
 * Sound input only ever looks at the top of a stack. Two indexes serve the rest, and are filled
 * only once they are needed: one by name, and one by the begin's ticks.
 */
#include "libanalysis/run.h"

enum {
    COVER_REACH = 64,  /* open spans that other time is set against, from the innermost */
    SEARCH_REACH = 16, /* open spans that are searched for a name before the index is used */
};

struct stacked_span {
    struct span span; /* first, so that its address converts */
    struct stacked_span *below, *above;
    struct stacked_span *outer;    /* the nearest below that has not been crossed */
    struct stacked_span *namesake; /* the nearest below that has its name */
    struct span_stack *stack;
    uint64_t names; /* a bit for its name and for each below it, to rule out most searches */
    int64_t steady;
    int64_t within;  /* the time of the spans inside it, so far */
    int64_t off_cpu; /* this and the next two: the running totals when it began */
    uint64_t losses;
    uint64_t filter_changes;
    uint64_t unseen_below; /* spans between it and `outer`, whose begins were lost */
    uint64_t stamp;
    struct stacked_span *same_stamp;
    uint32_t scope_name; /* that a scope's end has, even if a function named the begin */
    bool selected;
    bool crossed;      /* at span.end */
    bool unannounced;  /* it was crossed before the window */
    bool indexed;      /* by name, and so are all below it */
    bool holds_thread; /* span.thread is a copy */
};

struct span_stack *stack_new(struct process_model *process, uint64_t task, int64_t edge)
{
    struct span_stack *stack = xcalloc(1, sizeof *stack);
    stack->process = process;
    stack->task = task;
    stack->last_event = stack->last_edge = stack->moved_at = edge;
    stack->switches_unknown_until = INT64_MIN;
    return stack;
}

void stack_free(struct span_stack *stack)
{
    coverage_free(&stack->in_spans);
    free(stack);
}

static inline uint64_t name_bit(uint32_t name)
{
    return UINT64_C(1) << name % 64;
}

static inline uint32_t name_of(const struct stacked_span *open)
{
    return open->span.site->name_index;
}

static void index_names(struct span_run *run, struct span_stack *stack)
{
    struct stacked_span *open = stack->top;
    while (open->below && !open->below->indexed)
        open = open->below;
    for (; open; open = open->above) {
        open->indexed = true;
        map_put(&run->by_name, (uintptr_t)stack, name_of(open), open);
    }
}

/* The innermost open span of that name, or NULL. */
static inline struct stacked_span *find_name(struct span_run *run, struct span_stack *stack,
                                             uint32_t name)
{
    struct stacked_span *open = stack->top;
    for (int reach = 0; reach < SEARCH_REACH; reach++, open = open->below) {
        if (!open || !(open->names & name_bit(name)))
            return NULL;
        if (name_of(open) == name)
            return open;
    }
    index_names(run, stack);
    return map_get(&run->by_name, (uintptr_t)stack, name);
}

static void unindex_name(struct span_run *run, struct stacked_span *open)
{
    uintptr_t stack = (uintptr_t)open->stack;
    if (map_get(&run->by_name, stack, name_of(open)) != open)
        return;
    if (open->namesake)
        map_put(&run->by_name, stack, name_of(open), open->namesake);
    else
        map_remove(&run->by_name, stack, name_of(open));
}

static void index_stamp(struct span_run *run, struct stacked_span *open)
{
    uintptr_t process = (uintptr_t)open->stack->process;
    open->same_stamp = map_get(&run->by_stamp, process, open->stamp);
    map_put(&run->by_stamp, process, open->stamp, open);
}

static void unindex_stamp(struct span_run *run, struct stacked_span *open)
{
    uintptr_t process = (uintptr_t)open->stack->process;
    struct stacked_span *first = map_remove(&run->by_stamp, process, open->stamp), **link = &first;
    while (*link != open)
        link = &(*link)->same_stamp;
    *link = open->same_stamp;
    if (first)
        map_put(&run->by_stamp, process, open->stamp, first);
}

static void index_stack_stamps(struct span_run *run, struct span_stack *stack,
                               const struct process_model *process)
{
    for (struct stacked_span *open = stack->top; open && stack->process == process;
         open = open->below)
        index_stamp(run, open);
}

static void index_process_stamps(struct span_run *run, struct process_model *process)
{
    process->stamps_indexed = true;
    for (size_t slot = 0; slot < run->threads.count; slot++) {
        const struct thread_model *thread = run->threads.items[slot];
        if (thread)
            index_stack_stamps(run, thread->own, process);
        if (thread && thread->stack != thread->own)
            index_stack_stamps(run, thread->stack, process);
    }
    for (struct span_stack *stack = TAILQ_FIRST(&run->detached); stack;
         stack = TAILQ_NEXT(stack, detached))
        index_stack_stamps(run, stack, process);
}

static inline uint64_t losses_of(const struct span_stack *stack)
{
    return stack->losses + (stack->task ? stack->process->task_losses : 0);
}

static inline int64_t off_cpu_of(const struct span_stack *stack)
{
    return stack->off_cpu + (stack->thread ? stack->thread->status.off_cpu : 0);
}

static int64_t suspended_until(const struct span_stack *stack, int64_t ts)
{
    return stack->suspended + (stack->thread ? 0 : at_least(0, ts - stack->moved_at));
}

static inline bool knows_switches(const struct span_stack *stack, const struct span *span)
{
    if (!stack->task)
        return stack->thread && status_knows_switches(stack->thread, span->start);
    return stack->process->has_exact_switches && !span->holds_loss &&
           stack->switches_unknown_until < span->start &&
           (!stack->thread ||
            status_knows_switches(stack->thread, at_least(stack->moved_at, span->start)));
}

/* Until a span closes, its `suspended` is the running total when it began. */
static inline void measure(struct stacked_span *open, int64_t ts, const struct tbus_event *end)
{
    const struct span_stack *stack = open->stack;
    struct span *span = &open->span;
    span->end = at_least(span->start, ts);
    span->duration = span->flaws ? span->end - span->start
                                 : at_least(0, timeline_event(end)->steady - open->steady);
    span->self = at_least(0, span->duration - open->within);
    span->holds_loss = losses_of(stack) != open->losses;
    if (stack->task)
        span->suspended = at_most(span->duration, suspended_until(stack, ts) - span->suspended);
    int64_t off_cpu = off_cpu_of(stack) - open->off_cpu + span->suspended;
    span->off_cpu =
        knows_switches(stack, span) ? at_least(0, at_most(span->duration, off_cpu)) : -1;
}

/* Crosses the spans within one that closes before them. */
static void cross_inner(struct stacked_span *open, int64_t ts)
{
    struct span_stack *stack = open->stack;
    for (struct stacked_span *inner = stack->innermost; inner != open; inner = inner->outer) {
        inner->crossed = inner->span.interleaved = open->span.interleaved = true;
        inner->span.parent = inner->span.recurs_in = NULL;
        inner->span.end = at_least(inner->span.start, ts);
        inner->outer->within += inner->span.end - inner->span.start;
    }
}

static void unlink_from_middle(struct stacked_span *open)
{
    struct stacked_span *other = open->above;
    other->below = open->below;
    while (other && name_of(other) != name_of(open))
        other = other->above;
    if (other)
        other->namesake = open->namesake;
}

/* The span was the innermost, and its parent now is. */
static inline void leave_span(struct span_stack *stack, const struct stacked_span *open)
{
    const struct span *span = &open->span;
    stack->innermost = open->outer;
    stack->inside = span->parent;
    stack->unseen = open->unseen_below;
    stack->last_edge = span->end;
    if (open->outer)
        open->outer->within += span->duration;
    else if (stack->task && stack->thread)
        task_became_idle(stack, span->end);
}

static inline void close_span(struct span_run *run, struct stacked_span *open, int64_t ts,
                              const struct tbus_event *end, unsigned flaws)
{
    struct span_stack *stack = open->stack;
    struct span *span = &open->span;
    if (__builtin_expect(!!open->above, 0)) {
        if (!open->crossed)
            cross_inner(open, ts);
        unlink_from_middle(open);
    } else {
        stack->top = open->below;
    }
    if (open->below)
        open->below->above = open->above;
    stack->depth--;
    if (open->unannounced && open->selected && end)
        run_announce(run, span, NULL);

    span->flaws |= flaws;
    measure(open, ts, end);
    if (!open->crossed && !run->consumer.ignores_self)
        coverage_append(&stack->in_spans, span->start, span->end);
    if (!open->crossed)
        leave_span(stack, open);
    if (open->crossed || (end && !stack->task && end->thread != &span->thread->info))
        span->off_cpu = -1;
    if (open->indexed)
        unindex_name(run, open);
    if (stack->process->stamps_indexed)
        unindex_stamp(run, open);
    if (open->selected && !run->early && (end || !open->unannounced))
        run_report(run, span, end);
    if (open->holds_thread)
        thread_copy_release(span->thread);
    open->below = run->spare;
    run->spare = open;
    run->open_count--;
}

static void cut_span(struct span_run *run, struct stacked_span *open, int64_t ts, unsigned flaw)
{
    if (open->crossed)
        close_span(run, open, open->span.end, NULL, SPAN_NO_END);
    else
        close_span(run, open, at_least(open->stack->last_edge, ts), NULL, flaw);
}

void stack_cut(struct span_run *run, struct span_stack *stack, int64_t ts, unsigned flaw)
{
    while (stack->top)
        cut_span(run, stack->top, ts, flaw);
    stack->unseen = 0;
}

/* Too many spans are open: one thread never ends its own, or many tasks were abandoned. */
static void make_room(struct span_run *run)
{
    struct span_stack *deepest = NULL, *oldest = TAILQ_FIRST(&run->detached);
    for (size_t slot = 0; slot < run->threads.count; slot++) {
        const struct thread_model *thread = run->threads.items[slot];
        if (!thread)
            continue;
        struct span_stack *stack =
            thread->own->depth > thread->stack->depth ? thread->own : thread->stack;
        if (!deepest || stack->depth > deepest->depth)
            deepest = stack;
    }
    if (deepest && (!oldest || deepest->depth >= SPANS_MAX_NESTED / 2))
        stack_cut(run, deepest, deepest->last_event, SPAN_NO_END);
    else
        stack_discard(run, oldest, oldest->last_event, SPAN_NO_END);
}

static inline __attribute__((always_inline)) struct stacked_span *
push_span(struct span_run *run, struct thread_model *thread, const struct tbus_event *event)
{
    if (run->open_count == SPANS_MAX_NESTED)
        make_room(run);
    struct stacked_span *open = run->spare;
    if (open)
        run->spare = open->below;
    else
        open = xcalloc(1, sizeof *open);
    run->open_count++;

    struct span_stack *stack = thread->stack;
    struct span *span = &open->span;
    uint32_t name = timeline_site(event)->name_index;
    span->type = SPAN_NESTED;
    span->site = timeline_site(event);
    span->thread = thread->thread;
    span->task = stack->task;
    span->start = event->ts;
    span->parent = stack->inside;
    span->depth = stack->inside ? stack->inside->depth + 1 : 0;
    open->namesake = find_name(run, stack, name);
    span->recurs_in = open->namesake && !open->namesake->crossed ? &open->namesake->span : NULL;
    span->user = NULL;
    memset(span->user_numbers, 0, sizeof span->user_numbers);
    span->suspended = stack->suspended;
    span->flaws = 0;
    span->interleaved = false;

    open->below = stack->top;
    open->above = NULL;
    open->outer = stack->innermost;
    open->stack = stack;
    open->names = name_bit(name);
    open->steady = timeline_event(event)->steady;
    open->within = 0;
    open->off_cpu = off_cpu_of(stack);
    open->losses = losses_of(stack);
    open->filter_changes = run->filter_changes;
    open->unseen_below = stack->unseen;
    open->stamp = timeline_event(event)->ticks & TBUS_STAMP_MASK;
    open->scope_name =
        span->site->names_function ? input_site_before_naming(run->input)->name_index : name;
    open->selected = run_selects(run, event);
    open->indexed = open->crossed = open->unannounced = false;
    open->holds_thread = stack->task != 0;
    if (open->holds_thread)
        span->thread = thread_copy_hold(thread);
    if (stack->process->stamps_indexed)
        index_stamp(run, open);

    if (stack->top) {
        stack->top->above = open;
        open->names |= stack->top->names;
    }
    if (!stack->innermost)
        stack->busy_since = event->ts;
    stack->top = stack->innermost = open;
    stack->inside = open->selected ? span : stack->inside;
    stack->unseen = 0;
    stack->depth++;
    return open;
}

void nested_begin(struct span_run *run, struct thread_model *thread, const struct tbus_event *begin)
{
    struct stacked_span *open = push_span(run, thread, begin);
    thread->stack->last_edge = begin->ts;
    if (open->selected && !run->early)
        run_announce(run, &open->span, begin);
}

static void end_without_begin(struct span_run *run, struct thread_model *thread,
                              const struct tbus_event *end)
{
    struct stacked_span *open = push_span(run, thread, end);
    open->span.start = at_most(end->ts, thread->stack->last_edge);
    if (open->selected && !run->early)
        run_announce(run, &open->span, NULL);
    close_span(run, open, end->ts, end, SPAN_NO_BEGIN);
}

static inline bool is_ended_by(const struct stacked_span *open, const struct timeline_site *end)
{
    return open && (end->scoped ? open->scope_name : name_of(open)) == end->name_index;
}

/* Cuts the spans above the one that `end` closes, and returns that one, or NULL. */
static struct stacked_span *uncover_begin(struct span_run *run, struct span_stack *stack,
                                          const struct tbus_event *end)
{
    if (stack->unseen > 0) {
        stack->unseen--;
        return NULL;
    }
    const struct timeline_site *site = timeline_site(end);
    if (site->scoped && is_ended_by(stack->top, site))
        return stack->top;
    if (is_ended_by(stack->innermost, site))
        return stack->innermost;
    struct stacked_span *open = find_name(run, stack, site->name_index);
    while (open && !open->crossed && stack->innermost != open) {
        cut_span(run, stack->innermost, end->ts, SPAN_NO_END);
        if (stack->unseen > 0)
            open->span.flaws |= SPAN_DOUBTFUL; /* any of those may be the true begin */
    }
    return open;
}

/* A program may switch tasks just inside a span's edges, so its end may come under another task. */
static struct stacked_span *find_begin(struct span_run *run, struct thread_model *thread,
                                       const struct tbus_event *end)
{
    struct stacked_span *open = uncover_begin(run, thread->stack, end);
    if (open || !thread->runs_tasks)
        return open;
    if (is_ended_by(thread->own->top, timeline_site(end)))
        return thread->own->top;
    const struct span_stack *previous =
        map_get(&run->tasks, (uintptr_t)thread->process, thread->previous_task);
    return previous && is_ended_by(previous->top, timeline_site(end)) ? previous->top : NULL;
}

static struct stacked_span *find_named_begin(struct span_run *run, struct thread_model *thread,
                                             const struct tbus_event *end)
{
    uint64_t stamp = end->as.id;
    uint32_t name = timeline_site(end)->name_index;
    struct stacked_span *open = thread->stack->top;
    if (open && open->stamp == stamp && open->scope_name == name)
        return open;
    if (!thread->process->stamps_indexed)
        index_process_stamps(run, thread->process);
    open = map_get(&run->by_stamp, (uintptr_t)thread->process, stamp);
    while (open && open->scope_name != name)
        open = open->same_stamp;
    return open;
}

static inline unsigned flaws_of_pair(const struct span_run *run, const struct thread_model *thread,
                                     const struct stacked_span *open, const struct tbus_event *end)
{
    const struct timeline_site *site = timeline_site(end);
    if (was_cut_short(end))
        return SPAN_NO_END;
    if (!site->scoped && run_filter_flickered(run, open->filter_changes))
        return SPAN_DOUBTFUL;
    /* A loss may hide switches between tasks, so their stacks cannot be repaired. */
    bool unrepaired = thread->runs_tasks && losses_of(open->stack) != open->losses;
    return unrepaired && !site->named ? SPAN_DOUBTFUL : 0;
}

static void end_elsewhere(struct span_run *run, struct thread_model *thread,
                          const struct tbus_event *end)
{
    const struct timeline_site *site = timeline_site(end);
    struct stacked_span *open = NULL;
    if (site->named)
        open = find_named_begin(run, thread, end);
    else if (!site->stray)
        open = find_begin(run, thread, end);
    if (!open) {
        end_without_begin(run, thread, end);
        return;
    }
    struct span_stack *stack = open->stack;
    open->span.interleaved |= !stack->task && stack->thread != thread;
    if (stack->thread && stack->thread != thread)
        status_flush(run, stack->thread, end->ts);
    close_span(run, open, end->ts, end, flaws_of_pair(run, thread, open, end));
    if (!stack->top && !stack->thread)
        stack_discard(run, stack, end->ts, SPAN_NO_END);
}

void nested_end(struct span_run *run, struct thread_model *thread, const struct tbus_event *end)
{
    const struct timeline_site *site = timeline_site(end);
    struct stacked_span *open = thread->stack->top;
    if (!is_ended_by(open, site) || open->crossed || thread->stack->unseen || site->stray)
        end_elsewhere(run, thread, end);
    else
        close_span(run, open, end->ts, end, flaws_of_pair(run, thread, open, end));
}

int64_t stack_cover(struct span_stack *stack, int64_t start, int64_t end)
{
    int64_t within = 0;
    struct stacked_span *open = stack->innermost;
    for (int reach = 0; end > start; reach++) {
        open = reach < COVER_REACH ? open : NULL;
        int64_t from = open ? at_least(start, open->span.start) : start;
        struct coverage_change change = coverage_add(&stack->in_spans, from, end);
        within += change.within;
        end = at_most(from, end);
        if (open) {
            open->within += change.gained;
            open = open->outer;
        }
    }
    return within;
}

void stack_repair(struct span_run *run, struct span_stack *stack, const struct timeline_event *next)
{
    for (uint64_t ends = next->lost_ends; ends > 0;) {
        uint64_t unseen = stack->unseen < ends ? stack->unseen : ends;
        stack->unseen -= unseen;
        ends -= unseen;
        if (ends == 0 || !stack->innermost)
            break;
        cut_span(run, stack->innermost, stack->last_event, SPAN_NO_END);
        ends--;
    }
    stack->unseen += next->lost_begins;
}

void stack_note_left_out(struct span_stack *stack, const struct timeline_left_out *spans)
{
    stack->last_edge = spans->end;
    if (stack->innermost)
        stack->innermost->within += spans->duration;
}

void stack_enter_window(struct span_run *run, struct span_stack *stack)
{
    stack->suspended = 0;
    stack->last_event = stack->last_edge = stack->moved_at = stack->busy_since = run->from;
    coverage_free(&stack->in_spans);
    struct stacked_span *open = stack->top;
    while (open && open->below)
        open = open->below;
    for (; open; open = open->above) {
        open->span.start = run->from;
        open->span.flaws |= SPAN_CUT_BY_WINDOW;
        open->span.suspended = open->within = 0;
        open->off_cpu = off_cpu_of(stack);
        open->unannounced = open->crossed; /* it counts only if it turns out to have an end */
        if (open->selected && !open->unannounced)
            run_announce(run, &open->span, NULL);
    }
}

void stack_outlive_thread(struct span_stack *stack)
{
    for (struct stacked_span *open = stack->top; open; open = open->below) {
        open->span.thread = thread_copy_hold(stack->thread);
        open->holds_thread = true;
    }
}

void nested_finish(struct span_run *run)
{
    for (struct stacked_span *open = run->spare, *next; open; open = next) {
        next = open->below;
        free(open);
    }
    map_free(&run->by_name);
    map_free(&run->by_stamp);
}
