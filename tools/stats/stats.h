/* The parts of `tracebus stats`: collecting, the figures, the rules and the formats. */
#ifndef TOOLS_STATS_STATS_H
#define TOOLS_STATS_STATS_H

#include <math.h>
#include <xxhash.h>

#include "common/map.h"
#include "libanalysis/distribution.h"
#include "tools/input.h"
#include "tools/output.h"

enum {
    STATS_MAX_GROUPED_ROWS = 10000 /* with --by; later groups share one row for each name */
};

enum {
    PROMETHEUS_BOUNDS = 25
};

extern const int64_t prometheus_bounds[PROMETHEUS_BOUNDS];

enum row_kind {
    ROW_SPAN,
    ROW_ASYNC,
    ROW_FLOW,
    ROW_COUNTER,
    ROW_MARK,
    ROW_KINDS
};

/* When a counter got a value. The thread decides between equal times. */
struct value_time {
    int64_t ts;
    uint64_t thread;
};

static inline bool is_later(struct value_time a, struct value_time b)
{
    return a.ts != b.ts ? a.ts > b.ts : a.thread > b.thread;
}

/* What one run says of one name. A long double holds any counter's value exactly. */
struct row_tally {
    struct distribution durations; /* of the complete spans */
    __int128 repeated; /* of their sum: counted again by a recursive span's outer levels */
    int64_t self;
    uint64_t
        *bounded; /* if wanted: how many are over one of prometheus_bounds and up to the next */
    int64_t max_at;
    uint64_t incomplete;
    uint64_t scheduled; /* spans whose context switches are known; the next two cover only those */
    int64_t on_cpu, off_cpu;

    uint64_t events; /* of a counter or mark */
    uint64_t values; /* those that are not NaN */
    long double low, high, sum, last;
    long double sum_error; /* what rounding took from `sum`, so that the order does not matter */
    struct value_time last_at;
    bool floating;
    bool has_omitted; /* spans of which only the duration is known */
    const struct run *run;
};

enum side {
    SIDE_TRACE,
    SIDE_BASELINE,
    SIDES
};

enum grouping {
    BY_NOTHING,
    BY_FIELD,
    BY_HOST,
    BY_PROCESS,
    BY_THREAD
};

/* Of equally long spans, the earliest counts. */
static inline bool is_new_max(const struct row_tally *tally, int64_t duration, int64_t start)
{
    return tally->durations.count == 0 || duration > tally->durations.max ||
           (duration == tally->durations.max && start < tally->max_at);
}

/* Knuth's two-sum. */
static inline void add_to_sum(struct row_tally *tally, long double value)
{
    long double sum = tally->sum + value, part = sum - tally->sum;
    if (isfinite(sum))
        tally->sum_error += (tally->sum - (sum - part)) + (value - part);
    tally->sum = sum;
}

static inline uint64_t hash_text(const char *text, uint64_t seed)
{
    return XXH3_64bits_withSeed(text, strlen(text), seed);
}

static inline void add_time(int64_t *total, int64_t time)
{
    if (__builtin_add_overflow(*total, time, total))
        *total = INT64_MAX;
}

struct row {
    enum row_kind kind;
    char *name;
    char *file;                         /* of a traced function, if another row has its name */
    char *title;                        /* the name, and that file */
    char *group, *group_json;           /* NULL without --by */
    struct number_text process, thread; /* the group's opaque ids, or empty */
    struct row_tally *tally[SIDES];     /* NULL if that run lacks the name */
    long double sort_key;
};

/* One input as a whole. */
struct run {
    int64_t from, to;
    enum tbus_timebase clock;
    struct loss_summary losses;
    uint64_t omitted_spans; /* that are in the figures through the sums of --keep-slow */
    uint64_t without_begin, without_end, cut_by_window, doubtful;
};

struct stats {
    const char *by; /* the option's word, or the field's name */
    enum grouping grouping;
    bool counts_bounds;
    bool compares; /* there is a baseline */
    struct run runs[SIDES];
    ARRAY(struct row *) rows;
    struct map index; /* the rows, by hashes of name and kind, and of group */
    bool found_field, too_many_groups;

    /* For a pass that reads only a share of the input. */
    unsigned ignored_kinds;     /* a bit for each enum row_kind */
    bool ignores_shared_losses; /* those of a whole process or bus */
    bool needs_other_threads;   /* a scope ended that may have begun on one */
};

/* Whether rows have the id of a process or a thread. Ids differ from run to run. */
static inline bool stats_has_id(const struct stats *stats, enum grouping of)
{
    return stats->grouping >= of && !stats->compares;
}

/* Reads all of an input that was opened with `pairs` set. */
void stats_collect(struct stats *stats, enum side side, struct input *input);
/* The same into several shares, each of which gets some slices of the time. None may have `by`. */
void stats_collect_in_slices(struct stats *shares, size_t count, struct input *input);
/* The same on all cores. Returns false if it has done nothing, and `input` is unread. */
bool stats_collect_in_parallel(struct stats *stats, enum side side, struct input *input,
                               bool strict);

/* Adds the trace of `share` to one side, and takes from it what it can use. */
void stats_merge(struct stats *stats, enum side side, struct stats *share);

/* Gives the rows their titles, once all are there. */
void stats_name_rows(struct stats *stats);
void stats_free(struct stats *stats);

enum unit {
    UNIT_NONE, /* there is no such figure */
    UNIT_COUNT,
    UNIT_DURATION,
    UNIT_MOMENT,
    UNIT_INTEGER,
    UNIT_FLOATING,
    UNIT_RATE,
};

struct stats_figure {
    enum unit unit;
    long double value;
};

enum measure {
    MEASURE_COUNT,
    MEASURE_INCOMPLETE,
    MEASURE_RATE,
    MEASURE_TOTAL,
    MEASURE_SELF,
    MEASURE_ON_CPU,
    MEASURE_OFF_CPU,
    MEASURE_MIN,
    MEASURE_MEAN,
    MEASURE_PERCENTILE,
    MEASURE_MAX,
    MEASURE_MAX_AT,
    MEASURE_LAST,
};

struct metric {
    const char *name; /* NULL ends the table */
    enum measure measure;
    unsigned kinds; /* a bit for each enum row_kind that has it */
    double percent;
    bool compared; /* shown in the table of two runs */
    bool rare;     /* left out of a table where it is zero or absent throughout */
};

extern const struct metric stats_metrics[];

#define METRIC_NAMES                                                                             \
    "count, incomplete, rate, total, self, on_cpu, off_cpu, min, mean, p50, p99.9 or any other " \
    "percentile, max and last"

static inline bool metric_suits(const struct metric *metric, enum row_kind kind)
{
    return metric->kinds & 1U << kind;
}

/* Finds one of stats_metrics, or makes up any other percentile, such as p95. */
bool metric_parse(const char *name, struct metric *metric);

struct stats_figure row_figure(const struct row *row, enum side side, const struct metric *metric);

/* For people, and for programs: nanoseconds as integers. Both are empty for UNIT_NONE. */
struct number_text figure_text(struct stats_figure figure, enum tbus_timebase clock);
struct number_text figure_digits(struct stats_figure figure);

/* Whether the name is `pattern`, or matches it as a glob. */
bool row_matches(const struct row *row, const char *pattern);

/* Whether --histogram with this pattern, which may be NULL, draws the row. */
bool row_is_drawn(const struct row *row, const char *pattern);

/* The row's distribution in bins that suit both runs. Returns their number. */
size_t row_bins(const struct row *row, enum side side,
                struct distribution_bin bins[DISTRIBUTION_MAX_BINS]);

struct rule {
    const char *text;
    char *pattern, *metric_name;
    struct metric metric;
    bool below, equal, above; /* where it fails */
    bool is_duration;
    bool is_change; /* the limit is a percentage over the baseline */
    long double limit;
    bool failed;
};

/* Returns NULL, or the remedy. `text` must outlive the rule. */
const char *rule_parse(struct rule *rule, const char *text);

/* Sets `failed`. */
void rule_judge(struct rule *rule, const struct stats *stats);

/* Says why it failed, if it did. */
void rule_report(const struct rule *rule, const struct stats *stats);

void rule_free(struct rule *rule);

/* What to print. With `histogram`, only the rows that it draws. */
struct stats_report {
    const struct stats *stats;
    const char *histogram;
    const struct metric *sorted_by; /* NULL for the name */
    const struct rule *rules;
    size_t rule_count;
};

/* "span", "async" */
const char *row_kind_name(enum row_kind kind);

static inline bool row_is_shown(const struct stats_report *report, const struct row *row)
{
    return !report->histogram || row_is_drawn(row, report->histogram);
}

void stats_print_prometheus(struct output *out, const struct stats_report *report);
void stats_print_text(struct output *out, const struct stats_report *report);
void stats_print_json(struct output *out, const struct stats_report *report);
void stats_print_csv(struct output *out, const struct stats_report *report);

#endif
