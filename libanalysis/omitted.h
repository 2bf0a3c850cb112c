/* The sums that `writerd --keep-slow` stores of the spans that it leaves out. */
#ifndef LIBANALYSIS_OMITTED_H
#define LIBANALYSIS_OMITTED_H

#include "common/kinds.h"
#include "libanalysis/distribution.h"
#include "libanalysis/spans.h"

/* Of one name and process, since the previous sum. */
struct omitted_sum {
    char name[TBUS_MAX_NAME + 1];
    enum span_type type; /* SPAN_NESTED stands for backdated spans too */
    uint32_t pid;
    struct distribution durations;
};

/*
 * Returns false unless the event is a sound `tracebus.omitted` notice whose spans pass the filter.
 * None passes a filter of tids. Add the durations to others with distribution_merge(), and free
 * them.
 */
bool omitted_sum_read(struct omitted_sum *sum, const struct tbus_event *event,
                      const struct input_filter *filter);

#endif
