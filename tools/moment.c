#include "tools/moment.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "common/alloc.h"
#include "common/quantity.h"
#include "common/ticks.h"

#define DAY (86400 * SECOND)
#define LONGEST_UPTIME (1000000000 * SECOND) /* 31 years: a later time is on the wall clock */

enum {
    LONGEST_TEXT = 80,
    LEAP_YEAR = 100, /* since 1900: it has every day that a date with no year can name */
};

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

/* timegm() moves a day that does not exist into another month. */
static bool day_exists(struct tm date)
{
    int month = date.tm_mon;
    timegm(&date);
    return date.tm_mon == month;
}

static bool take_iso_date(const char **text, struct tm *date)
{
    int year, month, day;
    if (!take_digits(text, 4, 9999, &year))
        return false;
    bool dashes = take(text, "-");
    if (!take_digits(text, 2, 12, &month) || take(text, "-") != dashes ||
        !take_digits(text, 2, 31, &day))
        return false;
    *date = (struct tm){.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day};
    return true;
}

/*
 * Takes the date from before a time of day. No form has day and month as numbers before the year.
 */
static bool take_date(const char **text, struct moment *moment)
{
    static const struct {
        const char *format;
        enum moment_doubt doubt;
    } forms[] = {
        {"%Y/%m/%d", DOUBT_NONE}, {"%Y.%m.%d", DOUBT_NONE}, {"%d/%b/%Y", DOUBT_NONE},
        {"%d-%b-%Y", DOUBT_NONE}, {"%d %b %Y", DOUBT_NONE}, {"%b %d, %Y", DOUBT_NONE},
        {"%b %d %Y", DOUBT_NONE}, {"%b %d", DOUBT_YEAR},    {"%d %b", DOUBT_YEAR},
    };
    const char *rest = strptime(*text, "%a", &(struct tm){0});
    if (rest)
        *text = rest + strspn(rest, ", ");
    rest = *text;
    if (take_iso_date(&rest, &moment->date)) {
        *text = rest;
        return true;
    }
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
        moment->date = (struct tm){.tm_year = LEAP_YEAR};
        rest = strptime(*text, forms[i].format, &moment->date);
        if (rest && moment->date.tm_year >= 0) {
            moment->doubt = forms[i].doubt;
            *text = rest;
            return true;
        }
    }
    return false;
}

/* Takes the next two digits of a time or zone, if there are any. */
static bool take_sixtieths(const char **text, int *value)
{
    return !(take(text, ":") || is_digit(**text)) || take_digits(text, 2, 59, value);
}

static bool take_time(const char **text, struct tm *date, int64_t *fraction)
{
    int hour_digits = **text && (*text)[1] == ':' ? 1 : 2;
    if (!take_digits(text, hour_digits, 23, &date->tm_hour) || !take_sixtieths(text, &date->tm_min))
        return false;
    const char *before_seconds = *text;
    if (!take_sixtieths(text, &date->tm_sec))
        return false;
    return *text == before_seconds || !take(text, ".,") || take_fraction(text, fraction);
}

/* Takes a whole word, in either case, and the blanks after it. */
static bool take_word(const char **text, const char *word)
{
    size_t size = strlen(word);
    if (size == 0 || strncasecmp(*text, word, size) != 0 || isalpha((unsigned char)(*text)[size]))
        return false;
    *text += size + strspn(*text + size, " ");
    return true;
}

static bool take_half_of_day(const char **text, struct tm *date)
{
    bool afternoon = take_word(text, "PM");
    if (!afternoon && !take_word(text, "AM"))
        return true;
    bool valid = date->tm_hour >= 1 && date->tm_hour <= 12;
    date->tm_hour = date->tm_hour % 12 + 12 * afternoon;
    return valid;
}

/* Of the names of zones only the local ones are taken, as others may have several meanings. */
static bool take_zone(const char **text, struct moment *moment)
{
    bool utc = take_word(text, "Z") || take_word(text, "UTC") || take_word(text, "GMT");
    int sign = **text == '-' ? -1 : 1, hours = 0, minutes = 0;
    if (take(text, "+-")) {
        if (!take_digits(text, 2, 23, &hours) || !take_sixtieths(text, &minutes))
            return false;
        moment->seconds_east = sign * (hours * 3600 + minutes * 60);
        *text += strspn(*text, " ");
        while (isupper((unsigned char)**text))
            ++*text; /* its name, which adds nothing */
    } else if (!utc) {
        tzset();
        moment->is_local = true;
        for (int summer = 0; summer < 2 && moment->summer_time < 0; summer++)
            moment->summer_time = take_word(text, tzname[summer]) ? summer : -1;
    }
    *text += strspn(*text, " ");
    return true;
}

/* False if the local clock never showed that time, with or without summer time as given. */
static bool date_to_wall(const struct moment *moment, struct tm date, int summer_time,
                         int64_t *wall)
{
    if (!day_exists(date))
        return false;
    if (!moment->is_local)
        return combine(timegm(&date) - moment->seconds_east, moment->fraction, wall);
    struct tm shown = date;
    shown.tm_isdst = summer_time;
    return combine(mktime(&shown), moment->fraction, wall) &&
           (summer_time < 0 || (shown.tm_hour == date.tm_hour && shown.tm_min == date.tm_min));
}

static bool parse_date(const char *text, struct moment *moment)
{
    struct tm *date = &moment->date;
    bool only_time = *text && (text[1] == ':' || (text[1] && text[2] == ':'));
    if (only_time) {
        *date = (struct tm){.tm_year = LEAP_YEAR, .tm_mday = 1};
        moment->doubt = DOUBT_DAY;
    } else if (!take_date(&text, moment)) {
        return false;
    }
    if (only_time || *text) {
        take(&text, "Tt:_,");
        text += strspn(text, " ");
        if (!take_time(&text, date, &moment->fraction))
            return false;
        text += strspn(text, " ");
    }
    if (!take_half_of_day(&text, date) || !take_zone(&text, moment))
        return false;
    int year;
    if (moment->doubt == DOUBT_YEAR && *text) {
        if (!take_digits(&text, 4, 9999, &year))
            return false;
        date->tm_year = year - 1900;
        moment->doubt = DOUBT_NONE;
    }
    if (moment->doubt == DOUBT_NONE && moment->is_local)
        moment->doubt = DOUBT_HOUR;
    return !*text && date_to_wall(moment, *date, -1, &moment->nanoseconds);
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

/* Drops the blanks, quotes and brackets that come along from a log. */
static bool trim(const char *text, char trimmed[LONGEST_TEXT])
{
    static const char wrapping[] = " \t\r\n\"'[]";
    text += strspn(text, wrapping);
    size_t size = strlen(text);
    while (size > 0 && strchr(wrapping, text[size - 1]))
        size--;
    if (size >= LONGEST_TEXT)
        return false;
    *(char *)mempcpy(trimmed, text, size) = '\0';
    return true;
}

bool parse_moment(const char *pasted, struct moment *moment)
{
    char text[LONGEST_TEXT] = "";
    *moment = (struct moment){.base = MOMENT_WALL, .summer_time = -1};
    if (!trim(pasted, text))
        return false;
    if (*text == '+' || *text == '-') {
        moment->base = *text == '+' ? MOMENT_START : MOMENT_END;
        return parse_signed_duration(text, &moment->nanoseconds);
    }
    bool whole = !strchr(text, '.');
    if (*text == '@')
        return parse_clock_reading(text + 1, &moment->nanoseconds) &&
               (!whole || combine(moment->nanoseconds, 0, &moment->nanoseconds));
    if (!parse_clock_reading(text, &moment->nanoseconds))
        return parse_date(text, moment);
    moment->base = MOMENT_CLOCK;
    moment->doubt = whole ? DOUBT_UNIT : DOUBT_NONE;
    return true;
}

static __int128 distance(__int128 time, int64_t first, int64_t last)
{
    if (time < first)
        return first - time;
    return time > last ? time - last : 0;
}

/* The number is in the unit in which the input's own times come nearest to it. */
static const char *resolve_unit(struct moment *moment, const struct covered_time *covered)
{
    static const int64_t units[] = {SECOND, MILLISECOND, MICROSECOND};
    int64_t number = moment->nanoseconds;
    __int128 from_clock = distance(number, covered->first, covered->last);
    for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
        __int128 wall = (__int128)number * units[i];
        __int128 from_wall = distance(wall, covered->wall_first, covered->wall_last);
        if (wall <= LONGEST_UPTIME || wall > INT64_MAX)
            continue;
        if (from_clock == 0 && from_wall < DAY)
            return "it is ambiguous: nanoseconds on the trace's clock, or Unix time; write it as "
                   "seconds with a decimal point";
        if (from_wall / units[i] < from_clock && from_wall < LONGEST_UPTIME / 3) {
            moment->nanoseconds = (int64_t)wall;
            moment->base = MOMENT_WALL;
        }
    }
    return NULL;
}

/* The readings of a date that have been tried. */
struct date_readings {
    const struct covered_time *covered;
    size_t inside; /* the input */
    bool found;
    bool repeated; /* the nearest is in the hour that occurs twice */
    int64_t nearest;
};

static void try_date(const struct moment *moment, struct tm date, struct date_readings *readings)
{
    int64_t first = readings->covered->wall_first, last = readings->covered->wall_last;
    int64_t walls[2];
    size_t count = 0;
    for (int summer = 0; summer < 2; summer++)
        if (moment->summer_time != !summer && date_to_wall(moment, date, summer, &walls[count]))
            count += count == 0 || walls[0] != walls[1];
    for (size_t i = 0; i < count; i++) {
        readings->inside += distance(walls[i], first, last) == 0;
        if (readings->found &&
            distance(walls[i], first, last) >= distance(readings->nearest, first, last))
            continue;
        readings->found = true;
        readings->nearest = walls[i];
        readings->repeated = count == 2;
    }
}

/* Tries the days or years round both ends of the input. */
static void try_dates(const struct moment *moment, struct date_readings *readings)
{
    time_t first = readings->covered->wall_first / SECOND;
    struct tm start;
    gmtime_r(&first, &start);
    __int128 length = (__int128)readings->covered->wall_last - readings->covered->wall_first;
    int steps = (int)(length / (moment->doubt == DOUBT_DAY ? DAY : 365 * DAY));
    for (int step = -2; step <= steps + 2 && readings->inside < 2; step++) {
        struct tm date = moment->date;
        date.tm_year = start.tm_year;
        if (moment->doubt == DOUBT_DAY) {
            date.tm_mon = start.tm_mon;
            date.tm_mday = start.tm_mday + step;
            timegm(&date);
        } else {
            date.tm_year += step;
        }
        try_date(moment, date, readings);
    }
}

static const char *resolve_date(struct moment *moment, const struct covered_time *covered)
{
    struct date_readings readings = {.covered = covered};
    if (moment->doubt == DOUBT_HOUR)
        try_date(moment, moment->date, &readings);
    else
        try_dates(moment, &readings);
    if (!readings.found)
        return "the local clock never showed that time; add its zone, such as +01:00";
    if (readings.repeated && readings.inside != 1)
        return "it is ambiguous, as that hour occurs twice when summer time ends; add its zone, "
               "such as +01:00";
    if (readings.inside > 1)
        return "it is ambiguous, as the trace holds that time more than once; give the whole date";
    moment->nanoseconds = readings.nearest;
    return NULL;
}

static int64_t add_clamped(int64_t a, int64_t b)
{
    int64_t sum;
    if (__builtin_add_overflow(a, b, &sum))
        return b < 0 ? INT64_MIN : INT64_MAX;
    return sum;
}

const char *resolve_moment(struct moment *moment, const struct covered_time *covered)
{
    if (moment->base == MOMENT_START || moment->base == MOMENT_END) {
        int64_t edge = moment->base == MOMENT_START ? covered->first : covered->last;
        moment->nanoseconds = add_clamped(edge, moment->nanoseconds);
        moment->base = MOMENT_CLOCK;
        return NULL;
    }
    if (moment->base == MOMENT_CLOCK && moment->nanoseconds > LONGEST_UPTIME) {
        moment->base = MOMENT_WALL;
        return NULL;
    }
    if (moment->doubt == DOUBT_NONE || covered->first > covered->last)
        return NULL;
    return moment->doubt == DOUBT_UNIT ? resolve_unit(moment, covered)
                                       : resolve_date(moment, covered);
}

void option_period(const struct option_spec *spec, const char *text, void *target)
{
    option_duration(spec, text, target);
    if (*(int64_t *)target <= 0)
        option_refuse(spec, text, "give a duration above zero, such as 10s");
}
