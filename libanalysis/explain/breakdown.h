/*
 * Where the time of one instance went, as a tree. Every nanosecond is in exactly one leaf. Parts
 * are told apart by what they are and not by when they happened, so trees can be added and
 * compared.
 */
#ifndef LIBANALYSIS_EXPLAIN_BREAKDOWN_H
#define LIBANALYSIS_EXPLAIN_BREAKDOWN_H

#include "libanalysis/explain/instances.h"
#include "libanalysis/fields.h"

enum {
    BREAKDOWN_MAX_PARTS = 20000,
    BREAKDOWN_MAX_CHILDREN = 1000, /* of one part */
    BREAKDOWN_MAX_DEPTH = 100,
    BREAKDOWN_MAX_SLICES = 100000,
};

enum part_kind {
    /* Where the request was. */
    PART_SPAN,
    PART_THREAD, /* `thread` was working on it */
    /* What it waited for. The children, if any, are what `thread` did meanwhile. */
    PART_QUEUED,    /* sent, and not yet taken up by `thread` */
    PART_PENDING,   /* an async span, which `thread` will end */
    PART_SUSPENDED, /* a task that is not running */
    PART_BLOCKED,   /* `thread`, if any, held the lock or ended the wait */
    /* What its thread did. */
    PART_OWN,       /* running or not: there are no context switches to tell */
    PART_RUNNING,   /* its children are samples */
    PART_PREEMPTED, /* by `name`, if known */
    PART_RUNNABLE,  /* woken, but `name` had the CPU */
    PART_THROTTLED, /* by `limit` */
    PART_GC,        /* in the pause `name` */
    PART_TRACING,   /* stalled by a full ring */
    PART_LOST,
    PART_SAMPLE, /* an estimate of the time at `place`; without one, time that has no samples */
    PART_KINDS
};

/* Why a part is a guess. */
enum doubt {
    DOUBT_NONE,
    DOUBT_NO_REPLY,    /* nothing records that the caller waited for this work */
    DOUBT_ABANDONED,   /* the work went on afterwards, so it may never have been awaited */
    DOUBT_HAND_OVER,   /* nothing shows when the flow left this thread */
    DOUBT_NOT_READY,   /* the thread was busy, but the request may not have been ready for it */
    DOUBT_INTERLEAVED, /* the span crosses others, so its thread may have done other work */
    DOUBT_RELAY, /* the waker was idle between other jobs, so it may only have passed an answer on
                  */
    DOUBT_LAST_READER, /* the waker may only have been the last of a lock's readers to leave */
    DOUBTS
};

/* The fields of a span or hop, which history and breakdowns share. They never change. */
struct shared_fields {
    struct field_list list; /* its values and text follow, in the same allocation */
    _Atomic size_t users;   /* a breakdown may go to another thread than its history */
};

/* What tells a part from its siblings. */
struct part_key {
    enum part_kind kind;
    enum doubt doubt;
    const char *name;
    const char *flow; /* PART_THREAD and PART_QUEUED: the name of the flow, if one led there */
    const struct thread_ref *thread;
    const struct code_place *place;
    const struct cpu_limit *limit;
    bool holds;     /* `thread` held the lock, or was too busy to end or resume the request */
    bool timed_out; /* PART_BLOCKED: a timer ended it */
    bool inferred;  /* PART_BLOCKED: no record says that `thread` ended it, but no other can have */
    bool estimated; /* PART_BLOCKED: it was too brief to be seen, and `place` is that of its
                       neighbours */
};

struct part {
    struct part_key key;
    int64_t time, typical;
    /* Calls of a span, visits to a thread, flows that were ahead in a queue, or samples. */
    uint64_t count, typical_count;
    uint64_t faults;              /* PART_SAMPLE */
    int64_t longest;              /* of the calls or visits */
    int64_t overrun;              /* how long the work went on after the caller gave up */
    struct shared_fields *fields; /* of the longest; NULL if it has none */
    uint32_t depth;
    struct part *parent, *first_child, *next;
};

/* A stretch of the instance, and the part that it went to. */
struct time_slice {
    int64_t start, end;
    const struct part *part;
};

struct breakdown {
    struct instance instance;
    const struct thread_ref *thread; /* where it began */
    struct part *root;
    size_t part_count;
    ARRAY(struct time_slice) slices; /* in order; only if they were asked for */

    uint64_t lost, unknown_losses;
    bool evidence_lost;
    bool pruned;       /* some spans were too deep or too many, and count as their parents */
    bool hops_dropped; /* there were too many flow events to follow all */
    int64_t floor;     /* shorter spans were too many to keep */
    bool has_tier;     /* it was recorded with --causes, in this tier: */
    enum evidence_tier tier;
};

/* "span", "queued", "blocked" */
const char *part_kind_name(enum part_kind kind);

/* Whether it only says where the request was, and not what became of the time. */
static inline bool part_is_location(const struct part *part)
{
    return part->key.kind == PART_SPAN || part->key.kind == PART_THREAD;
}

/* A copy, with one user. */
struct shared_fields *shared_fields_new(const struct field_list *list);
struct shared_fields *shared_fields_hold(struct shared_fields *fields);
void shared_fields_release(struct shared_fields *fields);

/* One with a root alone. */
struct breakdown *breakdown_new(const struct instance *instance);
void breakdown_free(struct breakdown *breakdown);

/* Finds or adds a child. Returns `parent` for a span that there is no room for. */
struct part *breakdown_child(struct breakdown *breakdown, struct part *parent, struct part_key key);

/* Counts a call or visit that took `duration`. */
void part_count_call(struct part *part, int64_t duration, struct shared_fields *fields);

/* Once the leaves have their time: shares it among samples, sums up, and sorts longest first. */
void breakdown_finish(struct breakdown *breakdown);

/* Adds the times of a finished breakdown as the typical ones. */
void breakdown_compare(struct breakdown *breakdown, const struct breakdown *typical);

/* Adds a finished breakdown to a sum, whose threads may then be those of any addend. */
void breakdown_add(struct breakdown *sum, const struct breakdown *addend);

/* Turns a sum into the mean. */
void breakdown_divide(struct breakdown *sum, uint64_t divisor);

/* The time by kind. What a request waited for counts as that wait, whatever lies beneath it. */
void breakdown_totals(const struct breakdown *breakdown, int64_t totals[PART_KINDS]);

/* For how long after an instance the trace may still tell something of it, in nanoseconds. */
#define BREAKDOWN_AFTERMATH INT64_C(1000000000)

struct breakdown_request {
    const struct instance *instances;
    size_t count;
    size_t first_typical; /* from here on they are typical: they show what a request waits for */
    int64_t lateness;     /* see struct selection */
    bool is_stretch;      /* one of several, so the time round it is costly to read */
    bool has_no_calls;    /* so no work for an instance can outlast it */
    bool with_slices;
    /* Gets each finished breakdown, in any order, and must free it. */
    void (*done)(void *context, size_t index, struct breakdown *breakdown);
    void *context;
};

/*
 * Reads the trace of `config` once more, whatever its filter, and breaks down one or more instances
 * in that one pass. Its `report` hears only of missing symbols. Returns 0 or -errno.
 */
int breakdowns_make(struct intern_pool *pool, const struct input_config *config,
                    const struct breakdown_request *request);

#endif
