/* Coverage against a bitmap of time. */
#include <stdbool.h>

#include "libanalysis/coverage.h"
#include "tests/unit/unit.h"

enum {
    TIME = 600
};

static int64_t count_set(const bool *bitmap, int64_t start, int64_t end)
{
    int64_t count = 0;
    for (int64_t moment = start; moment < end; moment++)
        count += bitmap[moment];
    return count;
}

static void any_overlaps_are_exact(void **state)
{
    uint64_t seed = 1;
    for (int round = 0; round < 500; round++) {
        struct coverage coverage = {0};
        bool bitmap[TIME] = {0};
        for (int step = 0; step < 60; step++) {
            int64_t length = (int64_t)(next_random(&seed) % (step % 10 ? 12 : 100));
            int64_t start = (int64_t)(next_random(&seed) % (TIME - 100)), end = start + length;
            int64_t before = count_set(bitmap, start, end);
            assert_int_equal(coverage_between(&coverage, start, end), before);
            struct coverage_change change = coverage_add(&coverage, start, end);
            assert_int_equal(change.gained, length - before);
            assert_in_range(change.within, 0, before);
            for (int64_t moment = start; moment < end; moment++)
                bitmap[moment] = true;
        }
        coverage_free(&coverage);
    }
}

/* Bursts are the worst case for taking a merged piece to be covered evenly. */
static void a_long_history_stays_small_and_close(void **state)
{
    enum {
        COUNT = 1000000,
        BURST = 5000
    };
    struct coverage coverage = {0};
    int64_t *starts = xcalloc(COUNT, sizeof *starts), now = 0;
    for (int i = 0; i < COUNT; i++) {
        starts[i] = now += i % BURST ? 1 : 10 * BURST;
        coverage_append(&coverage, now, now + 9);
        now += 9;
    }
    assert_true(coverage.pieces.capacity <= COVERAGE_MAX_PIECES);
    assert_int_equal(coverage_between(&coverage, 0, now), 9 * COUNT);
    for (int64_t back = 1; back < COUNT; back += back / 16 + 1) {
        int64_t start = starts[COUNT - back];
        assert_true(llabs(coverage_between(&coverage, start, now) - 9 * back) <=
                    (now - start) / 200);
    }
    coverage_free(&coverage);
    free(starts);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_overlaps_are_exact),
        cmocka_unit_test(a_long_history_stays_small_and_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
