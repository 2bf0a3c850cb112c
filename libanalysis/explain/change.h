/* What differs between two traces. */
#ifndef LIBANALYSIS_EXPLAIN_CHANGE_H
#define LIBANALYSIS_EXPLAIN_CHANGE_H

#include "libanalysis/explain/tail.h"

/* The tail of the same name and group in another trace, or NULL. */
const struct tail *tails_find(const struct tails *tails, const struct population *like);

/* How one mean breakdown differs from another. */
struct change {
    struct breakdown *breakdown; /* with the earlier times as the typical ones */
    cause_list causes;           /* what changed by at least `percent` of the whole */
};

struct change change_between(const struct breakdown *now, const struct breakdown *before,
                             int percent);
void change_free(struct change *change);

#endif
