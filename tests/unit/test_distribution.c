/* Distributions against sorted arrays. */
#include "libanalysis/distribution.h"
#include "tests/unit/unit.h"

static int ascending(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static void check_bins(const struct distribution *distribution, const int64_t *sorted)
{
    struct distribution_bin bins[DISTRIBUTION_MAX_BINS];
    size_t count = distribution_bins(distribution, distribution->min, distribution->max, bins);
    size_t seen = 0;
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(bins[i].from, i ? bins[i - 1].to + 1 : distribution->min);
        for (uint64_t left = bins[i].count; left > 0; left--, seen++)
            assert_in_range(sorted[seen], bins[i].from, bins[i].to);
    }
    assert_int_equal(seen, distribution->count);
}

static void percentiles_are_within_one_percent(void **state)
{
    uint64_t seed = 1;
    for (size_t count = 1; count < 20000; count += count / 4 + 1) {
        struct distribution distribution = {0};
        int64_t *values = xcalloc(count, sizeof *values);
        uint64_t least_shift = 1 + next_random(&seed) % 63, shifts = 64 - least_shift;
        for (size_t i = 0; i < count; i++) {
            uint64_t shift = least_shift + next_random(&seed) % shifts;
            values[i] = (int64_t)(next_random(&seed) >> shift);
            distribution_add(&distribution, values[i]);
        }
        qsort(values, count, sizeof *values, ascending);
        for (size_t permille = 1; permille <= 1000; permille++) {
            int64_t exact = values[(count * permille + 999) / 1000 - 1];
            int64_t found = distribution_percentile(&distribution, (double)permille / 10);
            assert_true(llabs(found - exact) <= (count <= 64 ? 0 : exact / 125));
        }
        check_bins(&distribution, values);
        distribution_free(&distribution);
        free(values);
    }
}

static void the_extremes_fit(void **state)
{
    struct distribution distribution = {0};
    for (int i = 0; i < 100; i++)
        distribution_add(&distribution, i % 2 ? INT64_MAX : 0);
    assert_int_equal(distribution_percentile(&distribution, 50), 0);
    assert_true(distribution_percentile(&distribution, 90) > INT64_MAX / 100 * 99);
    assert_true(distribution.sum == (__int128)INT64_MAX * 50);
    distribution_free(&distribution);
}

static void a_bucket_counts_past_32_bits(void **state)
{
    struct distribution distribution = {0};
    for (int i = 0; i < 100; i++)
        distribution_add(&distribution, i < 50 ? 10 : 20);
    distribution.count += UINT32_MAX - distribution.buckets[10];
    distribution.buckets[10] = UINT32_MAX;
    distribution_add(&distribution, 10);
    distribution_add(&distribution, 10);
    assert_int_equal(distribution_percentile(&distribution, 99.9), 10);
    distribution_free(&distribution);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(percentiles_are_within_one_percent),
        cmocka_unit_test(the_extremes_fit),
        cmocka_unit_test(a_bucket_counts_past_32_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
