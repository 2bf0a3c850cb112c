/*
 * Pairs begins with ends, and repairs the pairs after a loss. This is the only place that does:
 * stats, explain and every export consume what it makes of the input.
 */
#ifndef LIBANALYSIS_SPANS_H
#define LIBANALYSIS_SPANS_H

#include "tools/input.h"

enum span_type {
    SPAN_NESTED,    /* a begin and its end on one thread; these nest properly, always */
    SPAN_BACKDATED, /* TBUS_SPAN: reported after the fact, and may overlap anything */
    SPAN_ASYNC,     /* paired by process, name and id */
    SPAN_FLOW,      /* paired by name and id, from its begin to its end */
};

/* A span with a flaw is incomplete: its duration is only what was seen of it. */
enum span_flaw {
    SPAN_NO_BEGIN = 1 << 0, /* lost, disabled or on another thread */
    SPAN_NO_END = 1 << 1, /* lost, jumped over, crossed, or cut short by death or the input's end */
    SPAN_CUT_BY_WINDOW = 1 << 2, /* its start or end was moved to the window's edge */
    SPAN_DOUBTFUL = 1 << 3,      /* a loss or filter changes may have joined halves of two spans */
};

/* Past these, the deepest thread's spans, or the oldest async span or flow, get SPAN_NO_END. */
enum {
    SPANS_MAX_NESTED = 100000, /* open at once, over all threads */
    SPANS_MAX_KEYED = 100000,  /* async spans and flows open at once */
};

struct span {
    enum span_type type;
    uint64_t serial; /* unique in this run, from 1, also where an id is reused */
    const struct timeline_site *site;
    const struct timeline_thread *thread; /* where it began; a copy for async spans and flows */
    uint64_t id;                          /* of an async span or flow */
    int64_t start;                        /* on the reader's clock */
    uint32_t depth;                       /* nested spans open round it, on its thread */
    const struct span *parent;            /* the innermost of those, or NULL */
    void *user;                           /* the consumer's, from `opened` to `closed` */

    /* Known when it closes. */
    int64_t end;
    int64_t duration; /* from the steady clock */
    int64_t self;     /* the duration less that of the spans within it */
    int64_t off_cpu;  /* of the duration; negative unless the thread's switches are known */
    unsigned flaws;
    bool holds_loss; /* events were lost inside it, though its own two ends may be sound */
};

/*
 * Any member may be NULL. Calls come in the order of the input, and only for what the filters
 * select. Every span is opened once and closed once; one with no begin is opened just before it
 * is closed, with `start` at the earliest moment that keeps the nesting. A flow with no begin is
 * opened at its first step.
 */
struct span_consumer {
    void *context;
    /* `begin` is the event that opened it, with its fields, or NULL. */
    void (*opened)(void *context, struct span *span, const struct tbus_event *begin);
    /* A step of a flow. */
    void (*stepped)(void *context, struct span *flow, const struct tbus_event *step);
    /* `end` is the event that closed it, or NULL. A backdated span's one event is its `begin`. */
    void (*closed)(void *context, struct span *span, const struct tbus_event *end);
    /* Every other event: marks, counters, stacks, switches and losses, with the span round it. */
    void (*event)(void *context, const struct tbus_event *event, const struct span *inside);
    /* After the thread's nested spans have closed. Its slot may then be reused. */
    void (*thread_ended)(void *context, const struct timeline_thread *thread);
};

/* Reads all of an input that was opened with `pairs` set. */
void spans_run(struct input *input, const struct span_consumer *consumer);

#endif
