/*
 * The part of a trace that overlaps the instances to be explained, held in memory and searchable by
 * time. recorder.c fills it from the model, and forgets what no instance needs any more.
 */
#ifndef LIBANALYSIS_EXPLAIN_HISTORY_H
#define LIBANALYSIS_EXPLAIN_HISTORY_H

#include "libanalysis/explain/breakdown.h"
#include "libanalysis/explain/intervals.h"

enum {
    HISTORY_MAX_RECORDS = 400000,
    HISTORY_MAX_BACKDATED = 150000,
    HISTORY_MAX_HOPS = 250000,
    MOST_LATE_HOPS = 16,
    CPU_RIVALS_KEPT = 3,
};

/* What spans nest on: a thread, or a task that threads run. */
struct track {
    const struct thread_ref *thread;    /* of a task, the thread that last ran it */
    const struct timeline_thread *live; /* NULL for a task, and once the thread has ended */
    struct process_history *process;
    uint64_t task; /* 0 for a thread */
    struct interval_list spans, hops, runs;
    struct interval_list states, samples; /* only of a thread */
};

struct process_history {
    uint64_t id;
    struct interval_list pauses; /* span records of its garbage collector */
};

struct span_record {
    struct interval time;
    const char *name;
    struct shared_fields *fields; /* NULL if there are none */
    bool backdated, interleaved;
    bool holds_flow; /* a flow stepped or ended directly inside it */
    bool is_root;    /* of an instance that is yet to be explained */

    /* Where it was last counted, since a span that a path enters twice is still one call. */
    const struct part *counted_in;
    uint64_t counted_for;
};

/* A stretch in which one thread ran one task. It is on the lists of both. */
struct task_run {
    struct interval time;
    struct track *other; /* the task on a thread's list, and the thread on a task's */
};

/* A task or a limit that kept a thread from its CPU, for this share of a wait, from 0 to 1. */
struct cpu_rival {
    const char *name;
    const struct cpu_limit *limit;
    double share;
};

/* A thread is in the state PART_OWN wherever it has none of these. */
struct state_record {
    struct interval time;
    enum part_kind kind;

    /* PART_BLOCKED */
    const struct code_place *place; /* NULL without evidence */
    const struct thread_ref *holder, *waker;
    enum evidence_waker ended_by;

    struct cpu_rival rivals[CPU_RIVALS_KEPT]; /* PART_PREEMPTED and PART_RUNNABLE */
};

/* A CPU sample, or a batch of page faults. */
struct sample_record {
    struct interval time;
    const struct code_place *place;
    int64_t weight; /* the CPU time that it stands for */
    uint64_t samples, faults;
};

enum hop_phase {
    HOP_BEGIN,
    HOP_STEP,
    HOP_END
};

/* An event of a flow, or an edge of an async span. */
struct hop {
    struct interval time;
    struct track *track;
    const char *name;
    uint64_t id, scope; /* together they are the key of its flow or async span */
    enum hop_phase phase;
    bool async;
    uint8_t late;                 /* how many hops before it lay after every instance, in a row */
    struct shared_fields *fields; /* an end has those of the whole flow or async span */
    struct hop *previous, *next;  /* of the same flow or async span */
    struct hop *previous_of_id, *next_of_id; /* whatever their names */
};

static inline int64_t time_of(const struct hop *hop)
{
    return hop->time.start;
}

struct loss_record {
    struct interval time;
    uint64_t process; /* 0 if it may be any */
    uint64_t count;   /* or TBUS_COUNT_UNKNOWN */
    bool of_evidence;
};

/* Empty when zeroed. */
struct history {
    struct map threads;   /* by process and number */
    struct map by_tid;    /* by host, and pid with tid */
    struct map tasks;     /* by process and task */
    struct map processes; /* by id */
    struct map flows;     /* the latest hop, by scope and id */
    struct map ids;       /* the latest hop, by id */
    struct interval_list losses;
    ARRAY(struct span_record *) spare; /* spans come and go by the million */
    size_t records, backdated, hops;
    uint64_t order;
    int64_t floor;     /* shorter spans and states were given up for lack of room */
    bool hops_dropped; /* likewise */
    enum evidence_tier tier;
    bool has_tier;
};

struct track *history_thread(struct history *history, const struct thread_ref *thread);
struct track *history_task(struct history *history, const struct track *thread, uint64_t task);

/* The track of a thread that the kernel named, or NULL if it has no events. */
struct track *history_find_thread(const struct history *history, const struct thread_ref *thread);

/* Appends a zeroed record of `size` bytes, which starts with its interval. */
void *history_add(struct history *history, struct interval_list *list, size_t size, int64_t start,
                  int64_t end);

/* Makes a thread's states end by `ts`. */
void history_cut_states(struct history *history, struct track *thread, int64_t ts);

/* Appends a copy of a span's record. */
struct span_record *history_add_span(struct history *history, struct interval_list *list,
                                     const struct span_record *span);

/* Links a filled-in hop to the earlier ones of its flow and of its id. */
void history_link_hop(struct history *history, struct hop *hop);

/*
 * Frees what ended before `horizon`, and the spans and states that are shorter than the floor. It
 * spares what overlaps the windows, which may be none, and the next hops of the flows there.
 */
void history_forget(struct history *history, int64_t horizon, struct window_list *spared);
void history_free(struct history *history);

#endif
