/*
 * The distribution of any number of durations, in a few KiB. Empty when zeroed.
 *
 * The first few are kept as they are. After that each octave has 64 buckets, so the middle of a
 * bucket is within 0.8 % of any value in it.
 */
#ifndef LIBANALYSIS_DISTRIBUTION_H
#define LIBANALYSIS_DISTRIBUTION_H

#include <stdbool.h>
#include <stdint.h>

#include "common/alloc.h"

enum {
    OCTAVE_BITS = 6,
    DISTRIBUTION_MAX_BINS = 24,
};

struct distribution {
    uint64_t count;
    int64_t min, max;
    uint32_t first_bucket, bucket_count;
    uint32_t *buckets;
    __int128 sum;
    ARRAY(int64_t) few;      /* in order; used while there are no buckets */
    ARRAY(uint32_t) carries; /* a bucket's number, each time its counter wrapped */
};

/* The durations with from <= duration <= to. */
struct distribution_bin {
    int64_t from, to;
    uint64_t count;
};

/* The nearest-rank percentile of a distribution that is not empty. */
int64_t distribution_percentile(const struct distribution *distribution, double percent);

/* Cuts the range from `min` to `max` into bins of growing width. Returns their number. */
size_t distribution_bins(const struct distribution *distribution, int64_t min, int64_t max,
                         struct distribution_bin bins[DISTRIBUTION_MAX_BINS]);

/* Afterwards `into` is as if it had been given the durations of both. */
void distribution_merge(struct distribution *into, const struct distribution *other);

/*
 * For durations that come counted by distribution_bucket(). Set `min`, `max` and `sum` first.
 * Returns false if the bucket lies outside that range.
 */
bool distribution_add_bucket(struct distribution *distribution, uint64_t bucket, uint64_t count);

/* How many durations are at most `limit`. A bucket counts as its middle. */
uint64_t distribution_count_to(const struct distribution *distribution, int64_t limit);

void distribution_free(struct distribution *distribution);

void distribution_add_slowly(struct distribution *distribution, int64_t duration);

static inline uint32_t distribution_bucket(int64_t duration)
{
    int shift = 63 - OCTAVE_BITS - __builtin_clzll((uint64_t)duration | 1U << OCTAVE_BITS);
    return (uint32_t)((shift << OCTAVE_BITS) + (duration >> shift));
}

/* `duration` is not negative. */
static inline void distribution_add(struct distribution *distribution, int64_t duration)
{
    if (duration < distribution->min || distribution->count == 0)
        distribution->min = duration;
    if (duration > distribution->max)
        distribution->max = duration;
    distribution->count++;
    distribution->sum += duration;

    uint32_t place = distribution_bucket(duration) - distribution->first_bucket;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): with no buckets, the count is 0 */
    if (place < distribution->bucket_count && distribution->buckets[place] < UINT32_MAX)
        distribution->buckets[place]++;
    else
        distribution_add_slowly(distribution, duration);
}

#endif
