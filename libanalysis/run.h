/*
 * The state behind spans.h. spans.c reads the input and hands each event to one of these:
 *
 *   nested.c        pairs begins and ends on the stacks of threads and tasks
 *   tasks.c         moves tasks' stacks on and off threads
 *   keyed.c         pairs async spans and flows by their ids
 *   thread_state.c  follows each thread's state
 *   evidence.c      adds the kernel's reasons to those states
 */
#ifndef LIBANALYSIS_RUN_H
#define LIBANALYSIS_RUN_H

#include <sys/queue.h>

#include "common/code.h"
#include "common/map.h"
#include "libanalysis/coverage.h"
#include "libanalysis/spans.h"

struct process_model {
    bool has_switches, has_exact_switches;
    bool stamps_indexed;  /* its open spans are all in `by_stamp` */
    uint64_t task_losses; /* on threads that run tasks, and so perhaps in any task */
};

/* The open nested spans of a thread or of a task. */
struct span_stack {
    struct stacked_span *top;
    struct stacked_span *innermost; /* the highest that has not been crossed */
    const struct span *inside;      /* the innermost span that the filter selects */
    struct thread_model *thread; /* NULL while its task is suspended, or once its thread is gone */
    struct process_model *process;
    uint64_t task;
    uint64_t unseen; /* spans above `innermost`, whose begins were lost */
    uint32_t depth;
    int64_t last_event;
    int64_t last_edge; /* no span may start before this, or it would not nest */
    uint64_t losses;
    struct coverage in_spans;
    bool reaches_window; /* its thread is gone, but was not yet when the window began */

    /* For a task. */
    int64_t moved_at;   /* when it was last resumed or suspended */
    int64_t suspended;  /* in all, until then */
    int64_t off_cpu;    /* add its thread's to this for the time off the CPU while it ran */
    int64_t busy_since; /* it has been running inside a span since then */
    int64_t switches_unknown_until;
    TAILQ_ENTRY(span_stack) detached; /* while it has no thread */
};

/* The part of a thread that thread_state.c keeps. */
struct thread_status {
    bool needs_attention; /* its next own event does more than move `last_seen` */
    bool has_switched;
    bool switches_resumed; /* it is THREAD_LOST, but the loss has ended */
    bool lost_events;      /* since its last own event */
    bool shown_on_cpu;
    int64_t first_seen, last_seen; /* by its own events and its switches */
    int64_t last_emit, last_switch;
    int64_t flushed_until; /* by spans_flush_intervals() */
    int64_t lost_since;
    int64_t displaced_at; /* another thread entered its CPU then; INT64_MAX if none has */
    int64_t switches_unknown_until;
    int64_t off_cpu, off_since;
    uint64_t host;
    int32_t cpu; /* that it occupies, or -1 */
    struct thread_interval current;
    ARRAY(struct thread_interval) held;
    ARRAY(void *) waits; /* of either sort, that those point to */
    struct coverage switched_out;
};

struct thread_model {
    const struct timeline_thread *thread;
    struct span_stack *stack; /* `own`, or that of the task that it runs */
    struct span_stack *own;
    struct process_model *process;
    struct thread_status status;
    bool runs_tasks;
    uint64_t previous_task;
    int64_t last_loss;
    struct thread_copy *copy;
};

struct span_run {
    struct input *input;
    struct span_consumer consumer;
    const struct tbus_event *next; /* has been read, once the run `has_begun`, but not added */
    bool has_begun;
    int64_t from, to;
    int64_t now;
    int64_t next_edge;               /* an event from this time on has entered or left the window */
    int64_t skip_after, skip_before; /* the consumer wants no interval that lies between these */
    bool early;     /* the events so far lie before the window: the consumer has heard nothing */
    bool cut_short; /* the input goes on after the window */
    bool selects_all;
    uint64_t serial;
    uint64_t filter_changes;
    ARRAY(struct thread_model *) threads;    /* by slot */
    ARRAY(struct process_model *) processes; /* by index */

    struct stacked_span *spare;
    size_t open_count;
    struct map by_name;  /* by stack and name: the innermost indexed span */
    struct map by_stamp; /* by process and the low bits of the begin's ticks */

    struct map tasks;                  /* by process and id */
    TAILQ_HEAD(, span_stack) detached; /* the longest without a thread first */
    struct keyed_spans *keyed;
    struct map cpus; /* by host and number: the thread that occupies it */
};

/* spans.c: a thread may end before what it began. Such spans share one copy of it. */
const struct timeline_thread *thread_copy_hold(struct thread_model *thread);
void thread_copy_release(const struct timeline_thread *thread);

/* nested.c */
struct span_stack *stack_new(struct process_model *process, uint64_t task, int64_t edge);
void stack_free(struct span_stack *stack);
void nested_begin(struct span_run *run, struct thread_model *thread,
                  const struct tbus_event *begin);
void nested_end(struct span_run *run, struct thread_model *thread, const struct tbus_event *end);
/* Makes the stack what it was when the ring had room again, just before the event `next`. */
void stack_repair(struct span_run *run, struct span_stack *stack,
                  const struct timeline_event *next);
void stack_note_left_out(struct span_stack *stack, const struct timeline_left_out *spans);
void stack_cut(struct span_run *run, struct span_stack *stack, int64_t ts, unsigned flaw);
/*
 * Takes time that belongs to another span out of the self time of the open spans that it overlaps.
 * Returns the time of the spans within it.
 */
int64_t stack_cover(struct span_stack *stack, int64_t start, int64_t end);
void stack_enter_window(struct span_run *run, struct span_stack *stack);
void stack_outlive_thread(struct span_stack *stack);
void nested_finish(struct span_run *run);

/* tasks.c */
void task_switch(struct span_run *run, struct thread_model *thread, uint64_t task, int64_t ts);
/* Call it when a running task's outermost span closes. */
void task_became_idle(struct span_stack *stack, int64_t ts);
void stack_detach(struct span_run *run, struct span_stack *stack, int64_t ts);
/* Closes the spans of a stack that has no thread, and frees it. */
void stack_discard(struct span_run *run, struct span_stack *stack, int64_t ts, unsigned flaw);

/* keyed.c */
struct keyed_spans *keyed_spans_new(struct span_run *run);
void keyed_spans_add(struct keyed_spans *keyed, struct thread_model *thread,
                     const struct tbus_event *event);
void keyed_spans_note_loss(struct keyed_spans *keyed, const struct tbus_event *loss);
void keyed_spans_enter_window(struct keyed_spans *keyed);
void keyed_spans_finish(struct keyed_spans *keyed);

/* thread_state.c */
void status_start(struct span_run *run, struct thread_model *thread, int64_t ts);
void status_attend(struct span_run *run, struct thread_model *thread, int64_t ts);
void status_note_switch(struct span_run *run, struct thread_model *thread,
                        const struct tbus_event *event, bool selected);
void status_note_loss(struct span_run *run, struct thread_model *thread,
                      const struct tbus_event *loss);
void status_note_stall(struct span_run *run, struct thread_model *thread,
                       const struct timeline_event *next);
/* Ends the current interval at `ts`, and goes on in the same state, or in a new one. */
void status_hold_until(struct span_run *run, struct thread_model *thread, int64_t ts);
void status_enter_state(struct span_run *run, struct thread_model *thread, enum thread_state state,
                        int64_t ts, int32_t cpu);
void status_flush(struct span_run *run, struct thread_model *thread, int64_t ts);
void status_enter_window(struct span_run *run, struct thread_model *thread);
void status_end(struct span_run *run, struct thread_model *thread);

/* evidence.c */
void evidence_note(struct span_run *run, struct thread_model *thread,
                   const struct tbus_event *event);
void evidence_read_switch(struct thread_interval *interval, const struct tbus_event *event);

/* Whether an end or a backdated span says that its call was left by a jump, at an unknown time. */
static inline bool was_cut_short(const struct tbus_event *event)
{
    uint32_t count = event->site->field_count;
    return count > 0 && event->site->fields[count - 1].type == TBUS_TYPE_BOOL &&
           strcmp(event->site->fields[count - 1].name, TBUS_CUT_SHORT_FIELD) == 0 &&
           tbus_event_field(event, count - 1).number.u64;
}

/* The thread itself emitted an event, so it is running. */
static inline void status_note_running(struct span_run *run, struct thread_model *thread,
                                       int64_t ts)
{
    if (thread->status.needs_attention || ts >= run->skip_before ||
        thread->status.last_emit <= run->skip_after)
        status_attend(run, thread, ts);
    thread->status.last_seen = thread->status.last_emit = ts;
}

static inline bool status_knows_switches(const struct thread_model *thread, int64_t since)
{
    return thread->process->has_exact_switches && thread->status.switches_unknown_until < since;
}

static inline bool run_selects(const struct span_run *run, const struct tbus_event *event)
{
    return run->selects_all || input_selects(run->input, event->site);
}

static inline void run_announce(struct span_run *run, struct span *span,
                                const struct tbus_event *begin)
{
    span->serial = ++run->serial;
    if (run->consumer.opened)
        run->consumer.opened(run->consumer.context, span, begin);
}

static inline void run_report(struct span_run *run, struct span *span, const struct tbus_event *end)
{
    if (run->consumer.closed)
        run->consumer.closed(run->consumer.context, span, end);
}

/* Turning a site off and on again can hide one span's end and the next one's begin. */
static inline bool run_filter_flickered(const struct span_run *run, uint64_t changes_before)
{
    return run->filter_changes - changes_before >= 2;
}

static inline int64_t at_least(int64_t floor, int64_t value)
{
    return value > floor ? value : floor;
}

static inline int64_t at_most(int64_t ceiling, int64_t value)
{
    return value < ceiling ? value : ceiling;
}

#endif
