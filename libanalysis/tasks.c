/*
 * A task has a stack of spans of its own, which a thread uses while it runs that task. The stack
 * exists only while the task runs or has an open span. Stacks that have no thread wait in a list,
 * together with those that exited threads left open.
 */
#include "libanalysis/run.h"

void stack_detach(struct span_run *run, struct span_stack *stack, int64_t ts)
{
    stack->thread = NULL;
    stack->moved_at = ts;
    TAILQ_INSERT_TAIL(&run->detached, stack, detached);
}

void stack_discard(struct span_run *run, struct span_stack *stack, int64_t ts, unsigned flaw)
{
    stack_cut(run, stack, ts, flaw);
    TAILQ_REMOVE(&run->detached, stack, detached);
    if (stack->task)
        map_remove(&run->tasks, (uintptr_t)stack->process, stack->task);
    stack_free(stack);
}

/* What a task did is no part of the self time of the span round it, such as an event loop's. */
void task_became_idle(struct span_stack *stack, int64_t ts)
{
    stack_cover(stack->thread->own, stack->busy_since, ts);
}

static void suspend(struct span_run *run, struct thread_model *thread, int64_t ts)
{
    struct span_stack *stack = thread->stack;
    if (stack->innermost)
        task_became_idle(stack, ts);
    stack->off_cpu += thread->status.off_cpu;
    if (!status_knows_switches(thread, stack->moved_at))
        stack->switches_unknown_until = ts;
    thread->previous_task = stack->task;
    thread->stack = thread->own;
    thread->own->last_event = ts;
    stack_detach(run, stack, ts);
    if (!stack->top)
        stack_discard(run, stack, ts, SPAN_NO_END);
}

static void resume(struct span_run *run, struct thread_model *thread, uint64_t task, int64_t ts)
{
    struct span_stack *stack = map_get(&run->tasks, (uintptr_t)thread->process, task);
    if (stack) {
        TAILQ_REMOVE(&run->detached, stack, detached);
        stack->suspended += at_least(0, ts - stack->moved_at);
    } else {
        stack = stack_new(thread->process, task, ts);
        map_put(&run->tasks, (uintptr_t)thread->process, task, stack);
    }
    stack->thread = thread;
    stack->moved_at = stack->busy_since = ts;
    stack->off_cpu -= thread->status.off_cpu;
    thread->stack = stack;
    thread->runs_tasks = true;
}

void task_switch(struct span_run *run, struct thread_model *thread, uint64_t task, int64_t ts)
{
    if (task == thread->stack->task)
        return;
    if (thread->stack->task)
        suspend(run, thread, ts);
    if (!task)
        return;
    const struct span_stack *stack = map_get(&run->tasks, (uintptr_t)thread->process, task);
    if (stack && stack->thread) {
        /* That thread did not say that it had stopped running it. */
        status_flush(run, stack->thread, ts);
        suspend(run, stack->thread, ts);
    }
    resume(run, thread, task, ts);
}
