/* Points in time as people type them, or paste them from a log. */
#ifndef TOOLS_MOMENT_H
#define TOOLS_MOMENT_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "common/options.h"

enum moment_base {
    MOMENT_CLOCK, /* on the reader's clock: 8123456789 in nanoseconds, 8.123456789 in seconds */
    MOMENT_START, /* after the start of the input: +1.5s */
    MOMENT_END,   /* before its end, and so not positive: -10s */
    MOMENT_WALL,  /* since the epoch: 2026-01-31, 2026-01-31 12:00, 2026-01-31T12:00:08.5+01:00 */
};

/* What the text leaves open, for resolve_moment() to settle by the time that the input covers. */
enum moment_doubt {
    DOUBT_NONE,
    DOUBT_UNIT, /* a whole number may also be Unix seconds, milliseconds or microseconds */
    DOUBT_HOUR, /* a local time may occur twice, or never, when the clocks change */
    DOUBT_YEAR, /* and so the hour too */
    DOUBT_DAY,
};

struct moment {
    enum moment_base base;
    int64_t nanoseconds; /* one reading, if there is a doubt */
    enum moment_doubt doubt;

    /* A date as it was written. */
    struct tm date;
    int64_t fraction;
    bool is_local;
    int summer_time; /* 1 or 0 if the name of the local zone says so, or else -1 */
    int seconds_east;
};

/* A date with no zone is in local time. */
bool parse_moment(const char *text, struct moment *moment);

/* The time that an input covers, on the reader's clock and on the wall clock. */
struct covered_time {
    int64_t first, last;
    int64_t wall_first, wall_last;
};

/*
 * Settles the doubt, and makes `base` MOMENT_CLOCK or MOMENT_WALL. Returns NULL, or else why the
 * time cannot be used and what to write instead.
 */
const char *resolve_moment(struct moment *moment, const struct covered_time *covered);

/* A duration with an optional + or -. */
bool parse_signed_duration(const char *text, int64_t *nanoseconds);

/* Like option_duration(), but above zero. */
void option_period(const struct option_spec *spec, const char *text, void *target);

#endif
