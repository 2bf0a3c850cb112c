/* The output of `tracebus stats` in Prometheus's text format, for a textfile collector. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

#include "common/ticks.h"
#include "tools/stats/stats.h"

/* They are the same for every trace, so that series can be added up and compared. */
const int64_t prometheus_bounds[PROMETHEUS_BOUNDS] = {
    1 * MICROSECOND,    2500,
    5 * MICROSECOND,    10 * MICROSECOND,
    25 * MICROSECOND,   50 * MICROSECOND,
    100 * MICROSECOND,  250 * MICROSECOND,
    500 * MICROSECOND,  1 * MILLISECOND,
    2500 * MICROSECOND, 5 * MILLISECOND,
    10 * MILLISECOND,   25 * MILLISECOND,
    50 * MILLISECOND,   100 * MILLISECOND,
    250 * MILLISECOND,  500 * MILLISECOND,
    1 * SECOND,         2500 * MILLISECOND,
    5 * SECOND,         10 * SECOND,
    25 * SECOND,        50 * SECOND,
    100 * SECOND,
};

/* Controls and bytes that are not UTF-8 are spelt out, as on a terminal. */
static char *quoted(const char *text)
{
    size_t size = strlen(text);
    char *visible = xrealloc(NULL, escape_room(size), 1);
    size = (size_t)(put_visible(visible, text, size) - visible);
    char *result = xcalloc(escape_room(size), 1);
    put_quoted(result, visible, size);
    free(visible);
    return result;
}

/* A label's name has few characters to choose from, and some names are taken. */
static char *group_label(const char *by)
{
    static const char *const taken[] = {"name", "kind",     "le",  "quantile",
                                        "job",  "instance", "twin"};
    bool plain = isalpha((unsigned char)*by);
    for (size_t i = 0; i < ARRAY_SIZE(taken); i++)
        plain = plain && strcmp(by, taken[i]) != 0;
    char *label = xasprintf("%s%s", plain ? "" : "field_", by);
    for (char *at = label; *at; at++)
        *at = isalnum((unsigned char)*at) ? (char)tolower((unsigned char)*at) : '_';
    return label;
}

static char *labels_of(const struct stats *stats, const struct row *row, struct map *used)
{
    char *name = quoted(row->title), *group = row->group ? quoted(row->group) : NULL;
    char *by = group ? group_label(stats->by) : NULL;
    char *labels =
        group ? xasprintf("name=%s,kind=\"%s\",%s=%s", name, row_kind_name(row->kind), by, group)
              : xasprintf("name=%s,kind=\"%s\"", name, row_kind_name(row->kind));
    free(name);
    free(group);
    free(by);

    /* The number 1 and the text "1" are two groups, and a repeated series spoils the whole file. */
    uint64_t hash = XXH3_64bits(labels, strlen(labels));
    uintptr_t earlier = (uintptr_t)map_get(used, hash, 0);
    map_put(used, hash, 0, (void *)(earlier + 1));
    if (earlier == 0)
        return labels;
    char *distinct = xasprintf("%s,twin=\"%" PRIuPTR "\"", labels, earlier);
    free(labels);
    return distinct;
}

static struct number_text real_text(double value)
{
    if (isinf(value))
        return value > 0 ? (struct number_text){"+Inf"} : (struct number_text){"-Inf"};
    return f64_text(value);
}

static void print_histogram(struct output *out, const char *metric, const char *labels,
                            const struct row_tally *tally)
{
    uint64_t count = 0;
    for (size_t i = 0; i <= PROMETHEUS_BOUNDS; i++) {
        count += tally->bounded ? tally->bounded[i] : 0;
        double bound = i < PROMETHEUS_BOUNDS ? (double)prometheus_bounds[i] / SECOND : INFINITY;
        output_printf(out, "%s_bucket{%s,le=\"%s\"} %" PRIu64 "\n", metric, labels,
                      real_text(bound).text, count);
    }
    output_printf(out, "%s_sum{%s} %s\n%s_count{%s} %" PRIu64 "\n", metric, labels,
                  real_text((double)tally->durations.sum / SECOND).text, metric, labels, count);
}

static void print_incomplete(struct output *out, const char *metric, const char *labels,
                             const struct row_tally *tally)
{
    output_printf(out, "%s{%s} %" PRIu64 "\n", metric, labels, tally->incomplete);
}

static void print_marks(struct output *out, const char *metric, const char *labels,
                        const struct row_tally *tally)
{
    output_printf(out, "%s{%s} %" PRIu64 "\n", metric, labels, tally->events);
}

static void print_last(struct output *out, const char *metric, const char *labels,
                       const struct row_tally *tally)
{
    output_printf(out, "%s{%s} %s\n", metric, labels, real_text((double)tally->last).text);
}

#define TIMED (1U << ROW_SPAN | 1U << ROW_ASYNC | 1U << ROW_FLOW)

static const struct metric_family {
    const char *name, *type, *help;
    unsigned kinds;
    void (*print)(struct output *out, const char *metric, const char *labels,
                  const struct row_tally *tally);
} families[] = {
    {"tracebus_span_duration_seconds", "histogram", "Durations of complete spans and flows.", TIMED,
     print_histogram},
    {"tracebus_incomplete_spans_total", "counter", "Spans and flows that are in no histogram.",
     TIMED, print_incomplete},
    {"tracebus_marks_total", "counter", "Marks and stacks.", 1U << ROW_MARK, print_marks},
    {"tracebus_last_value", "gauge", "The latest value of each counter event.", 1U << ROW_COUNTER,
     print_last},
};

static void print_heading(struct output *out, const char *name, const char *type, const char *help)
{
    output_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void print_run(struct output *out, const struct run *run)
{
    print_heading(out, "tracebus_trace_lost_events_total", "counter", "Events that were lost.");
    output_printf(out, "tracebus_trace_lost_events_total %" PRIu64 "\n", run->losses.events);
    print_heading(out, "tracebus_unknown_losses_total", "counter", "Losses of unknown size.");
    output_printf(out, "tracebus_unknown_losses_total %" PRIu64 "\n", run->losses.unknown);
    print_heading(out, "tracebus_window_seconds", "gauge", "The time that these figures cover.");
    double seconds = run->from < run->to ? (double)(run->to - run->from) / SECOND : 0;
    output_printf(out, "tracebus_window_seconds %s\n", real_text(seconds).text);
}

void stats_print_prometheus(struct output *out, const struct stats_report *report)
{
    const struct stats *stats = report->stats;
    for (const struct metric_family *family = families; family < families + ARRAY_SIZE(families);
         family++) {
        struct map used = {0};
        for (size_t i = 0; i < stats->rows.count; i++) {
            const struct row *row = stats->rows.items[i];
            if (!(family->kinds & 1U << row->kind) || !row_is_shown(report, row))
                continue;
            if (used.count == 0)
                print_heading(out, family->name, family->type, family->help);
            char *labels = labels_of(stats, row, &used);
            family->print(out, family->name, labels, row->tally[SIDE_TRACE]);
            free(labels);
        }
        map_free(&used);
    }
    print_run(out, &stats->runs[SIDE_TRACE]);
}
