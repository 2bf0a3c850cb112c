#include <time.h>

#include "common/alloc.h"
#include "common/ticks.h"
#include "tests/unit/unit.h"
#include "tools/moment.h"
#include "tools/values.h"

#define NOON (1769860800 * SECOND) /* 2026-01-31T12:00:00Z */
#define HOUR (3600 * SECOND)

static int64_t parsed(const char *text, enum moment_base base)
{
    struct moment moment;
    if (!parse_moment(text, &moment))
        fail_msg("'%s' was refused", text);
    assert_int_equal(moment.base, base);
    return moment.nanoseconds;
}

static void readings_and_offsets(void **state)
{
    assert_int_equal(parsed("8123456789", MOMENT_CLOCK), 8123456789);
    assert_int_equal(parsed("8.5", MOMENT_CLOCK), 8500 * MILLISECOND);
    assert_int_equal(parsed("9223372036.854775807", MOMENT_CLOCK), INT64_MAX);
    assert_int_equal(parsed("+1m2s", MOMENT_START), 62 * SECOND);
    assert_int_equal(parsed("+0", MOMENT_START), 0);
    assert_int_equal(parsed("-1.5ms", MOMENT_END), -1500 * MICROSECOND);
}

static void dates_with_a_zone(void **state)
{
    assert_int_equal(parsed("2026-01-31T12:00:00Z", MOMENT_WALL), NOON);
    assert_int_equal(parsed("2026-01-31 12:00 UTC", MOMENT_WALL), NOON);
    assert_int_equal(parsed("20260131T120001,5z", MOMENT_WALL), NOON + 1500 * MILLISECOND);
    assert_int_equal(parsed("2026-01-31T17:30:00+05:30", MOMENT_WALL), NOON);
    assert_int_equal(parsed("2026-01-31 04:00:00 -0800", MOMENT_WALL), NOON);
    assert_int_equal(parsed("2026-01-31T13+01", MOMENT_WALL), NOON);
}

static void dates_without_one_are_local(void **state)
{
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
    tzset();
    assert_int_equal(parsed("2026-01-31T13:00", MOMENT_WALL), NOON);
    assert_int_equal(parsed("2026-01-31", MOMENT_WALL), NOON - 13 * HOUR);
    assert_int_equal(parsed("2026-07-01T12:00:00", MOMENT_WALL),
                     parsed("2026-07-01T10:00:00Z", MOMENT_WALL));
}

/* Returns 0 if it is refused. The trace starts at noon, when its own clock shows `uptime`. */
static int64_t resolved(const char *text, int64_t uptime, int64_t length)
{
    struct covered_time covered = {uptime, uptime + length, NOON, NOON + length};
    struct moment moment;
    if (!parse_moment(text, &moment) || resolve_moment(&moment, &covered))
        return 0;
    return moment.base == MOMENT_WALL ? moment.nanoseconds : moment.nanoseconds - uptime + NOON;
}

static void what_logs_print(void **state)
{
    const char *texts[] = {
        "31/Jan/2026:13:00:00 +0100",
        "Jan 31 13:00:00",
        "2026/01/31 13:00:00",
        "31 Jan 2026 13:00:00.000",
        "Sat, 31 Jan 2026 12:00:00 GMT",
        "Sat Jan 31 13:00:00 CET 2026",
        "2026-01-31 13:00:00.000 CET",
        "2026-01-31 12:00:00 +0000 UTC",
        "January 31, 2026 1:00 PM",
        " [2026-01-31 13:00:00,000]\r\n",
        "\"2026-01-31T12:00:00.000Z\"",
        "13:00",
        "12:00:00Z",
        "@1769860800",
        "1769860800",
        "1769860800000",
        "1769860800000000",
        "[  500.000000]",
    };
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        if (resolved(texts[i], 500 * SECOND, HOUR / 10) != NOON)
            fail_msg("'%s' was misread", texts[i]);
    assert_int_equal(resolved("Dec 31 13:00:00", SECOND, HOUR), NOON - 31 * 24 * HOUR);
}

static void what_has_two_meanings_is_refused(void **state)
{
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
    assert_int_equal(resolved("01/02/2026 12:00", SECOND, HOUR), 0);
    assert_int_equal(resolved("01.02.2026", SECOND, HOUR), 0);
    assert_int_equal(resolved("2026-01-31 12:00 IST", SECOND, HOUR), 0);
    assert_int_equal(resolved("2026-03-29 02:30", SECOND, HOUR), 0);
    assert_int_equal(resolved("2026-10-25 02:30", SECOND, HOUR), 0);
    assert_int_equal(resolved("2026-10-25 02:30 CET", SECOND, HOUR) -
                         resolved("2026-10-25 02:30 CEST", SECOND, HOUR),
                     HOUR);
    assert_int_equal(resolved("14:00", SECOND, 30 * HOUR), 0);
    /* Half an hour after booting, nanoseconds look like Unix milliseconds. */
    assert_int_equal(resolved("1769860800000", 1700 * SECOND, HOUR), 0);
    assert_int_equal(resolved("1800000000000", 1700 * SECOND, HOUR), NOON + 100 * SECOND);
    assert_int_equal(resolved("1699000000000", 1700 * SECOND, HOUR), NOON - SECOND);
}

static void what_dump_prints_reads_back(void **state)
{
    uint64_t seed = 1;
    for (int i = 0; i < 10000; i++) {
        int64_t ts = (int64_t)(next_random(&seed) >> (1 + i % 63));
        assert_int_equal(parsed(time_text(ts, TBUS_TIME_BOOT).text, MOMENT_CLOCK), ts);
        assert_int_equal(parsed(time_text(ts, TBUS_TIME_REAL).text, MOMENT_WALL), ts);
    }
}

static void the_rest_is_refused(void **state)
{
    const char *texts[] = {
        "",
        "+",
        "+5",
        "5s",
        "8.",
        "1.2.3",
        "noon",
        "9223372036854775808",
        "9223372037.0",
        "2026-02-29",
        "2026-13-01",
        "2026-00-10",
        "2026-01-00",
        "2026-0131",
        "2026-01-31T",
        "2026-01-31T24:00",
        "2026-01-31T12:60",
        "2026-01-31T12:",
        "2026-01-31T12:30.5",
        "2026-01-31T12:00+",
        "2026-01-31T12:00Zulu",
        "9999-01-01",
    };
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        if (parse_moment(texts[i], &(struct moment){0}))
            fail_msg("'%s' passed as a time", texts[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(readings_and_offsets),
        cmocka_unit_test(dates_with_a_zone),
        cmocka_unit_test(dates_without_one_are_local),
        cmocka_unit_test(what_logs_print),
        cmocka_unit_test(what_has_two_meanings_is_refused),
        cmocka_unit_test(what_dump_prints_reads_back),
        cmocka_unit_test(the_rest_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
