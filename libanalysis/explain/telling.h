/* Finds the field values, hosts, processes and periods that set slow instances apart. */
#ifndef LIBANALYSIS_EXPLAIN_TELLING_H
#define LIBANALYSIS_EXPLAIN_TELLING_H

#include "libanalysis/explain/breakdown.h"

enum trait_type {
    TRAIT_FIELD,
    TRAIT_HOST,
    TRAIT_PROCESS,
    TRAIT_PERIOD,
};

struct trait {
    enum trait_type type;
    struct tbus_field_value field;   /* its name and text are the pool's */
    const struct thread_ref *thread; /* one of that host or process */
    int64_t from, to;                /* of a period */
    uint64_t slow, others;           /* the instances that have it, of those that were counted */
    double slow_share, share;        /* of the slow instances, and of all, from 0 to 1 */
    double evidence;                 /* the logarithm of how unlikely that is by chance */
    uint64_t last_counted;
};

typedef ARRAY(struct trait) trait_list;

/* Empty when zeroed. */
struct trait_counts {
    struct map traits;
    ARRAY(int64_t) slow_starts, other_starts;
    bool sampled_in_runs; /* the others are what --keep-slow stored, and so not spread evenly */
};

/* Counts the traits of a slow instance, or of one from a fair sample of the others. */
void traits_count(struct trait_counts *counts, struct intern_pool *pool,
                  const struct breakdown *breakdown, bool slow);

/* The traits that chance does not explain, the clearest first. `total` counts all instances. */
trait_list traits_telling(const struct trait_counts *counts, uint64_t total, bool with_period);

void trait_counts_free(struct trait_counts *counts);

#endif
