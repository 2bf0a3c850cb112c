/* The groups of causes in a tail, and the breakdowns that they keep as examples. */
#ifndef LIBANALYSIS_EXPLAIN_TAIL_CAUSES_H
#define LIBANALYSIS_EXPLAIN_TAIL_CAUSES_H

#include "libanalysis/explain/tail.h"

/* A breakdown, which may be NULL, is freed when its last user releases it. */
void tails_hold(struct tails *tails, const struct breakdown *breakdown);
void tails_release(struct tails *tails, const struct breakdown *breakdown);

/* Replaces the explanation in `place`, and holds the breakdowns of the new one. */
void tails_keep(struct tails *tails, struct explanation *place,
                const struct explanation *explanation);

/* Adds one cause of one instance to its group. */
void tail_causes_add(struct tails *tails, struct tail *tail, const struct cause *cause,
                     const struct explanation *explanation, struct tail_hit hit);

/* Merges the groups that are one cause, estimates the percentile without each, and sorts them. */
void tail_causes_finish(struct tails *tails, struct tail *tail);

void tail_cause_free(struct tails *tails, struct tail_cause *cause);

#endif
