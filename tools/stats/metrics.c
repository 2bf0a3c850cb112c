/* The figures that a row has. Every format, --sort and --fail-if go by this one table. */
#include <math.h>
#include <stdio.h>

#include "common/glob.h"
#include "tools/stats/stats.h"
#include "tools/values.h"

enum {
    SPANS = 1 << ROW_SPAN,
    TIMED = 1 << ROW_SPAN | 1 << ROW_ASYNC | 1 << ROW_FLOW,
    COUNTERS = 1 << ROW_COUNTER,
    MARKS = 1 << ROW_MARK,
};

static struct stats_figure duration_if(bool exists, long double value)
{
    return (struct stats_figure){exists ? UNIT_DURATION : UNIT_NONE, value};
}

static struct stats_figure value_if(bool exists, const struct row_tally *tally, long double value)
{
    return (struct stats_figure){!exists           ? UNIT_NONE
                                 : tally->floating ? UNIT_FLOATING
                                                   : UNIT_INTEGER,
                                 value};
}

static struct stats_figure measure_mean(enum row_kind kind, const struct row_tally *tally)
{
    const struct distribution *durations = &tally->durations;
    if (kind == ROW_COUNTER && tally->values > 0)
        return (struct stats_figure){UNIT_FLOATING,
                                     (tally->sum + tally->sum_error) / tally->values};
    if (durations->count > 0)
        return duration_if(true, roundl((long double)durations->sum / durations->count));
    return (struct stats_figure){UNIT_NONE};
}

static struct stats_figure measure_rate(const struct row_tally *tally)
{
    long double seconds = ((long double)tally->run->to - tally->run->from) / SECOND;
    if (seconds <= 0)
        return (struct stats_figure){UNIT_NONE};
    return (struct stats_figure){UNIT_RATE, (tally->events + tally->durations.count) / seconds};
}

static struct stats_figure measure(const struct metric *metric, enum row_kind kind,
                                   const struct row_tally *tally)
{
    const struct distribution *durations = &tally->durations;
    bool timed = durations->count > 0, valued = tally->values > 0;
    switch (metric->measure) {
    case MEASURE_COUNT:
        return (struct stats_figure){UNIT_COUNT, durations->count + tally->events};
    case MEASURE_INCOMPLETE:
        return (struct stats_figure){UNIT_COUNT, tally->incomplete};
    case MEASURE_RATE:
        return measure_rate(tally);
    case MEASURE_TOTAL:
        return duration_if(timed, (long double)(durations->sum - tally->repeated));
    case MEASURE_SELF:
        return duration_if(timed && !tally->has_omitted, tally->self);
    case MEASURE_ON_CPU:
        return duration_if(tally->scheduled && !tally->has_omitted, tally->on_cpu);
    case MEASURE_OFF_CPU:
        return duration_if(tally->scheduled && !tally->has_omitted, tally->off_cpu);
    case MEASURE_MIN:
        return timed ? duration_if(true, durations->min) : value_if(valued, tally, tally->low);
    case MEASURE_MEAN:
        return measure_mean(kind, tally);
    case MEASURE_PERCENTILE:
        return duration_if(timed, timed ? distribution_percentile(durations, metric->percent) : 0);
    case MEASURE_MAX:
        return timed ? duration_if(true, durations->max) : value_if(valued, tally, tally->high);
    case MEASURE_MAX_AT:
        return (struct stats_figure){timed || valued ? UNIT_MOMENT : UNIT_NONE, tally->max_at};
    case MEASURE_LAST:
        break;
    }
    return value_if(true, tally, tally->last);
}

const struct metric stats_metrics[] = {
    {"count", MEASURE_COUNT, TIMED | COUNTERS | MARKS, .compared = true},
    {"incomplete", MEASURE_INCOMPLETE, TIMED, .compared = true, .rare = true},
    {"rate", MEASURE_RATE, MARKS, .compared = true},
    {"total", MEASURE_TOTAL, TIMED},
    {"self", MEASURE_SELF, SPANS},
    {"on_cpu", MEASURE_ON_CPU, SPANS, .rare = true},
    {"off_cpu", MEASURE_OFF_CPU, SPANS, .rare = true},
    {"min", MEASURE_MIN, TIMED | COUNTERS},
    {"mean", MEASURE_MEAN, TIMED | COUNTERS, .compared = true},
    {"p50", MEASURE_PERCENTILE, TIMED, 50, .compared = true},
    {"p90", MEASURE_PERCENTILE, TIMED, 90},
    {"p99", MEASURE_PERCENTILE, TIMED, 99, .compared = true},
    {"p99.9", MEASURE_PERCENTILE, TIMED, 99.9},
    {"max", MEASURE_MAX, TIMED | COUNTERS, .compared = true},
    {"max_at", MEASURE_MAX_AT, TIMED | COUNTERS},
    {"last", MEASURE_LAST, COUNTERS},
    {0},
};

bool metric_parse(const char *name, struct metric *metric)
{
    for (const struct metric *known = stats_metrics; known->name; known++) {
        if (strcasecmp(known->name, name) == 0) {
            *metric = *known;
            return true;
        }
    }
    if (name[0] != 'p' || name[1] == '\0' || name[1 + strspn(name + 1, "0123456789.")] != '\0')
        return false;
    char *end;
    *metric = (struct metric){name, MEASURE_PERCENTILE, TIMED, strtod(name + 1, &end)};
    return *end == '\0' && metric->percent <= 100;
}

struct stats_figure row_figure(const struct row *row, enum side side, const struct metric *metric)
{
    if (!row->tally[side] || !metric_suits(metric, row->kind))
        return (struct stats_figure){UNIT_NONE};
    return measure(metric, row->kind, row->tally[side]);
}

struct number_text figure_digits(struct stats_figure figure)
{
    struct number_text digits = {""};
    if (figure.unit == UNIT_FLOATING || figure.unit == UNIT_RATE)
        return f64_text((double)figure.value);
    if (figure.unit != UNIT_NONE)
        snprintf(digits.text, sizeof digits.text, "%.0Lf", figure.value);
    return digits;
}

struct number_text figure_text(struct stats_figure figure, enum tbus_timebase clock)
{
    struct number_text text;
    switch (figure.unit) {
    case UNIT_COUNT:
        return count_text((uint64_t)figure.value);
    case UNIT_DURATION:
        return duration_text(figure.value < INT64_MAX ? (int64_t)figure.value : INT64_MAX);
    case UNIT_MOMENT:
        return time_text((int64_t)figure.value, clock);
    case UNIT_RATE:
        if (figure.value >= 100)
            snprintf(text.text, sizeof text.text, "%s/s",
                     count_text((uint64_t)roundl(fminl(figure.value, INT64_MAX))).text);
        else
            snprintf(text.text, sizeof text.text, "%.3Lg/s", figure.value);
        return text;
    case UNIT_FLOATING:
        if (!isfinite(figure.value))
            return figure_digits(figure);
        snprintf(text.text, sizeof text.text, "%.6Lg", figure.value);
        return text;
    default:
        return figure_digits(figure);
    }
}

bool row_matches(const struct row *row, const char *pattern)
{
    return strcmp(row->name, pattern) == 0 ||
           tbus_glob_matches(&(struct tbus_glob){pattern, strlen(pattern)}, row->name);
}

static const struct distribution *durations_of(const struct row *row, enum side side)
{
    static const struct distribution none = {.min = INT64_MAX};
    const struct row_tally *tally = row->tally[side];
    return tally && tally->durations.count > 0 ? &tally->durations : &none;
}

bool row_is_drawn(const struct row *row, const char *pattern)
{
    return pattern && row_matches(row, pattern) &&
           durations_of(row, SIDE_TRACE)->count + durations_of(row, SIDE_BASELINE)->count > 0;
}

size_t row_bins(const struct row *row, enum side side,
                struct distribution_bin bins[DISTRIBUTION_MAX_BINS])
{
    const struct distribution *a = durations_of(row, SIDE_TRACE);
    const struct distribution *b = durations_of(row, SIDE_BASELINE);
    return distribution_bins(durations_of(row, side), a->min < b->min ? a->min : b->min,
                             a->max > b->max ? a->max : b->max, bins);
}
