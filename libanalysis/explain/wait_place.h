/* Where a thread waited, and for whom: as it was recorded, or else from the evidence round it. */
#ifndef LIBANALYSIS_EXPLAIN_WAIT_PLACE_H
#define LIBANALYSIS_EXPLAIN_WAIT_PLACE_H

#include "libanalysis/explain/walk.h"

/* For a state of the kind PART_BLOCKED. */
struct part_key wait_part_key(const struct walk *walk, struct track *thread,
                              const struct state_record *state);

/*
 * The kernel reports a yield as a preemption. Returns the place of the yield if the instance's
 * samples round this state show one, or else NULL.
 */
const struct code_place *yield_place(const struct walk *walk, struct track *thread,
                                     const struct state_record *state);

#endif
