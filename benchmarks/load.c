/*
 * Times one kind of work through one tracer: load METHOD WORK COUNT [PER_SECOND]
 *
 *   mean   a tight loop, or with PER_SECOND a paced one
 *   tail   every iteration between two ordered reads of the counter
 *   cold   the same, with the caches emptied before each
 *
 * It waits for a line of input, prints JSON, and waits for the input to end. "rdtsc" is the CPU
 * time of a bare loop of counter reads, taken in this process just before and just after.
 */
#include <string.h>

#include "benchmarks/callee.h"
#include "benchmarks/tracer.h"
#include "common/ticks.h"

enum {
    BASELINE_READS = 5000000,
    EVICTION_SIZE = 96 << 20,
    PACE_STEP = 100,
};

#define ALWAYS_INLINE static inline __attribute__((always_inline))

static uint64_t events; /* emitted */

ALWAYS_INLINE void keep(uint64_t value)
{
    __asm__ volatile("" : : "r"(value));
}

ALWAYS_INLINE uint64_t scramble(uint64_t n)
{
    n = (n ^ n >> 30) * 0xbf58476d1ce4e5b9U;
    return (n ^ n >> 27) * 0x94d049bb133111ebU;
}

static const char *const paths[] = {"/api/v2/users/profile",
                                    "/api/v2/search?q=ring+buffer",
                                    "/health",
                                    "/static/img/logo-2x.png",
                                    "/api/v2/orders/checkout",
                                    "/metrics",
                                    "/api/v2/cart",
                                    "/login"};

/* Each returns how many events it emitted. */

ALWAYS_INLINE int nothing(uint64_t n)
{
    keep(n);
    return 0;
}

ALWAYS_INLINE int rdtsc(uint64_t n)
{
    keep(tbus_counter());
    return 0;
}

ALWAYS_INLINE int gettime(uint64_t n)
{
    keep((uint64_t)tbus_monotonic_ns());
    return 0;
}

ALWAYS_INLINE int mark(uint64_t n)
{
    EMIT_MARK(mark, n);
    return 1;
}

ALWAYS_INLINE int disabled(uint64_t n)
{
    EMIT_MARK(off, n);
    return 0;
}

ALWAYS_INLINE int span(uint64_t n)
{
    EMIT_SPAN(n);
    return 2;
}

ALWAYS_INLINE int text(uint64_t n)
{
    EMIT_TEXT(n, paths[n % 2]);
    return 1;
}

ALWAYS_INLINE int triple(uint64_t n)
{
    EMIT_TRIPLE(n);
    return 1;
}

ALWAYS_INLINE int wide(uint64_t n)
{
    EMIT_WIDE(n);
    return 1;
}

ALWAYS_INLINE int call(uint64_t n)
{
    callee(n);
    return 2;
}

ALWAYS_INLINE int stack(uint64_t n)
{
    EMIT_STACK();
    return 1;
}

/* Fourteen sites in random order, with random values. The mispredicted choice is in the figure. */
ALWAYS_INLINE int mixed(uint64_t n)
{
    uint64_t dice = scramble(n), value = dice >> 32;
    /* clang-format off */
    switch (dice >> 28 & 15) {
    case 0: EMIT_MARK(m0, value % 2); return 1;
    case 1: EMIT_MARK(m1, value % 10); return 1;
    case 2: EMIT_MARK(m2, value % 100); return 1;
    case 3: EMIT_MARK(m3, value % 1500); return 1;
    case 4: EMIT_MARK(m4, value % 65536); return 1;
    case 5: EMIT_MARK(m5, value % 1000000); return 1;
    case 6: EMIT_MARK(m6, value); return 1;
    case 7: EMIT_MARK(m7, dice); return 1;
    case 8: EMIT_MARK(m8, n); return 1;
    case 9: EMIT_MARK(m9, value % 4096); return 1;
    case 10: EMIT_TEXT(value % 600, paths[value >> 20 & 7]); return 1;
    case 11: EMIT_REAL((double)value / 1e9); return 1;
    case 12: EMIT_WIDE(value % 256); return 1;
    default: EMIT_SPAN(value % 64); return 2;
    }
    /* clang-format on */
}

ALWAYS_INLINE void loop(int (*work)(uint64_t), uint64_t from, uint64_t to)
{
    uint64_t emitted = 0;
    for (uint64_t n = from; n < to; n++)
        emitted += (uint64_t)work(n);
    events += emitted;
}

ALWAYS_INLINE uint64_t time_one(int (*work)(uint64_t), uint64_t n)
{
    uint64_t start = tbus_counter_ordered();
    int emitted = work(n);
    uint64_t ticks = tbus_counter_ordered() - start;
    events += (uint64_t)emitted;
    return ticks;
}

#define WORKS(X) \
    X(nothing)   \
    X(rdtsc)     \
    X(gettime) X(mark) X(disabled) X(span) X(text) X(triple) X(wide) X(call) X(stack) X(mixed)
#define DEFINE(work)                                                                           \
    __attribute__((noinline, aligned(64))) static void work##_loop(uint64_t from, uint64_t to) \
    {                                                                                          \
        loop(work, from, to);                                                                  \
    }                                                                                          \
    static uint64_t work##_once(uint64_t n)                                                    \
    {                                                                                          \
        return time_one(work, n);                                                              \
    }
WORKS(DEFINE)

#define LIST(work) {#work, work##_loop, work##_once},
static const struct work {
    const char *name;
    void (*loop)(uint64_t from, uint64_t to);
    uint64_t (*once)(uint64_t n);
} works[] = {WORKS(LIST){NULL}};

static double nanoseconds_each(void (*run)(uint64_t, uint64_t), uint64_t count)
{
    int64_t start = tbus_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    run(0, count);
    return (double)(tbus_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start) / (double)count;
}

static void measure_mean(const struct work *work, uint64_t count, double per_second)
{
    int64_t start = tbus_monotonic_ns(), cpu = tbus_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    uint64_t step = per_second > 0 ? PACE_STEP : count;
    for (uint64_t n = 0; n < count; n += step) {
        while (per_second > 0 &&
               (double)(tbus_monotonic_ns() - start) < (double)n * SECOND / per_second)
            continue;
        work->loop(n, n + step);
    }
    printf("\"ns\": %.4f, \"cpu_ns\": %.4f, ",
           (double)(tbus_monotonic_ns() - start) / (double)count,
           (double)(tbus_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu) / (double)count);
}

static int ascending(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) -
           (*(const uint32_t *)a < *(const uint32_t *)b);
}

static void measure_tail(const struct work *work, uint64_t count, bool cold)
{
    static volatile uint8_t eviction[EVICTION_SIZE];
    uint32_t *ticks = malloc(count * sizeof *ticks);
    if (!ticks)
        abort();
    memset(ticks, 0xff, count * sizeof *ticks);
    int64_t start = tbus_monotonic_ns();
    uint64_t first = tbus_counter();
    for (uint64_t n = 0; n < count; n++) {
        for (size_t at = 0; cold && at < sizeof eviction; at += 64)
            eviction[at]++;
        ticks[n] = (uint32_t)work->once(n);
    }
    double scale = (double)(tbus_monotonic_ns() - start) / (double)(tbus_counter() - first);
    qsort(ticks, count, sizeof *ticks, ascending);
    for (const double *rank = (const double[]){50, 90, 99, 99.9, 99.99, 0}; *rank > 0; rank++)
        printf("\"p%g\": %.1f, ", *rank, ticks[(size_t)((double)count * *rank / 100)] * scale);
    printf("\"max\": %.1f, ", ticks[count - 1] * scale);
    free(ticks);
}

int main(int argc, char **argv)
{
    const struct work *work = works;
    while (argc > 3 && work->name && strcmp(work->name, argv[2]) != 0)
        work++;
    uint64_t count = argc > 3 ? strtoull(argv[3], NULL, 10) : 0;
    if (count == 0 || !work->name || TRACER_OPEN() != 0) {
        fputs("usage: load mean|tail|cold WORK COUNT [PER_SECOND]\n", stderr);
        return 2;
    }
    work->once(0);
    puts("ready");
    fflush(stdout);
    if (getchar() == EOF)
        return 0;

    uint64_t reads = count < BASELINE_READS ? count : BASELINE_READS;
    double before = nanoseconds_each(rdtsc_loop, reads);
    putchar('{');
    if (strcmp(argv[1], "mean") == 0)
        measure_mean(work, count, argc > 4 ? strtod(argv[4], NULL) : 0);
    else
        measure_tail(work, count, strcmp(argv[1], "cold") == 0);
    double after = nanoseconds_each(rdtsc_loop, reads);
    printf("\"rdtsc\": %.4f, \"emitted\": %" PRIu64 "}\n", before < after ? before : after, events);
    fflush(stdout);
    getchar();
    return 0;
}
