#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/decimal.h"
#include "common/number.h"
#include "common/quantity.h"
#include "common/ticks.h"
#include "tests/unit/unit.h"

#define assert_puts(put, value, expected)     \
    do {                                      \
        char text_[NUMBER_ROOM];              \
        *put(text_, value) = '\0';            \
        assert_string_equal(text_, expected); \
    } while (0)

static void check_integer(uint64_t value)
{
    char expected[NUMBER_ROOM];
    snprintf(expected, sizeof expected, "%" PRIu64, value);
    assert_puts(put_u64, value, expected);
    snprintf(expected, sizeof expected, "%" PRId64, (int64_t)value);
    assert_puts(put_i64, (int64_t)value, expected);
    snprintf(expected, sizeof expected, "%" PRIx64, value);
    assert_puts(put_hex, value, expected);
}

static void integers_match_printf(void **state)
{
    for (uint64_t value = 0; value < 10000; value++)
        check_integer(value * 10001);
    for (uint64_t power = 1, i = 0; i < 20; power *= 10, i++) {
        check_integer(power - 1);
        check_integer(power);
    }
    check_integer(UINT64_MAX);
    check_integer((uint64_t)INT64_MIN);
    uint64_t seed = 1;
    for (int i = 0; i < 100000; i++)
        check_integer(next_random(&seed) >> i % 64);
}

static void doubles_look_familiar(void **state)
{
    assert_puts(put_f64, 0.0, "0.0");
    assert_puts(put_f64, -0.0, "-0.0");
    assert_puts(put_f64, 0.1, "0.1");
    assert_puts(put_f64, 0.1 + 0.2, "0.30000000000000004");
    assert_puts(put_f64, -1500.0, "-1500.0");
    assert_puts(put_f64, 123.456, "123.456");
    assert_puts(put_f64, 0.0001, "0.0001");
    assert_puts(put_f64, 0.00001, "1e-5");
    assert_puts(put_f64, 1e15, "1000000000000000.0");
    assert_puts(put_f64, 1e16, "1e+16");
    assert_puts(put_f64, 1e23, "1e+23");
    assert_puts(put_f64, DBL_MAX, "1.7976931348623157e+308");
    assert_puts(put_f64, DBL_TRUE_MIN, "5e-324");
    assert_puts(put_f64, -NAN, "NaN");
    assert_puts(put_f64, -INFINITY, "-Infinity");
}

static double read_decimal(uint64_t digits, int exponent)
{
    char text[NUMBER_ROOM];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", digits, exponent);
    return strtod(text, NULL);
}

static void check_double(double value)
{
    if (!isfinite(value) || value == 0)
        return;
    assert_true(strtod(f64_text(value).text, NULL) == value);

    struct decimal found = shortest_decimal(value);
    assert_true(read_decimal(found.digits / 10, found.exponent + 1) != value);
    assert_true(read_decimal(found.digits / 10 + 1, found.exponent + 1) != value);

    /* Of the decimals that long which read back, it is the nearest. */
    char ours[NUMBER_ROOM], nearest[NUMBER_ROOM];
    int digits = (int)(put_u64(ours, found.digits) - ours);
    snprintf(nearest, sizeof nearest, "%.*e", digits - 1, value);
    if (strtod(nearest, NULL) == value)
        assert_int_equal(strchr(nearest, 'e')[-1], ours[digits - 1]);
}

static void doubles_are_the_shortest_that_read_back(void **state)
{
    for (int exponent = -1074; exponent < 1024; exponent++) {
        double power = ldexp(1, exponent);
        check_double(power);
        check_double(nextafter(power, 0));
        check_double(nextafter(power, INFINITY));
    }
    uint64_t seed = 2;
    for (int i = 0; i < 30000; i++) {
        uint64_t bits = next_random(&seed) >> 1;
        double value;
        memcpy(&value, &bits, sizeof value);
        check_double(value);
        check_double(read_decimal(bits >> i % 63, i % 60 - 40));
    }
}

static void durations_keep_three_digits(void **state)
{
    assert_puts(put_duration, 0, "0ns");
    assert_puts(put_duration, 999, "999ns");
    assert_puts(put_duration, 1000, "1.00us");
    assert_puts(put_duration, 9995, "10.0us");
    assert_puts(put_duration, -12345, "-12.3us");
    assert_puts(put_duration, 999499, "999us");
    assert_puts(put_duration, 999500, "1.00ms");
    assert_puts(put_duration, 59960 * MILLISECOND, "1m00s");
    assert_puts(put_duration, 125 * SECOND, "2m05s");
    assert_puts(put_duration, 12000 * SECOND, "3h20m");
    assert_puts(put_duration, INT64_MIN, "-106752d00h");
}

static void options_accept_what_is_printed(void **state)
{
    uint64_t seed = 3;
    for (int i = 0; i < 10000; i++) {
        uint64_t value = next_random(&seed) >> (2 + i % 62), bytes;
        int64_t duration;
        assert_true(tbus_parse_duration(duration_text((int64_t)value).text, &duration));
        assert_in_range(duration, value - value / 40, value + value / 40);
        value >>= 13;
        assert_true(tbus_parse_size(size_text(value).text, &bytes));
        assert_in_range(bytes, value - value / 100, value + value / 100);
    }
}

static void sizes_counts_and_times(void **state)
{
    assert_puts(put_size, 1023, "1023 B");
    assert_puts(put_size, 3 << 19, "1.50 MiB");
    assert_puts(put_size, UINT64_MAX, "16.0 EiB");
    assert_puts(put_count, 999, "999");
    assert_puts(put_count, 1002003, "1,002,003");
    assert_puts(put_count, UINT64_MAX, "18,446,744,073,709,551,615");
    assert_puts(put_seconds, 8000000012, "8.000000012");
    assert_puts(put_seconds, -1, "-0.000000001");
    assert_puts(put_utc, 1769860808123456789, "2026-01-31T12:00:08.123456789Z");
    assert_puts(put_utc, -1, "1969-12-31T23:59:59.999999999Z");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_match_printf),
        cmocka_unit_test(doubles_look_familiar),
        cmocka_unit_test(doubles_are_the_shortest_that_read_back),
        cmocka_unit_test(durations_keep_three_digits),
        cmocka_unit_test(options_accept_what_is_printed),
        cmocka_unit_test(sizes_counts_and_times),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
