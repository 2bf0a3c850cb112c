/* Points in time as people type them. */
#ifndef TOOLS_MOMENT_H
#define TOOLS_MOMENT_H

#include <stdbool.h>
#include <stdint.h>

#include "common/options.h"

enum moment_base {
    MOMENT_CLOCK, /* on the reader's clock: 8123456789 in nanoseconds, 8.123456789 in seconds */
    MOMENT_START, /* after the start of the input: +1.5s */
    MOMENT_END,   /* before its end, and so not positive: -10s */
    MOMENT_WALL,  /* since the epoch: 2026-01-31, 2026-01-31 12:00, 2026-01-31T12:00:08.5+01:00 */
};

struct moment {
    enum moment_base base;
    int64_t nanoseconds;
};

/* A date with no zone is in local time. */
bool parse_moment(const char *text, struct moment *moment);

/* A duration with an optional + or -. */
bool parse_signed_duration(const char *text, int64_t *nanoseconds);

/* Like option_duration(), but above zero. */
void option_period(const struct option_spec *spec, const char *text, void *target);

#endif
