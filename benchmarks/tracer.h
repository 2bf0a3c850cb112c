/* The same events through each tracer, chosen when load.c is compiled. */
#ifndef BENCHMARKS_TRACER_H
#define BENCHMARKS_TRACER_H

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(WITH_LTTNG)

#include "benchmarks/lttng_events.h"

#define TRACER_OPEN() 0
#define EMIT_MARK(name, n) lttng_ust_tracepoint(bench, name, n)
#define EMIT_SPAN(n)                           \
    do {                                       \
        lttng_ust_tracepoint(bench, begin, n); \
        lttng_ust_tracepoint(bench, end);      \
    } while (0)
#define EMIT_TEXT(n, string) lttng_ust_tracepoint(bench, text, n, string)
#define EMIT_WIDE(n) lttng_ust_tracepoint(bench, wide, n)
#define EMIT_REAL(value) lttng_ust_tracepoint(bench, real, value)

#elif defined(WITH_FPRINTF)

#include "common/ticks.h"

static FILE *log_file;

#define TRACER_OPEN() (!(log_file = fopen(getenv("BENCH_LOG"), "w")))
#define LOG(format, ...) fprintf(log_file, "%" PRId64 format "\n", tbus_monotonic_ns(), __VA_ARGS__)
#define EMIT_MARK(name, n) LOG(" " #name " %" PRIu64, n)
#define EMIT_SPAN(n) (LOG(" begin %" PRIu64, n), LOG(" %s", "end"))
#define EMIT_TEXT(n, string) LOG(" text %" PRIu64 " %s", n, string)
#define EMIT_WIDE(n)                                                                             \
    LOG(" wide %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 \
        " %" PRIu64,                                                                             \
        n, (n) + 1, (n) + 2, (n) + 3, (n) + 4, (n) + 5, (n) + 6, (n) + 7)
#define EMIT_REAL(value) LOG(" real %g", value)

#else

#if defined(WITH_UFTRACE)
#define TBUS_DISABLE
#define TRACER_OPEN() 0
#elif defined(WITH_XRAY_FDR)
#define TBUS_DISABLE
#define TRACER_OPEN() start_fdr()

/* XRay's header is for C++ alone. */
int __xray_log_select_mode(const char *mode),
    __xray_log_init_mode(const char *mode, const char *flags);
int __xray_patch(void), __xray_log_finalize(void), __xray_log_flushLog(void);

static inline void finish_fdr(void)
{
    __xray_log_finalize();
    __xray_log_flushLog();
}

static inline int start_fdr(void)
{
    __xray_log_select_mode("xray-fdr");
    __xray_log_init_mode("xray-fdr", "");
    return __xray_patch() != 1 || atexit(finish_fdr) != 0;
}
#else
#define TRACER_OPEN() tbus_open(NULL)
#endif

#include <tracebus/bus.h>

#define EMIT_STACK() TBUS_STACK("stack")
#define EMIT_TRIPLE(n) \
    TBUS_MARK("triple", TBUS_U64("a", n), TBUS_U64("b", (n) + 1), TBUS_U64("c", (n) + 2))
#define EMIT_MARK(name, n) TBUS_MARK(#name, TBUS_U64("n", n))
#define EMIT_SPAN(n)                          \
    do {                                      \
        TBUS_SCOPE("span", TBUS_U64("n", n)); \
    } while (0)
#define EMIT_TEXT(n, string) TBUS_MARK("text", TBUS_U64("n", n), TBUS_STR("text", string))
#define EMIT_WIDE(n)                                                                    \
    TBUS_MARK("wide", TBUS_U64("a", n), TBUS_U64("b", (n) + 1), TBUS_U64("c", (n) + 2), \
              TBUS_U64("d", (n) + 3), TBUS_U64("e", (n) + 4), TBUS_U64("f", (n) + 5),   \
              TBUS_U64("g", (n) + 6), TBUS_U64("h", (n) + 7))
#define EMIT_REAL(value) TBUS_COUNTER("real", value)

#endif

/* Only tracebus is timed on these. */
#ifndef EMIT_STACK
#define EMIT_STACK() abort()
#define EMIT_TRIPLE(n) abort()
#endif

#endif
