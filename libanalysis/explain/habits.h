/*
 * What typical instances show of a request's shape. One slow instance cannot tell a call from work
 * that was handed off and happened to end at the same moment, but its ordinary peers often can.
 */
#ifndef LIBANALYSIS_EXPLAIN_HABITS_H
#define LIBANALYSIS_EXPLAIN_HABITS_H

#include "libanalysis/explain/history.h"

/* Spans are known by their interned names. NULL stands for the time outside any span. */
struct habits {
    struct map traits; /* by a span and enum habit */
    struct map within; /* by the span of a visit and the span that it lay within: a count */
};

/* Notes what the finished breakdown of a typical instance waited for. */
void habits_learn_path(struct habits *habits, const struct breakdown *breakdown, bool of_flow);

/*
 * Notes a visit that began while its flow's holder was in `span`, and whether it ended there too.
 */
void habits_learn_visit(struct habits *habits, const char *visit, const char *span, bool within);

/* Whether a span is usually spent waiting for calls. */
bool habits_waits(const struct habits *habits, const char *span);

/* How often the span of a visit was on the critical path. */
size_t habits_times_awaited(const struct habits *habits, const char *visit);

/* Whether typical instances have such a visit, and it seldom begins and ends within `span`. */
bool habits_is_apart_from(const struct habits *habits, const char *visit, const char *span);

void habits_free(struct habits *habits);

#endif
