/* The output of `tracebus stats` for programs: JSON and CSV, with times in nanoseconds. */
#include <inttypes.h>
#include <math.h>

#include "tools/stats/stats.h"

static const char *const kind_names[ROW_KINDS] = {"span", "async", "flow", "counter", "mark"};
static const char *const list_names[ROW_KINDS] = {"spans", "async", "flows", "counters", "marks"};

const char *row_kind_name(enum row_kind kind)
{
    return kind_names[kind];
}

static void json_histogram(struct output *out, const struct row *row, enum side side)
{
    struct distribution_bin bins[DISTRIBUTION_MAX_BINS];
    size_t count = row_bins(row, side, bins);
    output_text(out, ",\"histogram\":[");
    for (size_t i = 0; i < count; i++)
        output_printf(out, "%s{\"from\":%" PRId64 ",\"to\":%" PRId64 ",\"count\":%" PRIu64 "}",
                      i ? "," : "", bins[i].from, bins[i].to, bins[i].count);
    output_char(out, ']');
}

static void json_figures(struct output *out, const struct stats_report *report,
                         const struct row *row, enum side side)
{
    for (const struct metric *metric = stats_metrics; metric->name; metric++) {
        if (!metric_suits(metric, row->kind))
            continue;
        struct stats_figure figure = row_figure(row, side, metric);
        const char *quote = isfinite(figure.value) ? "" : "\"";
        output_printf(out, "%s\"%s\":%s%s%s", metric == stats_metrics ? "" : ",", metric->name,
                      quote, figure.unit == UNIT_NONE ? "null" : figure_digits(figure).text, quote);
    }
    if (report->histogram)
        json_histogram(out, row, side);
}

static void json_row(struct output *out, const struct stats_report *report, const struct row *row)
{
    output_text(out, "\n{\"name\":");
    output_json(out, row->name);
    if (row->file) {
        output_text(out, ",\"file\":");
        output_json(out, row->file);
    }
    if (row->group) {
        output_text(out, ",\"group\":");
        output_text(out, row->group_json);
    }
    if (*row->process.text)
        output_printf(out, ",\"process\":\"%s\"", row->process.text);
    if (*row->thread.text)
        output_printf(out, ",\"thread\":\"%s\"", row->thread.text);
    output_char(out, ',');
    json_figures(out, report, row, SIDE_TRACE);
    if (report->stats->compares) {
        output_text(out, ",\"baseline\":{");
        json_figures(out, report, row, SIDE_BASELINE);
        output_char(out, '}');
    }
    output_char(out, '}');
}

static void json_run(struct output *out, const struct run *run)
{
    if (run->from <= run->to)
        output_printf(out, "\"from\":%" PRId64 ",\"to\":%" PRId64, run->from, run->to);
    else
        output_text(out, "\"from\":null,\"to\":null");
    output_printf(out,
                  ",\"lost\":%" PRIu64 ",\"unknown_losses\":%" PRIu64 ",\"lost_switches\":%" PRIu64
                  ",\"incomplete\":%" PRIu64,
                  run->losses.events, run->losses.unknown, run->losses.switches,
                  run->without_begin + run->without_end + run->cut_by_window + run->doubtful);
    if (run->losses.omitted > 0)
        output_printf(out, ",\"omitted\":%" PRIu64 ",\"omitted_spans\":%" PRIu64,
                      run->losses.omitted, run->omitted_spans);
    if (run->losses.count > 0)
        output_printf(out, ",\"lost_from\":%" PRId64 ",\"lost_to\":%" PRId64, run->losses.from,
                      run->losses.to);
}

static void json_rules(struct output *out, const struct stats_report *report)
{
    output_text(out, ",\n\"rules\":[");
    for (size_t i = 0; i < report->rule_count; i++) {
        output_text(out, i ? ",{\"rule\":" : "{\"rule\":");
        output_json(out, report->rules[i].text);
        output_printf(out, ",\"failed\":%s}", report->rules[i].failed ? "true" : "false");
    }
    output_char(out, ']');
}

void stats_print_json(struct output *out, const struct stats_report *report)
{
    const struct stats *stats = report->stats;
    output_char(out, '{');
    json_run(out, &stats->runs[SIDE_TRACE]);
    if (stats->compares) {
        output_text(out, ",\"baseline\":{");
        json_run(out, &stats->runs[SIDE_BASELINE]);
        output_char(out, '}');
    }
    for (enum row_kind kind = 0; kind < ROW_KINDS; kind++) {
        const char *separator = "";
        output_printf(out, ",\n\"%s\":[", list_names[kind]);
        for (size_t i = 0; i < stats->rows.count; i++) {
            if (stats->rows.items[i]->kind != kind || !row_is_shown(report, stats->rows.items[i]))
                continue;
            output_text(out, separator);
            json_row(out, report, stats->rows.items[i]);
            separator = ",";
        }
        output_char(out, ']');
    }
    json_rules(out, report);
    output_text(out, "}\n");
}

static void csv_labels(struct output *out, const struct stats *stats, const struct row *row)
{
    output_printf(out, "%s,", kind_names[row->kind]);
    output_csv(out, row->title);
    if (!row->group)
        return;
    output_char(out, ',');
    if (row->group_json[0] == '-') /* a negative number, which is no formula */
        output_text(out, row->group_json);
    else
        output_csv(out, row->group);
    if (stats_has_id(stats, BY_PROCESS))
        output_printf(out, ",%s", row->process.text);
    if (stats_has_id(stats, BY_THREAD))
        output_printf(out, ",%s", row->thread.text);
}

static void csv_figures(struct output *out, const struct stats *stats, const struct row *row,
                        enum side sides)
{
    csv_labels(out, stats, row);
    for (enum side side = 0; side < sides; side++) {
        for (const struct metric *metric = stats_metrics; metric->name; metric++) {
            struct stats_figure figure = row_figure(row, side, metric);
            output_char(out, ',');
            if (isfinite(figure.value))
                output_text(out, figure_digits(figure).text);
            else
                output_csv(out, figure_digits(figure).text);
        }
    }
    output_char(out, '\n');
}

static void csv_histogram(struct output *out, const struct stats *stats, const struct row *row,
                          enum side sides)
{
    struct distribution_bin bins[SIDES][DISTRIBUTION_MAX_BINS];
    size_t count = row_bins(row, SIDE_TRACE, bins[SIDE_TRACE]);
    row_bins(row, SIDE_BASELINE, bins[SIDE_BASELINE]);
    for (size_t i = 0; i < count; i++) {
        csv_labels(out, stats, row);
        output_printf(out, ",%" PRId64 ",%" PRId64, bins[SIDE_TRACE][i].from,
                      bins[SIDE_TRACE][i].to);
        for (enum side side = 0; side < sides; side++)
            output_printf(out, ",%" PRIu64, bins[side][i].count);
        output_char(out, '\n');
    }
}

void stats_print_csv(struct output *out, const struct stats_report *report)
{
    const struct stats *stats = report->stats;
    enum side sides = stats->compares ? SIDES : SIDE_BASELINE;
    output_text(out, stats->by ? "kind,name,group" : "kind,name");
    output_text(out, stats_has_id(stats, BY_PROCESS) ? ",process" : "");
    output_text(out, stats_has_id(stats, BY_THREAD) ? ",thread" : "");
    if (report->histogram)
        output_text(out, stats->compares ? ",from,to,count,baseline_count" : ",from,to,count");
    for (enum side side = 0; side < sides && !report->histogram; side++)
        for (const struct metric *metric = stats_metrics; metric->name; metric++)
            output_printf(out, ",%s%s", side == SIDE_BASELINE ? "baseline_" : "", metric->name);
    output_char(out, '\n');

    for (size_t i = 0; i < stats->rows.count; i++)
        if (row_is_shown(report, stats->rows.items[i]))
            (report->histogram ? csv_histogram : csv_figures)(out, stats, stats->rows.items[i],
                                                              sides);
}
