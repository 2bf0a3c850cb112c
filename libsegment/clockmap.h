/* Converts between ticks and the kernel's clocks, along straight lines between samples. */
#ifndef LIBSEGMENT_CLOCKMAP_H
#define LIBSEGMENT_CLOCKMAP_H

#include "common/alloc.h"
#include "common/ticks.h"

/* Empty when zeroed. Samples rise in ticks and in CLOCK_MONOTONIC. */
struct clockmap {
    ARRAY(struct clock_sample) samples;
    uint64_t ticks_per_second; /* for times before the first sample and after the last */
};

/* Returns false, and adds nothing, if the sample is known or contradicts its neighbours. */
bool clockmap_add(struct clockmap *map, const struct clock_sample *sample);

/* How many samples have at[column] <= value. `column` is COLUMN_TICKS or COLUMN_MONOTONIC. */
size_t clockmap_rank(const struct clockmap *map, enum clock_column column, int64_t value);

/* The samples that convert every value from `first` to `last`: `*count` of them. */
const struct clock_sample *clockmap_around(const struct clockmap *map, enum clock_column column,
                                           uint64_t first, uint64_t last, size_t *count);

/* One straight piece of a conversion, good for first <= value <= last. */
struct clock_line {
    int64_t first, last;
    int64_t from, to; /* a point on it */
    uint64_t slope;   /* in units of 2^-CLOCK_SLOPE_BITS */
};

enum {
    CLOCK_SLOPE_BITS = 48
};

/* The piece that holds `value`. `from` is COLUMN_TICKS or COLUMN_MONOTONIC. */
struct clock_line clockmap_line(const struct clockmap *map, enum clock_column from,
                                enum clock_column to, int64_t value);

static inline int64_t clock_line_at(const struct clock_line *line, int64_t value)
{
    __int128 run = (int64_t)((uint64_t)value - (uint64_t)line->from);
    __int128 rise = run * (int64_t)line->slope;
    /* In halves, because AMD's double shift is slow. */
    return (int64_t)((uint64_t)line->to + ((uint64_t)(rise >> 64) << (64 - CLOCK_SLOPE_BITS)) +
                     ((uint64_t)rise >> CLOCK_SLOPE_BITS));
}

int64_t clockmap_convert(const struct clockmap *map, enum clock_column from, enum clock_column to,
                         int64_t value);

void clockmap_free(struct clockmap *map);

#endif
