#include "tools/moment.h"

#include <string.h>
#include <strings.h>
#include <time.h>

#include "common/quantity.h"
#include "common/ticks.h"

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Takes one character off `*text`, if it is among `choices`. */
static bool take(const char **text, const char *choices)
{
    bool found = **text && strchr(choices, **text);
    *text += found;
    return found;
}

static bool take_digits(const char **text, int count, int most, int *value)
{
    for (*value = 0; count > 0; count--) {
        if (!is_digit(**text))
            return false;
        *value = *value * 10 + (*(*text)++ - '0');
    }
    return *value <= most;
}

/* The digits after a decimal point, in nanoseconds. */
static bool take_fraction(const char **text, int64_t *nanoseconds)
{
    const char *first = *text;
    for (int64_t scale = SECOND / 10; is_digit(**text); scale /= 10)
        *nanoseconds += scale * (*(*text)++ - '0');
    return *text != first;
}

static bool combine(int64_t seconds, int64_t fraction, int64_t *nanoseconds)
{
    return !__builtin_add_overflow((__int128)seconds * SECOND, fraction, nanoseconds);
}

static bool parse_clock_reading(const char *text, int64_t *nanoseconds)
{
    int64_t whole = 0, fraction = 0;
    if (!is_digit(*text))
        return false;
    for (; is_digit(*text); text++)
        if (__builtin_add_overflow((__int128)whole * 10, *text - '0', &whole))
            return false;
    *nanoseconds = whole;
    return !*text || (take(&text, ".") && take_fraction(&text, &fraction) && !*text &&
                      combine(whole, fraction, nanoseconds));
}

static bool take_date(const char **text, struct tm *date)
{
    int year, month, day;
    if (!take_digits(text, 4, 9999, &year))
        return false;
    bool dashes = take(text, "-");
    if (!take_digits(text, 2, 12, &month) || take(text, "-") != dashes ||
        !take_digits(text, 2, 31, &day))
        return false;
    /* timegm() moves a day that does not exist into another month. */
    *date = (struct tm){.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day};
    timegm(date);
    return date->tm_mon == month - 1;
}

/* Takes the next two digits of a time or zone, if there are any. */
static bool take_sixtieths(const char **text, int *value)
{
    return !(take(text, ":") || is_digit(**text)) || take_digits(text, 2, 59, value);
}

static bool take_time(const char **text, struct tm *date, int64_t *fraction)
{
    if (!take_digits(text, 2, 23, &date->tm_hour) || !take_sixtieths(text, &date->tm_min))
        return false;
    const char *before_seconds = *text;
    if (!take_sixtieths(text, &date->tm_sec))
        return false;
    return *text == before_seconds || !take(text, ".,") || take_fraction(text, fraction);
}

static bool parse_zone(const char *text, int *seconds_east)
{
    int sign = *text == '-' ? -1 : 1, hours = 0, minutes = 0;
    bool utc = strcasecmp(text, "Z") == 0 || strcasecmp(text, "UTC") == 0;
    bool offset = take(&text, "+-") && take_digits(&text, 2, 23, &hours) &&
                  take_sixtieths(&text, &minutes) && !*text;
    *seconds_east = sign * (hours * 3600 + minutes * 60);
    return utc || offset;
}

static bool parse_date(const char *text, int64_t *nanoseconds)
{
    struct tm date;
    int64_t fraction = 0;
    if (!take_date(&text, &date) || (take(&text, "Tt ") && !take_time(&text, &date, &fraction)))
        return false;
    take(&text, " ");
    date.tm_isdst = -1;
    if (!*text)
        return combine(mktime(&date), fraction, nanoseconds);
    int seconds_east;
    return parse_zone(text, &seconds_east) &&
           combine(timegm(&date) - seconds_east, fraction, nanoseconds);
}

bool parse_signed_duration(const char *text, int64_t *nanoseconds)
{
    bool negative = *text == '-';
    take(&text, "+-");
    if (!tbus_parse_duration(text, nanoseconds))
        return false;
    if (negative)
        *nanoseconds = -*nanoseconds;
    return true;
}

bool parse_moment(const char *text, struct moment *moment)
{
    if (*text == '+' || *text == '-') {
        moment->base = *text == '+' ? MOMENT_START : MOMENT_END;
        return parse_signed_duration(text, &moment->nanoseconds);
    }
    moment->base = MOMENT_CLOCK;
    if (parse_clock_reading(text, &moment->nanoseconds))
        return true;
    moment->base = MOMENT_WALL;
    return parse_date(text, &moment->nanoseconds);
}

void option_period(const struct option_spec *spec, const char *text, void *target)
{
    option_duration(spec, text, target);
    if (*(int64_t *)target <= 0)
        option_refuse(spec, text, "give a duration above zero, such as 10s");
}
