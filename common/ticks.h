/* The CPU's counter, and samples of it against the kernel's clocks. */
#ifndef COMMON_TICKS_H
#define COMMON_TICKS_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

/* The clocks' numbers are those of enum tbus_timebase. */
enum clock_column {
    COLUMN_TICKS,
    COLUMN_MONOTONIC,
    COLUMN_RAW,
    COLUMN_BOOT,
    COLUMN_REAL,
    CLOCK_COUNT
};

/* One instant, on every clock. */
struct clock_sample {
    int64_t at[CLOCK_COUNT];
};

static inline uint64_t tbus_counter(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
#error "tracebus supports x86-64 and aarch64"
#endif
}

/* Waits for earlier loads, so that "received" is never stamped before "sent". */
static inline uint64_t tbus_counter_ordered(void)
{
#if defined(__x86_64__)
    __asm__ volatile("lfence" ::: "memory");
#else
    __asm__ volatile("isb" ::: "memory");
#endif
    return tbus_counter();
}

static inline int64_t tbus_clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static inline int64_t tbus_monotonic_ns(void)
{
    return tbus_clock_ns(CLOCK_MONOTONIC);
}

struct clock_sample tbus_clock_sample(void);

/* What this process's time namespace adds to CLOCK_MONOTONIC. */
int64_t tbus_time_namespace_offset(void);

/* Whether the kernel keeps its own time by the counter, and so vouches for it on every CPU. */
bool tbus_counter_is_trusted(void);

#endif
