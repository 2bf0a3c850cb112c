/* The tables and histograms of `tracebus stats`, for a terminal. */
#include <math.h>
#include <stdio.h>

#include "tools/stats/stats.h"
#include "tools/values.h"

enum {
    MOST_COLUMNS = 20,
    WIDEST_LABEL = 48, /* a longer name shifts its own line, not the whole table */
    BAR_WIDTH = 40,
};

enum cell_part {
    CELL_BASELINE,
    CELL_TRACE,
    CELL_CHANGE,
    CELL_PARTS
};

struct column {
    const struct metric *metric;
    int widths[CELL_PARTS];
};

struct table {
    const struct stats *stats;
    struct row *const *rows;
    size_t row_count;
    size_t name_width, group_width;
    struct column columns[MOST_COLUMNS];
    size_t column_count;
};

static const char *const titles[ROW_KINDS] = {"span", "async span", "flow", "counter", "mark"};

static struct number_text change_text(struct stats_figure before, struct stats_figure after)
{
    struct number_text text = {""};
    long double ratio = after.value / before.value;
    if (before.unit == UNIT_NONE || after.unit == UNIT_NONE || before.value <= 0 ||
        !isfinite(ratio))
        return text;
    if (ratio >= 10)
        snprintf(text.text, sizeof text.text, ratio < 1e6 ? "x%.0Lf" : "x%.0Le", ratio);
    else if (fabsl(ratio - 1) >= 0.005)
        snprintf(text.text, sizeof text.text, "%+.0Lf%%", (ratio - 1) * 100);
    return text;
}

static struct number_text cell_text(const struct table *table, const struct row *row,
                                    const struct metric *metric, enum cell_part part)
{
    if (part == CELL_CHANGE)
        return change_text(row_figure(row, SIDE_BASELINE, metric),
                           row_figure(row, SIDE_TRACE, metric));
    enum side side = part == CELL_BASELINE ? SIDE_BASELINE : SIDE_TRACE;
    struct stats_figure figure = row_figure(row, side, metric);
    if (figure.unit == UNIT_NONE)
        return (struct number_text){"-"};
    return figure_text(figure, table->stats->runs[side].clock);
}

static bool says_anything(const struct table *table, const struct metric *metric)
{
    for (size_t i = 0; i < table->row_count; i++) {
        for (enum side side = 0; side < SIDES; side++) {
            struct stats_figure figure = row_figure(table->rows[i], side, metric);
            if (figure.unit == UNIT_DURATION || (figure.unit != UNIT_NONE && figure.value != 0))
                return true;
        }
    }
    return false;
}

/* The width of a cell, less that of the trace's own figure. */
static int width_beside(const struct table *table, const struct column *column)
{
    if (!table->stats->compares)
        return 0;
    return column->widths[CELL_BASELINE] + column->widths[CELL_CHANGE] + (int)strlen(" ->  ");
}

static void add_column(struct table *table, const struct metric *metric)
{
    struct column *column = &table->columns[table->column_count++];
    column->metric = metric;
    for (enum cell_part part = 0; part < CELL_PARTS; part++) {
        for (size_t i = 0; i < table->row_count; i++) {
            int width = (int)strlen(cell_text(table, table->rows[i], metric, part).text);
            column->widths[part] = width > column->widths[part] ? width : column->widths[part];
        }
    }
    int for_title =
        (int)strlen(metric->name) - width_beside(table, column) + column->widths[CELL_CHANGE];
    if (for_title > column->widths[CELL_TRACE])
        column->widths[CELL_TRACE] = for_title;
}

static void widen_label(size_t *width, const char *text)
{
    size_t columns = text ? visible_columns(text) : 0;
    if (columns > *width && columns <= WIDEST_LABEL)
        *width = columns;
}

static void choose_columns(struct table *table, const struct metric *sorted_by)
{
    enum row_kind kind = table->rows[0]->kind;
    widen_label(&table->name_width, titles[kind]);
    widen_label(&table->group_width, table->stats->by);
    for (size_t i = 0; i < table->row_count; i++) {
        widen_label(&table->name_width, table->rows[i]->title);
        widen_label(&table->group_width, table->rows[i]->group);
    }
    bool sort_shown = !sorted_by || !metric_suits(sorted_by, kind);
    for (const struct metric *metric = stats_metrics; metric->name; metric++) {
        if (!metric_suits(metric, kind) || (table->stats->compares && !metric->compared) ||
            (metric->rare && !says_anything(table, metric)))
            continue;
        add_column(table, metric);
        sort_shown = sort_shown || strcmp(metric->name, sorted_by->name) == 0;
    }
    if (!sort_shown)
        add_column(table, sorted_by);
}

static void print_labels(struct output *out, const struct table *table, const char *name,
                         const char *group)
{
    output_pad(out, output_visible(out, name), table->name_width);
    if (group) {
        output_text(out, "  ");
        output_pad(out, output_visible(out, group), table->group_width);
    }
}

static void end_line(struct output *out)
{
    while (out->at > out->start && out->at[-1] == ' ')
        out->at--;
    output_char(out, '\n');
}

static void print_heading(struct output *out, const struct table *table)
{
    output_style(out, STYLE_BOLD);
    print_labels(out, table, titles[table->rows[0]->kind], table->stats->by);
    for (size_t i = 0; i < table->column_count; i++) {
        const struct column *column = &table->columns[i];
        int after = table->stats->compares ? column->widths[CELL_CHANGE] + 1 : 0;
        output_printf(out, "  %*s%*s",
                      column->widths[CELL_TRACE] + width_beside(table, column) - after,
                      column->metric->name, after, "");
    }
    output_style(out, STYLE_RESET);
    end_line(out);
}

static void print_row(struct output *out, const struct table *table, const struct row *row)
{
    print_labels(out, table, row->title, row->group);
    for (size_t i = 0; i < table->column_count; i++) {
        const struct metric *metric = table->columns[i].metric;
        const int *widths = table->columns[i].widths;
        output_text(out, "  ");
        if (table->stats->compares)
            output_printf(out, "%*s -> ", widths[CELL_BASELINE],
                          cell_text(table, row, metric, CELL_BASELINE).text);
        output_printf(out, "%*s", widths[CELL_TRACE],
                      cell_text(table, row, metric, CELL_TRACE).text);
        if (table->stats->compares)
            output_printf(out, " %*s", widths[CELL_CHANGE],
                          cell_text(table, row, metric, CELL_CHANGE).text);
    }
    end_line(out);
}

static void print_table(struct output *out, const struct stats_report *report,
                        struct row *const *rows, size_t row_count)
{
    struct table table = {report->stats, rows, row_count};
    choose_columns(&table, report->sorted_by);
    print_heading(out, &table);
    for (size_t i = 0; i < row_count; i++)
        print_row(out, &table, rows[i]);
    output_char(out, '\n');
}

/* Any count above zero gets a mark: the rare slow ones are the point. */
static void print_bar(struct output *out, uint64_t count, uint64_t most, int width)
{
    int length = count ? (int)ceil((double)count / (double)most * width) : 0;
    output_printf(out, "  %*s ", (int)strlen(count_text(most).text), count_text(count).text);
    output_style(out, STYLE_CYAN);
    for (int i = 0; i < length; i++)
        output_char(out, '#');
    output_style(out, STYLE_RESET);
    output_pad(out, (size_t)length, (size_t)width);
}

static void print_histogram(struct output *out, const struct stats *stats, const struct row *row)
{
    struct distribution_bin bins[SIDES][DISTRIBUTION_MAX_BINS];
    uint64_t most[SIDES] = {0};
    size_t count = 0;
    for (enum side side = 0; side < SIDES; side++) {
        count = row_bins(row, side, bins[side]);
        for (size_t i = 0; i < count; i++)
            most[side] = bins[side][i].count > most[side] ? bins[side][i].count : most[side];
    }
    int width = stats->compares ? BAR_WIDTH * 2 / 3 : BAR_WIDTH;
    if (stats->compares)
        output_printf(out, "%20s%-*s  this run\n", "",
                      width + 1 + (int)strlen(count_text(most[SIDE_BASELINE]).text), "baseline");
    for (size_t i = 0; i < count; i++) {
        output_printf(out, "%8s .. %6s", duration_text(bins[SIDE_TRACE][i].from).text,
                      duration_text(bins[SIDE_TRACE][i].to).text);
        if (stats->compares)
            print_bar(out, bins[SIDE_BASELINE][i].count, most[SIDE_BASELINE], width);
        print_bar(out, bins[SIDE_TRACE][i].count, most[SIDE_TRACE], width);
        end_line(out);
    }
    output_char(out, '\n');
}

static void print_flaw(struct output *out, const char **separator, uint64_t count, const char *what)
{
    if (count == 0)
        return;
    output_printf(out, "%s%s %s", *separator, count_text(count).text, what);
    *separator = ", ";
}

static void print_run(struct output *out, const struct run *run, const char *title)
{
    if (run->from <= run->to)
        output_printf(out, "%s: %s, from %s to %s\n", title,
                      duration_text(run->to - run->from).text,
                      time_text(run->from, run->clock).text, time_text(run->to, run->clock).text);
    output_style(out, STYLE_YELLOW);
    const char *separator = "  incomplete, and so in no figure: ";
    print_flaw(out, &separator, run->without_begin, "with no begin");
    print_flaw(out, &separator, run->without_end, "with no end");
    print_flaw(out, &separator, run->cut_by_window, "cut by the window");
    print_flaw(out, &separator, run->doubtful, "perhaps mispaired");
    if (separator[0] == ',')
        output_char(out, '\n');
    if (run->losses.count > 0)
        output_printf(out, "  lost: %s%s events in %s %s, between %s and %s\n",
                      run->losses.unknown ? "more than " : "", count_text(run->losses.events).text,
                      count_text(run->losses.count).text,
                      run->losses.count == 1 ? "place" : "places",
                      time_text(run->losses.from, run->clock).text,
                      time_text(run->losses.to, run->clock).text);
    if (run->losses.omitted > 0)
        output_printf(out,
                      "  left out by --keep-slow: %s events; %s spans among them are counted, from "
                      "writerd's sums\n",
                      count_text(run->losses.omitted).text, count_text(run->omitted_spans).text);
    if (run->losses.switches > 0)
        output_printf(out, "  lost: %s context switches, so on_cpu and off_cpu lack some spans\n",
                      count_text(run->losses.switches).text);
    output_style(out, STYLE_RESET);
}

void stats_print_text(struct output *out, const struct stats_report *report)
{
    const struct stats *stats = report->stats;
    struct row *const *rows = stats->rows.items;
    for (size_t first = 0, end; first < stats->rows.count; first = end) {
        end = first + 1;
        if (!report->histogram) {
            while (end < stats->rows.count && rows[end]->kind == rows[first]->kind)
                end++;
            print_table(out, report, rows + first, end - first);
        } else if (row_is_drawn(rows[first], report->histogram)) {
            print_table(out, report, rows + first, 1);
            print_histogram(out, stats, rows[first]);
        }
    }
    if (stats->compares)
        print_run(out, &stats->runs[SIDE_BASELINE], "baseline, left of each arrow");
    print_run(out, &stats->runs[SIDE_TRACE], "trace");
}
