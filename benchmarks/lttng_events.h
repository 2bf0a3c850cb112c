/* LTTng-UST's tracepoint provider for tracer.h. LTTng includes this file many times over. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER bench
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "benchmarks/lttng_events.h"

#if !defined(BENCHMARKS_LTTNG_EVENTS_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define BENCHMARKS_LTTNG_EVENTS_H

#include <lttng/tracepoint.h>

/* clang-format off */
#define NUMBER(name, value) lttng_ust_field_integer(uint64_t, name, value)
#define MARK(name) LTTNG_UST_TRACEPOINT_EVENT(bench, name, LTTNG_UST_TP_ARGS(uint64_t, n), \
                                              LTTNG_UST_TP_FIELDS(NUMBER(n, n)))

MARK(mark) MARK(off) MARK(begin)
MARK(m0) MARK(m1) MARK(m2) MARK(m3) MARK(m4) MARK(m5) MARK(m6) MARK(m7) MARK(m8) MARK(m9)

LTTNG_UST_TRACEPOINT_EVENT(bench, end, LTTNG_UST_TP_ARGS(), LTTNG_UST_TP_FIELDS())

LTTNG_UST_TRACEPOINT_EVENT(bench, text, LTTNG_UST_TP_ARGS(uint64_t, n, const char *, text),
    LTTNG_UST_TP_FIELDS(NUMBER(n, n) lttng_ust_field_string(text, text)))

LTTNG_UST_TRACEPOINT_EVENT(bench, wide, LTTNG_UST_TP_ARGS(uint64_t, n),
    LTTNG_UST_TP_FIELDS(NUMBER(a, n) NUMBER(b, n + 1) NUMBER(c, n + 2) NUMBER(d, n + 3)
                        NUMBER(e, n + 4) NUMBER(f, n + 5) NUMBER(g, n + 6) NUMBER(h, n + 7)))

LTTNG_UST_TRACEPOINT_EVENT(bench, real, LTTNG_UST_TP_ARGS(double, value),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_float(double, value, value)))
/* clang-format on */

#endif

#include <lttng/tracepoint-event.h>
