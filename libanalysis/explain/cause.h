/*
 * What an instance has more of than a typical one, followed down to something that can be changed.
 */
#ifndef LIBANALYSIS_EXPLAIN_CAUSE_H
#define LIBANALYSIS_EXPLAIN_CAUSE_H

#include "libanalysis/explain/breakdown.h"

enum {
    CAUSE_MAX_LINKS = 16
};

/* What one thread was doing, or what the request was waiting for. */
struct cause_link {
    enum part_kind kind; /* PART_SPAN if it was many things, all in `span` */
    int64_t time, typical;
    const struct part *part;         /* that holds the most of it */
    const struct thread_ref *thread; /* whose time it is */
    const char *span;                /* the innermost, unless that is the instance itself */
    const char *name;                /* the pause, or the task that had the CPU */

    /* Whom it waited for. The next link, if there is one, is what that thread did meanwhile. */
    const struct thread_ref *other;
    bool holds;
    uint64_t ahead;
    uint64_t waits; /* how often it blocked, if that was far more often than usual */

    /* From the kernel's evidence. Each is there only if it holds for most of the time. */
    const struct code_place *place;
    const char *function; /* the user's own */
    const char *callee;   /* the system call or library function beneath that */
    enum evidence_mode mode;
    uint64_t samples, faults;
    bool unsampled; /* it ran where samples cannot see */
};

/* The question that the trace leaves open at the end of a cause. */
enum open_question {
    QUESTION_NONE,
    QUESTION_LOST,
    QUESTION_STATE,    /* running or waiting? */
    QUESTION_FUNCTION, /* running in what? */
    QUESTION_KERNEL,   /* in which system call? */
    QUESTION_WAIT,     /* blocked on what? */
    QUESTION_WAKER,    /* who held the lock or ended the wait? */
    QUESTION_RIVAL,    /* who had the CPU? */
    QUESTION_QUEUE,    /* why did an idle thread not take it up? */
    QUESTION_TRANSIT,  /* why did it not reach a thread that was waiting on its socket? */
    QUESTION_AWAITED,  /* what did an async span or a task await? */
    QUESTIONS
};

struct cause {
    struct cause_link links[CAUSE_MAX_LINKS];
    size_t link_count;
    uint64_t count, typical_count; /* not 0 if it grew by the number of its calls */
    int64_t overrun;
    enum doubt doubt;
    enum open_question question;
};

struct diagnosis {
    struct cause causes[2];
    size_t cause_count; /* 0 only if it took no time */
    bool diffuse;       /* no cause accounts for much of the delay */
};

/* Whether an instance is so much slower than the median that it has a cause. */
static inline bool is_unusual(int64_t duration, int64_t median)
{
    return duration - median > median / 2;
}

/* With `compares`, the causes are what grew most over the typical times; else what is largest. */
void diagnose(struct diagnosis *diagnosis, const struct breakdown *breakdown, bool compares);

typedef ARRAY(struct cause) cause_list;

/* Whatever grew or shrank by at least `least` against the typical times, most growth first. */
cause_list causes_of_change(const struct breakdown *breakdown, int64_t least);

static inline const struct cause_link *cause_last_link(const struct cause *cause)
{
    return &cause->links[cause->link_count - 1];
}

#endif
