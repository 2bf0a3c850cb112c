#include "common/alloc.h"
#include "common/quantity.h"
#include "common/ticks.h"
#include "tests/unit/unit.h"

static uint64_t size_of(const char *text)
{
    uint64_t bytes;
    assert_true(tbus_parse_size(text, &bytes));
    return bytes;
}

static int64_t duration_of(const char *text)
{
    int64_t nanoseconds;
    assert_true(tbus_parse_duration(text, &nanoseconds));
    return nanoseconds;
}

static void sizes_as_people_type_them(void **state)
{
    assert_int_equal(size_of("4096"), 4096);
    assert_int_equal(size_of("64m"), 64 << 20);
    assert_int_equal(size_of("64MiB"), 64 << 20);
    assert_int_equal(size_of(" 1.5 GB "), 3 << 29);
    assert_int_equal(size_of(".5k"), 512);
    assert_int_equal(size_of("9223372036854775807"), INT64_MAX);
}

static void other_sizes_are_refused(void **state)
{
    const char *texts[] = {"",
                           "M",
                           ".",
                           "-1",
                           "1x",
                           "1e3",
                           "1.2.3k",
                           "1,5M",
                           "1M2k",
                           "8388608T",
                           "0x10",
                           "1 k b",
                           "99999999999999999999",
                           "1kkkkkkkkkkkkkkkkkkkk"};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        if (tbus_parse_size(texts[i], &(uint64_t){0}))
            fail_msg("'%s' passed as a size", texts[i]);
}

static void durations_as_people_type_them(void **state)
{
    assert_int_equal(duration_of("0"), 0);
    assert_int_equal(duration_of("250us"), 250 * MICROSECOND);
    assert_int_equal(duration_of("250\xc2\xb5s"), 250 * MICROSECOND);
    assert_int_equal(duration_of("1.000000001 s"), SECOND + 1);
    assert_int_equal(duration_of("1h30m"), 5400 * SECOND);
    assert_int_equal(duration_of("1 hour 30 min"), 5400 * SECOND);
    assert_int_equal(duration_of("PT1H30M"), 5400 * SECOND);
    assert_int_equal(duration_of("P1DT1M"), 86460 * SECOND);
}

static void other_durations_are_refused(void **state)
{
    const char *texts[] = {"", "5", "s", "-1s", "1h30", "1y", "P", "PT", "P1M", "106752d", "1:30"};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        if (tbus_parse_duration(texts[i], &(int64_t){0}))
            fail_msg("'%s' passed as a duration", texts[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_as_people_type_them),
        cmocka_unit_test(other_sizes_are_refused),
        cmocka_unit_test(durations_as_people_type_them),
        cmocka_unit_test(other_durations_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
