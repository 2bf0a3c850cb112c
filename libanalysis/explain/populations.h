/*
 * Gathers instances into the populations of a selection, from several threads at once. Each thread
 * counts in tallies of its own, and takes the lock only for the few instances that may be kept.
 * The order in which they come makes no difference.
 */
#ifndef LIBANALYSIS_EXPLAIN_POPULATIONS_H
#define LIBANALYSIS_EXPLAIN_POPULATIONS_H

#include "libanalysis/explain/instances.h"

/* Set the first two, and leave the rest zero. */
struct populations {
    struct selection *selection;
    const struct selection_query *query;
    pthread_mutex_t lock;
    struct map by_key;
    size_t groups;
    bool began_at; /* some instance began exactly at the moment that the query gives */
    bool too_many;
};

/* What one thread has seen of a population. */
struct population_tally {
    struct population *population;
    bool is_ranked; /* a copy, since other threads keep writing to the population */
    struct distribution durations;
    uint64_t stored, chosen;
    struct instance first;
    int64_t least_lot, least_duration; /* that the sample and the ranking might still take */
};

/* An instance that may win a place, and waits until its thread has the lock. */
struct candidacy {
    struct population_tally *tally;
    struct instance instance;
    bool for_sample, for_ranking;
};

/* One thread's. Set the first three, and leave the rest zero. */
struct population_tallies {
    struct populations *all;
    const struct selection_query *query; /* a copy, since other threads keep writing to `all` */
    size_t share;
    struct map by_key;
    ARRAY(struct candidacy) waiting;
    bool too_many;
};

/* NULL if there are too many. `group` may be NULL. Its text and `name` are the pool's. */
struct population_tally *tallies_find(struct population_tallies *tallies, const char *name,
                                      enum span_type type, const struct tbus_field_value *group);

/* One that is not `chosen` only serves for comparison. */
void tallies_add(struct population_tallies *tallies, struct population_tally *tally,
                 const struct instance *instance, bool chosen);

/* `is_unfinished` if it lacks only its end, and no loss may have held that. */
void tallies_add_incomplete(struct population_tallies *tallies, struct population_tally *tally,
                            const struct instance *instance, bool is_unfinished);

/* Once all the threads are done: adds them to their populations, and frees them. */
void tallies_finish(struct population_tallies *tallies);

/* After that, puts everything in order. */
void populations_finish(struct populations *all);

#endif
