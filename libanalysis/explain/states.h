/* Turns the model's intervals of a thread into the history's records of its states. */
#ifndef LIBANALYSIS_EXPLAIN_STATES_H
#define LIBANALYSIS_EXPLAIN_STATES_H

#include "libanalysis/explain/history.h"

enum part_kind state_kind_of(const struct thread_interval *interval);

/* Copies what the thread of `track` waited for. The state must have its times already. */
void state_describe(struct state_record *state, struct intern_pool *pool, const struct track *track,
                    const struct thread_interval *interval);

#endif
