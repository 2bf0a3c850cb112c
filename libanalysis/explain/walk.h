/*
 * The state of the walk along one instance's critical path, and its three mutually recursive parts.
 * path.c follows flows and async.c async spans. Both walk backwards, since only a reply shows which
 * of several calls was the last. They give each stretch of the instance to one track, and account.c
 * divides that stretch by the track's spans and states.
 */
#ifndef LIBANALYSIS_EXPLAIN_WALK_H
#define LIBANALYSIS_EXPLAIN_WALK_H

#include "libanalysis/explain/activity.h"
#include "libanalysis/explain/habits.h"

enum {
    WALK_MAX_CALLERS = 16,          /* tracks that wait for one another */
    WALK_MAX_NESTING = 64,          /* calls and async spans within one another */
    HOPS_SEARCHED = 256,            /* along one flow, for its previous or next visit */
    SHORTEST_WAIT_FOLLOWED = 50000, /* nanoseconds, if only its waker is known */
};

struct walk {
    struct intern_pool *pool;
    struct history *history;
    struct breakdown *breakdown;
    uint64_t serial; /* unique to this walk */
    bool with_slices;
    const struct span_record *root_span; /* one of these two is set */
    const struct hop *root_end;
    const struct track *callers[WALK_MAX_CALLERS];
    size_t caller_count, nesting;
    int64_t cutoff; /* work that outlasts its caller is walked whole, but counts only up to here */
    enum doubt doubt; /* about the call whose queues are being accounted for */
    struct habits *habits;
    bool learns;            /* the instance is a typical one */
    interval_array scratch; /* a stack: each user leaves it as it found it */
};

/* A track's place in the tree. Of its spans only those within `base`, if that is set, are shown. */
struct location {
    struct part *part;
    struct track *track;
    const struct span_record *base;
};

/* Breaks down the instance that `root_span` or `root_end` stands for. `track` is where that is. */
void walk_instance(struct walk *walk, struct track *track);

bool walk_is_caller(const struct walk *walk, const struct track *track);

/* Gives the time between two moments to a leaf. */
void account_leaf(struct walk *walk, struct part *leaf, int64_t from, int64_t to);

/* Divides it by what a track was doing. */
void account_track(struct walk *walk, struct location where, int64_t from, int64_t to);

/*
 * Gives it to a wait of this kind for `thread`, with that thread's work beneath where it held up.
 */
void account_wait(struct walk *walk, struct part *parent, enum part_kind kind, struct track *thread,
                  int64_t from, int64_t to);

/* The part for the innermost span of a track at one moment. */
struct part *account_locate(struct walk *walk, struct location where, int64_t ts);

/* Gives the time to a track, except where it was waiting for a call. */
void path_stay(struct walk *walk, struct location where, int64_t from, int64_t to);

/* The end of a track's work on a flow. */
struct departure {
    const struct hop *hop; /* the flow's last on that track; NULL if there is no such track */
    int64_t at;
    int64_t overrun; /* how much longer the track stayed in the span of that work */
    enum doubt doubt;
    bool woke; /* the kernel recorded that it woke the receiver then */
};

/* Follows a flow backwards to its begin, to a caller or to `floor`. Returns the moment reached. */
int64_t path_follow(struct walk *walk, struct part *parent, struct departure last, int64_t floor);

/* Gives the time before `arrival` to the queue of its track. */
void path_queue(struct walk *walk, struct part *parent, const struct hop *arrival, int64_t from,
                int64_t to);

/* Breaks down the async span that `end` ends, from `floor` on, as a child of `parent`. */
void async_follow(struct walk *walk, struct part *parent, const struct hop *end, int64_t floor,
                  enum doubt doubt);

/* Divides the time before a hop among the async spans and flows that share its id. */
void async_divide(struct walk *walk, struct part *parent, const struct hop *next, int64_t from,
                  int64_t to);

#endif
