/*
 * Numbers as text, fast and whatever the locale. Each put_*() writes at `at`, may scribble on up to
 * NUMBER_ROOM bytes there, adds no NUL, and returns the end of what it wrote.
 */
#ifndef COMMON_NUMBER_H
#define COMMON_NUMBER_H

#include <stdint.h>
#include <string.h>

enum {
    NUMBER_ROOM = 48
};

#define EIGHT_ZEROS UINT64_C(0x3030303030303030)

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "digits are stored a word at a time");

/* The eight digits of a value below 10^8, one a byte: every lane is halved at once, three times. */
static inline uint64_t spread_digits(uint32_t value)
{
    uint64_t fours = value / 10000 | (uint64_t)(value % 10000) << 32;
    uint64_t hundreds = (fours * 10486 >> 20) & UINT64_C(0x0000007f0000007f);
    uint64_t pairs = hundreds | (fours - hundreds * 100) << 16;
    uint64_t tens = (pairs * 103 >> 10) & UINT64_C(0x000f000f000f000f);
    return tens | (pairs - tens * 10) << 8;
}

/* Exactly `width` digits, from 1 to 8, with leading zeros. */
static inline char *put_digits(char *at, uint32_t value, int width)
{
    uint64_t digits = (spread_digits(value) | EIGHT_ZEROS) >> (64 - 8 * width);
    memcpy(at, &digits, sizeof digits);
    return at + width;
}

char *put_large_u64(char *at, uint64_t value);

static inline char *put_u64(char *at, uint64_t value)
{
    if (value < 10) {
        *at = (char)('0' + value);
        return at + 1;
    }
    if (value >= 100000000)
        return put_large_u64(at, value);
    uint64_t digits = spread_digits((uint32_t)value);
    int zeros = __builtin_ctzll(digits | UINT64_C(1) << 56) / 8;
    digits = (digits | EIGHT_ZEROS) >> (8 * zeros);
    memcpy(at, &digits, sizeof digits);
    return at + 8 - zeros;
}

static inline char *put_i64(char *at, int64_t value)
{
    *at = '-';
    return put_u64(at + (value < 0), value < 0 ? -(uint64_t)value : (uint64_t)value);
}

/* Lower case, with no prefix. */
char *put_hex(char *at, uint64_t value);

/* The fewest digits that read back as the same value: 0.1, 2.0, 1e+300, NaN, -Infinity. */
char *put_f64(char *at, double value);

/* For people, to about three digits: 850ns, 12.3us, 1.50s, 2m05s, 3h20m. Options accept these. */
char *put_duration(char *at, int64_t nanoseconds);

/* For people: 512 B, 1.50 MiB. */
char *put_size(char *at, uint64_t bytes);

/* For people: 1,234,567. */
char *put_count(char *at, uint64_t count);

/* Exact: 8.123456789. */
char *put_seconds(char *at, int64_t nanoseconds);

/* Exact: 2026-01-31T12:00:08.123456789Z. */
char *put_utc(char *at, int64_t nanoseconds);

/* The same as arguments for printf(): printf("%s", duration_text(elapsed).text). */
struct number_text {
    char text[NUMBER_ROOM];
};

struct number_text f64_text(double value);
struct number_text duration_text(int64_t nanoseconds);
struct number_text size_text(uint64_t bytes);
struct number_text count_text(uint64_t count);

#endif
