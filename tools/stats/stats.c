/* tracebus stats: latency figures for each name. */
#include "tools/stats/stats.h"

#include <math.h>

#include "tools/commands.h"

enum format {
    FORMAT_TEXT = 1,
    FORMAT_JSON,
    FORMAT_CSV,
    FORMAT_PROMETHEUS,
};

typedef ARRAY(struct rule) rule_list;
typedef ARRAY(char *) path_list;

struct stats_settings {
    enum format format;
    const char *by, *histogram;
    struct metric sort; /* with no name, the rows go by theirs */
    rule_list rules;
    path_list baseline;
};

static void option_sort(const struct option_spec *spec, const char *text, void *target)
{
    if (strcmp(text, "name") == 0)
        *(struct metric *)target = (struct metric){0};
    else if (!metric_parse(text, target))
        option_refuse(spec, text, "choose from name, " METRIC_NAMES);
}

static void option_rule(const struct option_spec *spec, const char *text, void *target)
{
    const char *remedy = rule_parse(array_push((rule_list *)target), text);
    if (remedy)
        option_refuse(spec, text, remedy);
}

static void option_path(const struct option_spec *spec, const char *text, void *target)
{
    *array_push((path_list *)target) = (char *)text;
}

#define SETTING(member) offsetof(struct stats_settings, member)

static const struct option_spec stats_options[] = {
    {"format", "text|json|csv|prometheus", "a table, data in nanoseconds, or metrics (text)",
     option_choice, SETTING(format)},
    {"sort", "FIGURE", "name, or the largest first: count, self, p99, max, ... (total)",
     option_sort, SETTING(sort)},
    {"by", "process|thread|host|FIELD", "a row for each of them, or each of its values",
     option_text, SETTING(by)},
    {"histogram", "NAME", "draw the distribution of that span or flow", option_text,
     SETTING(histogram)},
    {"fail-if", "RULE", "exit with 4 if it holds: 'db.query:p99>2ms'; repeatable", option_rule,
     SETTING(rules)},
    {"baseline", "PATH", "show this earlier run beside the trace", option_path, SETTING(baseline)},
    {0},
};

static const struct usage usage = {
    .command = "tracebus stats",
    .synopsis = "[OPTIONS] PATH...",
    .summary = "Prints counts, times and percentiles for spans and flows, ranges for counters and "
               "rates for marks.",
    .example = "tracebus stats --sort p99 --fail-if 'db.query:p99>2ms' trace",
};

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = *(struct row *const *)left, *b = *(struct row *const *)right;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    if (a->sort_key != b->sort_key)
        return a->sort_key > b->sort_key ? -1 : 1;
    int order = strcmp(a->title, b->title);
    return order != 0 || !a->group ? order : strverscmp(a->group, b->group);
}

/* Rows of a kind that lacks the figure go by their count, which is the table's first metric. */
static void sort_rows(struct stats *stats, const struct metric *by)
{
    for (size_t i = 0; by && i < stats->rows.count; i++) {
        struct row *row = stats->rows.items[i];
        struct stats_figure figure =
            row_figure(row, SIDE_TRACE, metric_suits(by, row->kind) ? by : stats_metrics);
        row->sort_key = figure.unit == UNIT_NONE || isnan(figure.value) ? -INFINITY : figure.value;
    }
    if (stats->rows.count > 0)
        qsort(stats->rows.items, stats->rows.count, sizeof(struct row *), compare_rows);
}

static void check_results(const struct stats *stats, const char *histogram)
{
    if (!stats->found_field && stats->rows.count > 0)
        die(STATUS_FAILURE,
            "no event has a field named '%s'; give --by process, thread, host, or a field that "
            "'tracebus dump' shows",
            stats->by);
    if (stats->too_many_groups)
        say("--by %s gives more than %s rows, so later groups are merged as (others); narrow it "
            "with --name",
            stats->by, count_text(STATS_MAX_GROUPED_ROWS).text);

    bool drawn = !histogram;
    for (size_t i = 0; !drawn && i < stats->rows.count; i++)
        drawn = row_is_drawn(stats->rows.items[i], histogram);
    if (!drawn)
        die(STATUS_FAILURE,
            "no complete span or flow is named '%s'; without --histogram, stats lists the names",
            histogram);
}

static void print_report(const struct stats *stats, const struct stats_settings *settings,
                         const struct metric *sorted_by)
{
    struct stats_report report = {stats, settings->histogram, sorted_by, settings->rules.items,
                                  settings->rules.count};
    const struct run *run = &stats->runs[SIDE_TRACE];
    struct output out;
    output_open(&out, "-");
    if (settings->format == FORMAT_JSON)
        stats_print_json(&out, &report);
    else if (settings->format == FORMAT_CSV)
        stats_print_csv(&out, &report);
    else if (settings->format == FORMAT_PROMETHEUS)
        stats_print_prometheus(&out, &report);
    else
        stats_print_text(&out, &report);
    output_close(&out);
    struct loss_summary losses = run->losses;
    losses.omitted = run->omitted_spans ? 0 : losses.omitted;
    if (settings->format == FORMAT_CSV)
        say_losses(&losses, run->clock, "they are in no figure");
}

static enum exit_status read_input(struct stats *stats, enum side side,
                                   const struct input_settings *reading, char **paths,
                                   int path_count)
{
    struct input *input = input_open(reading, paths, path_count);
    if (!stats_collect_in_parallel(stats, side, input, reading->strict))
        stats_collect(stats, side, input);
    input_window(input, &stats->runs[side].from, &stats->runs[side].to);
    stats->runs[side].clock = tbus_reader_totals(input_reader(input))->clock;
    return input_close(input);
}

static void set_grouping(struct stats *stats, const char *by)
{
    static const char *const words[] = {
        [BY_HOST] = "host", [BY_PROCESS] = "process", [BY_THREAD] = "thread"};
    static const char prefix[] = "fields.";
    if (strcmp(by, "cpu") == 0)
        die(STATUS_USAGE, "--by cpu is not supported, as spans move between CPUs; for a field of "
                          "that name, write --by fields.cpu");
    stats->by = strncmp(by, prefix, strlen(prefix)) == 0 ? by + strlen(prefix) : by;
    stats->grouping = BY_FIELD;
    for (enum grouping grouping = BY_HOST; grouping <= BY_THREAD; grouping++)
        if (strcmp(by, words[grouping]) == 0)
            stats->grouping = grouping;
}

int stats_main(int argc, char **argv)
{
    struct stats_settings settings = {0};
    struct input_settings reading = {.pairs = true};
    metric_parse("total", &settings.sort);
    int path_count = options_parse(argc, argv, &usage,
                                   (struct option_group[]){{stats_options, &settings},
                                                           {kernel_options, &reading},
                                                           {input_options, &reading},
                                                           {0}});
    struct rule *rules = settings.rules.items;
    struct stats stats = {.compares = settings.baseline.count > 0,
                          .counts_bounds = settings.format == FORMAT_PROMETHEUS};
    if (stats.compares && settings.format == FORMAT_PROMETHEUS)
        die(STATUS_USAGE, "--format prometheus shows one run; leave out --baseline");
    if (settings.by)
        set_grouping(&stats, settings.by);
    for (size_t i = 0; i < settings.rules.count; i++)
        if (rules[i].is_change && !stats.compares)
            die(STATUS_USAGE, "rule '%s' compares two runs; name the other with --baseline",
                rules[i].text);

    enum exit_status status = read_input(&stats, SIDE_TRACE, &reading, argv, path_count);
    if (stats.compares && read_input(&stats, SIDE_BASELINE, &reading, settings.baseline.items,
                                     (int)settings.baseline.count) != STATUS_OK)
        status = STATUS_DAMAGED;
    stats_name_rows(&stats);
    check_results(&stats, settings.histogram);
    const struct metric *sorted_by = settings.sort.name ? &settings.sort : NULL;
    sort_rows(&stats, sorted_by);
    for (size_t i = 0; i < settings.rules.count; i++)
        rule_judge(&rules[i], &stats);
    print_report(&stats, &settings, sorted_by);

    for (size_t i = 0; i < settings.rules.count; i++) {
        rule_report(&rules[i], &stats);
        status = rules[i].failed ? STATUS_RULE_FAILED : status;
        rule_free(&rules[i]);
    }
    free(rules);
    free(settings.baseline.items);
    stats_free(&stats);
    return status;
}
