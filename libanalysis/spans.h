/*
 * The model under every command: spans, the states of threads, and losses, in one pass and in
 * bounded memory. This is the only place that pairs begins with ends, or repairs pairs after a
 * loss.
 */
#ifndef LIBANALYSIS_SPANS_H
#define LIBANALYSIS_SPANS_H

#include "libanalysis/input.h"
#include "libanalysis/thread_state.h"

enum span_type {
    SPAN_NESTED,    /* a begin and its end, on the stack of a thread or of a task */
    SPAN_BACKDATED, /* TBUS_SPAN: reported after the fact, and may overlap anything */
    SPAN_ASYNC,     /* paired by process, name and id */
    SPAN_FLOW,      /* paired by name and id, from its begin to its end */
};

/* A span with a flaw is incomplete: its duration is only what was seen of it. */
enum span_flaw {
    SPAN_NO_BEGIN = 1 << 0, /* lost or disabled */
    SPAN_NO_END = 1 << 1, /* lost, jumped over, crossed, or cut short by death or the input's end */
    SPAN_CUT_BY_WINDOW = 1 << 2, /* its start or end was moved to the window's edge */
    SPAN_DOUBTFUL = 1 << 3,      /* a loss or filter changes may have joined halves of two spans */
};

/* Past these, the deepest stack's spans, or the oldest async span or flow, get SPAN_NO_END. */
enum {
    SPANS_MAX_NESTED = 100000, /* open at once, over all threads and tasks */
    SPANS_MAX_KEYED = 100000,  /* async spans and flows open at once */
};

/* For an async span or flow, `parent` is the span round its begin, and is set only in `opened`. */
struct span {
    enum span_type type;
    uint64_t serial; /* unique in this run, from 1, also where an id is reused */
    const struct timeline_site *site;
    const struct timeline_thread *thread; /* where it began; a copy if the span may outlive it */
    uint64_t id;                          /* of an async span or flow */
    uint64_t task;                        /* that was running when it began, or 0 */
    int64_t start;                        /* on the reader's clock */
    uint32_t depth;                       /* nested spans round it on its stack, when it began */
    const struct span *parent;            /* the innermost of those that is still open, or NULL */
    struct span *recurs_in;               /* the innermost of those that has its name, or NULL */
    void *user;                           /* these two are the consumer's, and start as zero */
    int64_t user_numbers[3];

    /* Known when it closes; for a backdated span, when it is opened. */
    int64_t end;
    int64_t duration;  /* from the steady clock */
    int64_t self;      /* the duration less that of the spans within it */
    int64_t off_cpu;   /* of the duration; negative unless the thread's switches are known */
    int64_t suspended; /* of the duration: its task was not running. It counts as off the CPU */
    unsigned flaws;
    bool follows_end; /* it was opened by a step of a flow that had lately ended */
    bool holds_loss;  /* events were lost inside it, though its own two ends may be sound */
    /*
     * It ended on another thread outside any task, or it and another span overlap without nesting.
     * Its duration is right, but what its thread did meanwhile may have been other work. Once a
     * span round it has closed, it has no parent and gets no more children.
     */
    bool interleaved;
};

struct span_run;

/*
 * Any member may be NULL. Calls come in the order of the input, and only for what the filter
 * selects. Every span is opened once and closed once; one with no begin is opened just before it
 * is closed, with `start` at the earliest moment that keeps the nesting. A flow with no begin is
 * opened at its first step. Nested spans close innermost first, unless they are `interleaved`.
 */
struct span_consumer {
    void *context;
    /* `begin` is the event that opened it, with its fields, or NULL. */
    void (*opened)(void *context, struct span *span, const struct tbus_event *begin);
    /* A step of a flow. */
    void (*stepped)(void *context, struct span *flow, const struct tbus_event *step);
    /* `end` is the event that closed it, or NULL. A backdated span's one event is its `begin`. */
    void (*closed)(void *context, struct span *span, const struct tbus_event *end);
    /* Every other event, such as a mark, a task switch or a loss, with the span round it. */
    void (*event)(void *context, const struct tbus_event *event, const struct span *inside);
    /* The kernel's evidence from before the window, as far as it is read. */
    void (*early_evidence)(void *context, const struct tbus_event *event);
    /* After the thread's own nested spans have closed. Its slot may then be reused. */
    void (*thread_ended)(void *context, const struct timeline_thread *thread);
    /*
     * A thread's intervals come in order and cover its time without a hole, from its first event to
     * its last. They are held back until the thread itself next emits, because that event may tell
     * of a stall or a loss, and are then all given before that event is. So they never reach across
     * the edge of a span, and `inside` is the innermost span that was open. Neighbours may have the
     * same state. The filter of names does not apply.
     */
    void (*interval)(void *context, const struct thread_interval *interval,
                     const struct span *inside);
    /* The same states, seen from the CPUs. */
    void (*cpu_changed)(void *context, const struct cpu_change *change);
    /*
     * A coroutine's span may end after the thread on which it began. With this set, such a span is
     * complete, and the spans that a thread leaves open are closed only at the end of the input.
     */
    bool spans_outlive_threads;
    bool ignores_self;     /* so the time within back-dated spans need not be remembered */
    bool wants_only_waits; /* intervals that are running or unrecorded may be left out */
    bool hears_all_evidence, hears_all_notices; /* whatever names the filter selects */
    /* If set, it points to the run while that lasts, for the functions below. */
    struct span_run **run;
};

/* A mark with the name of the span round it adds its fields to that span. Returns it, or NULL. */
static inline struct span *span_extended_by(const struct tbus_event *event,
                                            const struct span *inside)
{
    bool extends = inside && event->kind == TBUS_KIND_MARK &&
                   timeline_site(event)->name_index == inside->site->name_index;
    return extends ? (struct span *)inside : NULL;
}

/*
 * Whether a closed flow is only some steps of one that has been counted, because it had ended or
 * --keep-slow left it out. Nothing is missing then, and it is no flow of its own.
 */
static inline bool span_is_only_steps(const struct span *span, const struct tbus_event *end,
                                      const struct input *input)
{
    if (span->type != SPAN_FLOW || !(span->flaws & SPAN_NO_BEGIN) || end)
        return false;
    return span->follows_end ||
           (span->flaws == (SPAN_NO_BEGIN | SPAN_NO_END) && !span->holds_loss &&
            tbus_reader_totals(input_reader(input))->omitted > 0);
}

/* Reads all of an input that was opened with `pairs` set. */
void spans_run(struct input *input, const struct span_consumer *consumer);

/* The same in steps. The last one closes what is still open, and frees the run. */
struct span_run *spans_start(struct input *input, const struct span_consumer *consumer);
void spans_read_until(struct span_run *run, int64_t ts);
void spans_finish(struct span_run *run);

/* How many nested spans are open. */
size_t spans_nested_count(const struct span_run *run);

/* For callbacks: the innermost selected span that is open on a thread, or in the task it runs. */
const struct span *spans_inside(const struct span_run *run, const struct timeline_thread *thread);

/* For callbacks: the task that a thread is running, or 0. */
uint64_t spans_task(const struct span_run *run, const struct timeline_thread *thread);

/*
 * For callbacks but `interval`: gives a thread's intervals up to the latest event now, without
 * waiting for it to emit. Evidence that comes later cannot change them, but a stall or a loss
 * is given from its start, and replaces what it overlaps.
 */
void spans_flush_intervals(struct span_run *run, const struct timeline_thread *thread);

/* For callbacks, to save time: intervals that lie wholly between the two may be left out. */
void spans_skip_intervals(struct span_run *run, int64_t after, int64_t before);

#endif
