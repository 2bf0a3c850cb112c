#include "libanalysis/distribution.h"

#include <math.h>
#include <string.h>

enum {
    OCTAVE = 1 << OCTAVE_BITS,
    MOST_KEPT = 64,
};

static uint64_t bucket_start(uint32_t bucket)
{
    if (bucket < OCTAVE)
        return bucket;
    return (uint64_t)(OCTAVE + bucket % OCTAVE) << (bucket / OCTAVE - 1);
}

/* Widens the buckets, by whole octaves, to hold every duration from min to max. */
static void widen(struct distribution *distribution)
{
    uint32_t first = distribution_bucket(distribution->min) / OCTAVE * OCTAVE;
    uint32_t count = (distribution_bucket(distribution->max) / OCTAVE + 1) * OCTAVE - first;
    if (count == distribution->bucket_count)
        return;
    uint32_t *buckets = xcalloc(count, sizeof *buckets);
    if (distribution->buckets)
        memcpy(buckets + (distribution->first_bucket - first), distribution->buckets,
               distribution->bucket_count * sizeof *buckets);
    free(distribution->buckets);
    distribution->buckets = buckets;
    distribution->first_bucket = first;
    distribution->bucket_count = count;
}

static void count_in_bucket(struct distribution *distribution, uint32_t bucket, uint64_t count)
{
    uint32_t *counter = &distribution->buckets[bucket - distribution->first_bucket];
    count += *counter;
    *counter = (uint32_t)count;
    for (count >>= 32; count > 0; count--)
        *array_push(&distribution->carries) = bucket;
}

static void use_buckets(struct distribution *distribution)
{
    widen(distribution);
    for (size_t i = 0; i < distribution->few.count; i++)
        count_in_bucket(distribution, distribution_bucket(distribution->few.items[i]), 1);
    free(distribution->few.items);
    memset(&distribution->few, 0, sizeof distribution->few);
}

void distribution_add_slowly(struct distribution *distribution, int64_t duration)
{
    if (distribution->count <= MOST_KEPT && !distribution->buckets) {
        int64_t *place = array_push(&distribution->few);
        for (; place > distribution->few.items && place[-1] > duration; place--)
            place[0] = place[-1];
        *place = duration;
        return;
    }
    use_buckets(distribution);
    count_in_bucket(distribution, distribution_bucket(duration), 1);
}

static uint64_t count_at(const struct distribution *distribution, uint32_t place)
{
    uint64_t count = distribution->buckets[place];
    for (size_t i = 0; i < distribution->carries.count; i++)
        if (distribution->carries.items[i] == distribution->first_bucket + place)
            count += UINT64_C(1) << 32;
    return count;
}

void distribution_merge(struct distribution *into, const struct distribution *other)
{
    for (size_t i = 0; i < other->few.count; i++)
        distribution_add(into, other->few.items[i]);
    if (!other->buckets)
        return;
    into->min = into->count == 0 || other->min < into->min ? other->min : into->min;
    into->max = other->max > into->max ? other->max : into->max;
    into->count += other->count;
    into->sum += other->sum;
    use_buckets(into);
    for (uint32_t place = 0; place < other->bucket_count; place++)
        count_in_bucket(into, other->first_bucket + place, count_at(other, place));
}

bool distribution_add_bucket(struct distribution *distribution, uint64_t bucket, uint64_t count)
{
    if (bucket < distribution_bucket(distribution->min) ||
        bucket > distribution_bucket(distribution->max))
        return false;
    use_buckets(distribution);
    count_in_bucket(distribution, (uint32_t)bucket, count);
    distribution->count += count;
    return true;
}

/* What stands for the durations in a bucket. */
static int64_t middle_of(const struct distribution *distribution, uint32_t place)
{
    uint64_t start = bucket_start(distribution->first_bucket + place);
    uint64_t width = bucket_start(distribution->first_bucket + place + 1) - start;
    int64_t middle = (int64_t)(start + width / 2);
    if (middle < distribution->min)
        return distribution->min;
    return middle < distribution->max ? middle : distribution->max;
}

uint64_t distribution_count_to(const struct distribution *distribution, int64_t limit)
{
    uint64_t count = 0;
    for (size_t i = 0; i < distribution->few.count; i++)
        count += distribution->few.items[i] <= limit;
    for (uint32_t place = 0; place < distribution->bucket_count; place++)
        count += middle_of(distribution, place) <= limit ? count_at(distribution, place) : 0;
    return count;
}

int64_t distribution_percentile(const struct distribution *distribution, double percent)
{
    /* In integers, because 99.9 % of 1000 is a little over 999 in floating point. */
    const uint64_t whole = 100 * UINT64_C(1000000);
    unsigned __int128 share = (unsigned __int128)distribution->count * llround(percent * 1e6);
    uint64_t rank = (uint64_t)((share + whole - 1) / whole);
    if (rank <= 1)
        return distribution->min;
    if (rank >= distribution->count)
        return distribution->max;
    if (!distribution->buckets)
        return distribution->few.items[rank - 1];

    uint32_t place = 0;
    for (uint64_t seen = 0; (seen += count_at(distribution, place)) < rank;)
        place++;
    return middle_of(distribution, place);
}

size_t distribution_bins(const struct distribution *distribution, int64_t min, int64_t max,
                         struct distribution_bin bins[DISTRIBUTION_MAX_BINS])
{
    uint32_t low = distribution_bucket(min), high = distribution_bucket(max), shift = 0;
    while ((high >> shift) - (low >> shift) >= DISTRIBUTION_MAX_BINS)
        shift++;
    uint32_t first = low >> shift, count = (high >> shift) - first + 1;
    for (uint32_t i = 0; i < count; i++)
        bins[i] = (struct distribution_bin){
            .from = i == 0 ? min : (int64_t)bucket_start((first + i) << shift),
            .to = i == count - 1 ? max : (int64_t)bucket_start((first + i + 1) << shift) - 1,
        };
    for (size_t i = 0; i < distribution->few.count; i++)
        bins[(distribution_bucket(distribution->few.items[i]) >> shift) - first].count++;
    for (uint32_t place = 0; place < distribution->bucket_count; place++) {
        uint32_t bin = ((distribution->first_bucket + place) >> shift) - first;
        if (bin < count)
            bins[bin].count += count_at(distribution, place);
    }
    return count;
}

void distribution_free(struct distribution *distribution)
{
    free(distribution->buckets);
    free(distribution->few.items);
    free(distribution->carries.items);
    *distribution = (struct distribution){0};
}
