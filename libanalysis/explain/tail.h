/* The slowest share of a population, with every instance in it explained and grouped by cause. */
#ifndef LIBANALYSIS_EXPLAIN_TAIL_H
#define LIBANALYSIS_EXPLAIN_TAIL_H

#include "libanalysis/explain/explanation.h"
#include "libanalysis/explain/telling.h"

enum {
    TAIL_MAX_INSTANCES = 131072, /* for selection_query.slowest */
    TAIL_SAMPLE_SIZE = 4096,     /* for selection_query.sample */
};

/* An instance that a cause made slower. */
struct tail_hit {
    uint64_t serial; /* of the instance */
    int64_t duration, excess;
    bool in_tail;
};

struct tail_cause {
    struct cause cause;         /* as found in: */
    struct explanation example; /* the instance that it cost most */
    int64_t example_excess;
    bool chains_vary;    /* only the last link holds for all of its instances */
    bool places_vary;    /* it struck in more than one program */
    int64_t excess;      /* over all of the tail */
    uint64_t count;      /* instances of the tail */
    uint64_t in_backlog; /* of those: they were queued behind several others */
    int64_t percentile_without;
    ARRAY(struct tail_hit) hits;
};

struct tail {
    const struct population *population;
    uint64_t count;         /* instances in it */
    uint64_t ordinary;      /* of those: they are not unusual, and have no cause */
    bool cut;               /* it would have had more than the selection has ranked */
    int64_t threshold;      /* the duration of its fastest */
    int64_t median, excess; /* by how much they exceed the median, together */
    double percent;         /* 99, or more for a smaller tail */
    int64_t percentile;
    uint64_t with_losses;              /* instances during which events were lost */
    ARRAY(struct tail_cause *) causes; /* the largest first */
    struct map by_signature;           /* the same, until the pass is over */
    trait_list telling;
    struct breakdown *mean, *middle; /* of the tail, and of instances near the median */
    ARRAY(struct explanation) worst; /* the slowest first */
};

struct tails {
    ARRAY(struct tail) all; /* one for each ranked population that has a complete instance */
    struct map breakdowns;  /* how many examples use each that is kept */
};

struct tail_request {
    double fraction; /* from 0 to 1 */
    size_t worst;    /* how many of the slowest to keep */
    bool with_slices;
};

/* The largest fraction for which --keep-slow has stored every tail whole; otherwise 1. */
double tails_stored_fraction(const struct selection *selection);

/* Reads the trace once more. The selection must rank each population. Returns 0 or -errno. */
int tails_make(struct tails *tails, struct intern_pool *pool, const struct input_config *config,
               const struct selection *selection, const struct tail_request *request);
void tails_free(struct tails *tails);

#endif
