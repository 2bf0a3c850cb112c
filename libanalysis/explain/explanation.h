/* Instances, each set beside a typical one and given its causes. */
#ifndef LIBANALYSIS_EXPLAIN_EXPLANATION_H
#define LIBANALYSIS_EXPLAIN_EXPLANATION_H

#include "libanalysis/explain/cause.h"

enum {
    TYPICAL_SAMPLE_SIZE = 128 /* enough for selection_query.sample */
};

struct explanation {
    struct breakdown *slow;          /* with the typical one's times in it */
    const struct breakdown *typical; /* NULL if there is no other */
    int64_t median;
    bool ordinary; /* it is not much slower than the median: diagnose() gives its largest parts */
};

struct explanations {
    ARRAY(struct explanation) all; /* in the order of the instances */
    ARRAY(struct breakdown *) breakdowns;
};

/* Reads the trace once more. The instances belong to `selection`. Returns 0 or -errno. */
int explanations_make(struct explanations *explanations, struct intern_pool *pool,
                      const struct input_config *config, const struct selection *selection,
                      const instance_list *instances, bool with_slices);
void explanations_free(struct explanations *explanations);

/* Compares a breakdown with a typical one, which may be NULL. */
struct explanation explanation_of(struct breakdown *slow, const struct breakdown *typical);

#endif
