#include "common/number.h"

#include <math.h>
#include <time.h>

#include "common/decimal.h"
#include "common/ticks.h"

char *put_large_u64(char *at, uint64_t value)
{
    return put_digits(put_u64(at, value / 100000000), (uint32_t)(value % 100000000), 8);
}

char *put_hex(char *at, uint64_t value)
{
    for (int shift = (63 - __builtin_clzll(value | 1)) & ~3; shift >= 0; shift -= 4)
        *at++ = "0123456789abcdef"[value >> shift & 15];
    return at;
}

static char *put_zeros(char *at, int count)
{
    return (char *)memset(at, '0', (size_t)count) + count;
}

/* Moves the digits from `point` to `end` aside for a decimal point. */
static char *insert_point(char *point, char *end)
{
    memmove(point + 1, point, 16);
    *point = '.';
    return end + 1;
}

char *put_f64(char *at, double value)
{
    if (isnan(value))
        return mempcpy(at, "NaN", 3);
    if (signbit(value))
        *at++ = '-';
    if (isinf(value))
        return mempcpy(at, "Infinity", 8);
    if (value == 0)
        return mempcpy(at, "0.0", 3);

    struct decimal decimal = shortest_decimal(value);
    char *end = put_u64(at, decimal.digits);
    int whole = (int)(end - at) + decimal.exponent; /* digits before the point */
    if (whole < -3 || whole > 16) {
        if (end - at > 1)
            end = insert_point(at + 1, end);
        return put_i64(mempcpy(end, "e+", 1 + (whole > 0)), whole - 1);
    }
    if (whole <= 0)
        return put_u64(put_zeros(mempcpy(at, "0.", 2), -whole), decimal.digits);
    if (decimal.exponent < 0)
        return insert_point(at + whole, end);
    return mempcpy(put_zeros(end, decimal.exponent), ".0", 2);
}

/* value / unit, which is at least about 1, rounded to three digits or to a whole number. */
static char *put_ratio(char *at, uint64_t value, uint64_t unit)
{
    for (uint64_t scale = 100, places = 2; places > 0; scale /= 10, places--) {
        uint64_t scaled = (uint64_t)(((unsigned __int128)value * scale + unit / 2) / unit);
        if (scaled < 1000) {
            at = put_u64(at, scaled / scale);
            *at++ = '.';
            return put_digits(at, (uint32_t)(scaled % scale), (int)places);
        }
    }
    return put_u64(at, (value + unit / 2) / unit);
}

/* A count of the smaller unit as two terms, such as 2m05s. */
static char *put_two_units(char *at, uint64_t count, uint32_t per_larger, const char units[2])
{
    at = put_u64(at, count / per_larger);
    *at++ = units[0];
    at = put_digits(at, (uint32_t)(count % per_larger), 2);
    *at++ = units[1];
    return at;
}

char *put_duration(char *at, int64_t nanoseconds)
{
    uint64_t size = nanoseconds < 0 ? -(uint64_t)nanoseconds : (uint64_t)nanoseconds;
    if (nanoseconds < 0)
        *at++ = '-';
    if (size < MICROSECOND)
        return mempcpy(put_u64(at, size), "ns", 2);
    if (size < MILLISECOND - MICROSECOND / 2)
        return mempcpy(put_ratio(at, size, MICROSECOND), "us", 2);
    if (size < SECOND - MILLISECOND / 2)
        return mempcpy(put_ratio(at, size, MILLISECOND), "ms", 2);
    if (size < 60 * SECOND - 50 * MILLISECOND)
        return mempcpy(put_ratio(at, size, SECOND), "s", 1);

    uint64_t seconds = (size + SECOND / 2) / SECOND, minutes = (seconds + 30) / 60;
    if (seconds < 3600)
        return put_two_units(at, seconds, 60, "ms");
    if (minutes < 1440)
        return put_two_units(at, minutes, 60, "hm");
    return put_two_units(at, (minutes + 30) / 60, 24, "dh");
}

char *put_size(char *at, uint64_t bytes)
{
    if (bytes < 1024)
        return mempcpy(put_u64(at, bytes), " B", 2);
    int power = (63 - __builtin_clzll(bytes)) / 10;
    at = put_ratio(at, bytes, UINT64_C(1) << 10 * power);
    *at++ = ' ';
    *at++ = "KMGTPE"[power - 1];
    return mempcpy(at, "iB", 2);
}

char *put_count(char *at, uint64_t count)
{
    if (count < 1000)
        return put_u64(at, count);
    at = put_count(at, count / 1000);
    *at++ = ',';
    return put_digits(at, (uint32_t)(count % 1000), 3);
}

static char *put_fraction(char *at, uint32_t nanoseconds)
{
    *at++ = '.';
    *at++ = (char)('0' + nanoseconds / 100000000);
    return put_digits(at, nanoseconds % 100000000, 8);
}

char *put_seconds(char *at, int64_t nanoseconds)
{
    uint64_t size = nanoseconds < 0 ? -(uint64_t)nanoseconds : (uint64_t)nanoseconds;
    if (nanoseconds < 0)
        *at++ = '-';
    return put_fraction(put_u64(at, size / SECOND), (uint32_t)(size % SECOND));
}

char *put_utc(char *at, int64_t nanoseconds)
{
    int64_t fraction = nanoseconds % SECOND;
    time_t seconds = nanoseconds / SECOND - (fraction < 0);
    struct tm date;
    at += strftime(at, NUMBER_ROOM, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &date));
    at = put_fraction(at, (uint32_t)(fraction < 0 ? fraction + SECOND : fraction));
    *at++ = 'Z';
    return at;
}

struct number_text f64_text(double value)
{
    struct number_text result;
    *put_f64(result.text, value) = '\0';
    return result;
}

struct number_text duration_text(int64_t nanoseconds)
{
    struct number_text result;
    *put_duration(result.text, nanoseconds) = '\0';
    return result;
}

struct number_text size_text(uint64_t bytes)
{
    struct number_text result;
    *put_size(result.text, bytes) = '\0';
    return result;
}

struct number_text count_text(uint64_t count)
{
    struct number_text result;
    *put_count(result.text, count) = '\0';
    return result;
}
