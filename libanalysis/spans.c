/*
 * Reads the input and hands each event to the part of the model that it concerns; run.h lists them.
 *
 * With a window, the reader first yields what is needed to know which spans are open at its start.
 * The consumer hears nothing of that. When the window is entered, those spans are opened for it,
 * cut to the window's edge.
 */
#include <string.h>

#include "libanalysis/run.h"

struct thread_copy {
    struct timeline_thread thread; /* first, so that its address converts */
    char name[TBUS_THREAD_NAME_SIZE];
    size_t users;
};

void thread_copy_release(const struct timeline_thread *thread)
{
    struct thread_copy *copy = (struct thread_copy *)thread;
    if (copy && --copy->users == 0)
        free(copy);
}

const struct timeline_thread *thread_copy_hold(struct thread_model *thread)
{
    struct thread_copy *copy = thread->copy;
    if (!copy || copy->thread.name_serial != thread->thread->name_serial) {
        thread_copy_release((struct timeline_thread *)copy);
        copy = thread->copy = xcalloc(1, sizeof *copy);
        copy->thread = *thread->thread;
        copy->thread.info.name =
            strncpy(copy->name, thread->thread->info.name, sizeof copy->name - 1);
        copy->users = 1;
    }
    copy->users++;
    return &copy->thread;
}

static inline struct thread_model *find_thread(const struct span_run *run,
                                               const struct timeline_thread *thread)
{
    return thread->slot < run->threads.count ? run->threads.items[thread->slot] : NULL;
}

/* The caller may hold a copy of a thread whose slot has been reused. */
static struct thread_model *find_same_thread(const struct span_run *run,
                                             const struct timeline_thread *thread)
{
    struct thread_model *found = find_thread(run, thread);
    bool same = found && found->thread->info.process == thread->info.process &&
                found->thread->info.number == thread->info.number;
    return same ? found : NULL;
}

const struct span *spans_inside(const struct span_run *run, const struct timeline_thread *thread)
{
    const struct thread_model *found = find_same_thread(run, thread);
    return found ? found->stack->inside : NULL;
}

uint64_t spans_task(const struct span_run *run, const struct timeline_thread *thread)
{
    const struct thread_model *found = find_same_thread(run, thread);
    return found ? found->stack->task : 0;
}

void spans_flush_intervals(struct span_run *run, const struct timeline_thread *thread)
{
    struct thread_model *found = find_same_thread(run, thread);
    if (!found)
        return;
    status_flush(run, found, at_most(run->to, run->now));
    if (found->thread->info.number != 0 && !found->status.lost_events)
        found->status.flushed_until = found->status.current.start;
}

void spans_skip_intervals(struct span_run *run, int64_t after, int64_t before)
{
    run->skip_after = after;
    run->skip_before = before;
}

static struct thread_model *start_thread(struct span_run *run, const struct tbus_event *event)
{
    struct process_model **process = array_at(&run->processes, timeline_process(event)->index);
    if (!*process)
        *process = xcalloc(1, sizeof **process);
    struct thread_model *thread = xcalloc(1, sizeof *thread);
    thread->thread = timeline_thread(event);
    thread->process = *process;
    thread->stack = thread->own = stack_new(*process, 0, event->ts);
    thread->own->thread = thread;
    if (run->from > INT64_MIN)
        thread->own->last_edge = run->from;
    thread->last_loss = INT64_MIN;
    status_start(run, thread, event->ts);
    return *array_at(&run->threads, thread->thread->slot) = thread;
}

static void enter_window(struct span_run *run)
{
    struct span_stack *stack, *next;
    for (stack = TAILQ_FIRST(&run->detached); stack; stack = next) {
        next = TAILQ_NEXT(stack, detached);
        if (!stack->task && !stack->reaches_window)
            stack_discard(run, stack, stack->last_event, SPAN_NO_END);
    }
    run->early = false;
    for (size_t slot = 0; slot < run->threads.count; slot++) {
        struct thread_model *thread = run->threads.items[slot];
        if (!thread)
            continue;
        status_enter_window(run, thread);
        stack_enter_window(run, thread->own);
        if (thread->stack != thread->own)
            stack_enter_window(run, thread->stack);
    }
    for (stack = TAILQ_FIRST(&run->detached); stack; stack = TAILQ_NEXT(stack, detached))
        stack_enter_window(run, stack);
    keyed_spans_enter_window(run->keyed);
}

static unsigned flaw_at_end(const struct span_run *run)
{
    return run->cut_short ? SPAN_CUT_BY_WINDOW : SPAN_NO_END;
}

static void end_thread(void *context, const struct timeline_thread *ended)
{
    struct span_run *run = context;
    struct thread_model *thread = find_thread(run, ended);
    if (!thread)
        return; /* the filter passed none of its events */
    if (!ended->exited && run->early && run->from <= run->to)
        enter_window(run);
    int64_t ts = ended->exited ? thread->stack->last_event : run->to;
    status_end(run, thread);
    task_switch(run, thread, 0, ts);
    if (ended->exited && thread->own->top && run->consumer.spans_outlive_threads) {
        /* Whether the window has been entered by now depends on the other threads' events. */
        thread->own->reaches_window = ended->gone_at >= run->from;
        stack_outlive_thread(thread->own);
        stack_detach(run, thread->own, ts);
    } else {
        stack_cut(run, thread->own, ts, ended->exited ? SPAN_NO_END : flaw_at_end(run));
        stack_free(thread->own);
    }
    run->threads.items[ended->slot] = NULL;
    if (run->consumer.thread_ended && !run->early)
        run->consumer.thread_ended(run->consumer.context, ended);
    thread_copy_release((struct timeline_thread *)thread->copy);
    free(thread);
}

static void cut_to_window(const struct span_run *run, struct span *span)
{
    bool runs_on = run->cut_short && span->end > run->to;
    if (span->start >= run->from && !runs_on)
        return;
    span->flaws |= SPAN_CUT_BY_WINDOW;
    span->start = at_least(run->from, span->start);
    span->end = at_least(span->start, runs_on ? run->to : span->end);
    span->duration = span->end - span->start;
}

static void add_backdated(struct span_run *run, struct thread_model *thread,
                          const struct tbus_event *event)
{
    struct span_stack *stack = thread->stack;
    struct span span = {
        .type = SPAN_BACKDATED,
        .site = timeline_site(event),
        .thread = thread->thread,
        .task = stack->task,
        .start = event->as.span.start,
        .depth = stack->inside ? stack->inside->depth + 1 : 0,
        .parent = stack->inside,
        .duration = at_least(0, event->as.span.duration),
        .off_cpu = -1,
        .flaws = was_cut_short(event) ? SPAN_NO_END : 0,
    };
    if (__builtin_add_overflow(span.start, span.duration, &span.end))
        span.end = INT64_MAX;
    cut_to_window(run, &span);
    int64_t within = run->consumer.ignores_self
                         ? 0
                         : stack_cover(stack, span.start, at_most(event->ts, span.end));
    span.self = at_least(0, span.duration - within);
    if (run->early || !run_selects(run, event))
        return;

    span.holds_loss = thread->last_loss >= span.start;
    bool on_one_thread = !stack->task || stack->moved_at <= span.start;
    if (on_one_thread && status_knows_switches(thread, span.start))
        span.off_cpu = coverage_between(&thread->status.switched_out, span.start, span.end);
    run_announce(run, &span, event);
    run_report(run, &span, NULL);
}

static void note_loss(struct span_run *run, struct thread_model *thread,
                      const struct tbus_event *loss)
{
    if (loss->as.lost.reason == TBUS_LOSS_OMITTED && !timeline_loses_evidence(loss))
        return; /* what --keep-slow stores still pairs */
    status_note_loss(run, thread, loss);
    if (timeline_loses_evidence(loss))
        return;
    keyed_spans_note_loss(run->keyed, loss);
    thread->last_loss = loss->ts;
    thread->own->losses++;
    thread->process->task_losses += thread->runs_tasks;
    if (loss->as.lost.reason != TBUS_LOSS_FULL) {
        stack_cut(run, thread->stack, thread->stack->last_event, SPAN_NO_END);
        stack_cut(run, thread->own, thread->own->last_event, SPAN_NO_END);
        thread->own->last_edge = at_least(thread->own->last_edge, loss->ts);
    }
    task_switch(run, thread, 0, thread->stack->last_event); /* it may be running any by now */
}

static inline void pass_on(struct span_run *run, const struct thread_model *thread,
                           const struct tbus_event *event)
{
    if (!run->consumer.event || run->early)
        return;
    if (run_selects(run, event) || event->kind == TBUS_KIND_LOST ||
        (event->site->evidence && run->consumer.hears_all_evidence) ||
        (event->site->notice && run->consumer.hears_all_notices))
        run->consumer.event(run->consumer.context, event, thread->stack->inside);
}

static void add_other(struct span_run *run, struct thread_model *thread,
                      const struct tbus_event *event)
{
    switch (tbus_kind_traits(event->kind)->family) {
    case TBUS_FAMILY_ASYNC:
    case TBUS_FAMILY_FLOW:
        if (run_selects(run, event))
            keyed_spans_add(run->keyed, thread, event);
        return;
    case TBUS_FAMILY_BACKDATED:
        add_backdated(run, thread, event);
        return;
    case TBUS_FAMILY_TASK:
        task_switch(run, thread, event->as.id, event->ts);
        break;
    case TBUS_FAMILY_SWITCH:
        status_note_switch(run, thread, event, run_selects(run, event));
        break;
    case TBUS_FAMILY_LOSS:
        note_loss(run, thread, event);
        break;
    case TBUS_FAMILY_MARK:
    case TBUS_FAMILY_STACK:
        run->filter_changes += is_filter_notice(event);
        if (event->site->evidence && run->consumer.interval)
            evidence_note(run, thread, event);
        if (event->site->evidence && run->early && run->consumer.early_evidence)
            run->consumer.early_evidence(run->consumer.context, event);
        break;
    case TBUS_FAMILY_NESTED:
    case TBUS_FAMILY_COUNTER:
    case TBUS_FAMILY_NONE:
        break;
    }
    pass_on(run, thread, event);
}

/* A backdated span or a loss that reaches into the window. Consumers know of no later time. */
static void add_late_event(struct span_run *run, const struct tbus_event *event)
{
    struct timeline_event at_edge = *timeline_event(event);
    at_edge.info.ts = run->now = run->to;
    struct thread_model *thread = find_thread(run, timeline_thread(event));
    add_other(run, thread ? thread : start_thread(run, &at_edge.info), &at_edge.info);
}

static void find_next_edge(struct span_run *run)
{
    if (run->early)
        run->next_edge = run->from;
    else
        run->next_edge = run->cut_short ? run->to + 1 : INT64_MAX;
}

/* Returns whether the event lies within the window. */
static bool cross_edge(struct span_run *run, const struct tbus_event *event)
{
    if (run->early)
        enter_window(run);
    find_next_edge(run);
    if (!run->cut_short || event->ts <= run->to)
        return true;
    add_late_event(run, event);
    return false;
}

static inline void add_event(struct span_run *run, const struct tbus_event *event)
{
    if (__builtin_expect(event->ts >= run->next_edge, 0) && !cross_edge(run, event))
        return;
    run->now = event->ts;
    struct thread_model *thread = find_thread(run, timeline_thread(event));
    if (!thread)
        thread = start_thread(run, event);
    const struct timeline_event *whole = timeline_event(event);
    if ((whole->lost_ends | whole->lost_begins) && !thread->runs_tasks)
        stack_repair(run, thread->own, whole);
    if (whole->follows_left_out)
        stack_note_left_out(thread->stack, &whole->left_out);
    if (whole->stalled)
        status_note_stall(run, thread, whole);
    if (!timeline_site(event)->counted) {
        add_other(run, thread, event);
        if (!event->site->evidence)
            thread->stack->last_event = event->ts;
        return;
    }

    status_note_running(run, thread, event->ts);
    if (event->kind == TBUS_KIND_MARK)
        pass_on(run, thread, event);
    else if (event->kind == TBUS_KIND_BEGIN)
        nested_begin(run, thread, event);
    else if (event->kind == TBUS_KIND_END)
        nested_end(run, thread, event);
    else
        add_other(run, thread, event);
    thread->stack->last_event = event->ts;
}

void spans_finish(struct span_run *run)
{
    timeline_on_thread_end(input_reader(run->input), NULL, NULL);
    /* Threads are left only if the input was stopped. */
    for (size_t slot = 0; slot < run->threads.count; slot++)
        if (run->threads.items[slot])
            end_thread(run, run->threads.items[slot]->thread);
    if (run->early && run->from <= run->to)
        enter_window(run);
    for (struct span_stack *stack; (stack = TAILQ_FIRST(&run->detached));) {
        if (stack->task)
            stack_discard(run, stack, run->to, flaw_at_end(run));
        else
            stack_discard(run, stack, stack->last_event, SPAN_NO_END);
    }
    keyed_spans_finish(run->keyed);
    nested_finish(run);
    for (size_t i = 0; i < run->processes.count; i++)
        free(run->processes.items[i]);
    free(run->processes.items);
    free(run->threads.items);
    map_free(&run->tasks);
    map_free(&run->cpus);
    if (run->consumer.run)
        *run->consumer.run = NULL;
    free(run);
}

struct span_run *spans_start(struct input *input, const struct span_consumer *consumer)
{
    const struct tbus_reader_totals *totals = tbus_reader_totals(input_reader(input));
    struct span_run *run = xcalloc(1, sizeof *run);
    *run = (struct span_run){
        .input = input, .consumer = *consumer, .selects_all = input_selects_all(input)};
    input_window(input, &run->from, &run->to);
    run->early = run->from > totals->first;
    run->cut_short = run->to < totals->last;
    if (!run->early)
        run->from = INT64_MIN; /* a backdated span may well start before the first event */
    bool wants_every_interval = consumer->interval && !consumer->wants_only_waits;
    spans_skip_intervals(run, INT64_MIN, wants_every_interval ? INT64_MIN : INT64_MAX);
    find_next_edge(run);
    TAILQ_INIT(&run->detached);
    run->keyed = keyed_spans_new(run);
    if (consumer->run)
        *consumer->run = run;
    timeline_on_thread_end(input_reader(input), end_thread, run);
    return run;
}

void spans_read_until(struct span_run *run, int64_t ts)
{
    struct input *input = run->input;
    const struct tbus_event *event = run->has_begun ? run->next : input_next(input);
    for (; event && event->ts < ts; event = input_next(input))
        add_event(run, event);
    run->next = event;
    run->has_begun = true;
}

size_t spans_nested_count(const struct span_run *run)
{
    return run->open_count;
}

void spans_run(struct input *input, const struct span_consumer *consumer)
{
    struct span_run *run = spans_start(input, consumer);
    spans_read_until(run, INT64_MAX);
    spans_finish(run);
}
