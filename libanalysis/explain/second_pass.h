/* Runs the second pass as narrowly, and on as many cores, as the trace allows. */
#ifndef LIBANALYSIS_EXPLAIN_SECOND_PASS_H
#define LIBANALYSIS_EXPLAIN_SECOND_PASS_H

#include "libanalysis/explain/breakdown.h"

/* Like breakdowns_make(). `done` is called on this thread, in an order that no timing affects. */
int second_pass_run(struct intern_pool *pool, const struct input_config *config,
                    const struct selection *selection, const struct breakdown_request *request);

#endif
