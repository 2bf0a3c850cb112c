/* --fail-if NAME:FIGURE>LIMIT */
#include <ctype.h>
#include <math.h>

#include "common/quantity.h"
#include "tools/stats/stats.h"

enum {
    MOST_FAILURES_SHOWN = 10 /* of one rule */
};

static char *trimmed(const char *start, const char *end)
{
    while (start < end && isspace((unsigned char)*start))
        start++;
    while (start < end && isspace((unsigned char)end[-1]))
        end--;
    return xasprintf("%.*s", (int)(end - start), start);
}

static bool parse_comparison(struct rule *rule, const char *text, size_t size)
{
    static const char *const comparisons[] = {"<", "<=", "=", "==", "!=", ">=", ">"};
    for (size_t i = 0; i < ARRAY_SIZE(comparisons); i++) {
        if (strlen(comparisons[i]) == size && memcmp(comparisons[i], text, size) == 0) {
            rule->below = text[0] == '<' || text[0] == '!';
            rule->above = text[0] == '>' || text[0] == '!';
            rule->equal = text[size - 1] == '=' && text[0] != '!';
            return true;
        }
    }
    return false;
}

static const char *parse_limit(struct rule *rule, const char *text)
{
    char *end;
    int64_t duration;
    rule->limit = strtold(text, &end);
    bool numeric = end > text && isfinite(rule->limit);
    bool per_second = rule->metric.measure == MEASURE_RATE && strcmp(end, "/s") == 0;
    bool counts = rule->metric.measure == MEASURE_COUNT || rule->metric.measure == MEASURE_RATE ||
                  rule->metric.measure == MEASURE_INCOMPLETE ||
                  rule->metric.measure == MEASURE_LAST;

    if (numeric && strcmp(end, "%") == 0) {
        rule->is_change = true;
        return text[0] == '+' || text[0] == '-' ? NULL : "give the change its sign, such as +10%";
    }
    if (numeric && (*end == '\0' || per_second)) {
        bool may_be_plain = counts || metric_suits(&rule->metric, ROW_COUNTER) || rule->limit == 0;
        return may_be_plain ? NULL : "give the limit its unit, such as 2ms";
    }
    if (counts)
        return "give the limit as a plain number, such as 100";
    if (!tbus_parse_duration(text, &duration))
        return "end it with a limit, such as 2ms, 100 or +10%";
    rule->is_duration = true;
    rule->limit = duration;
    return NULL;
}

const char *rule_parse(struct rule *rule, const char *text)
{
    *rule = (struct rule){text};
    const char *colon = strrchr(text, ':'); /* a C++ name has colons of its own */
    const char *comparison = colon ? colon + strcspn(colon, "<>=!") : NULL;
    size_t size = comparison ? strspn(comparison, "<>=!") : 0;
    if (colon == text || size == 0 || !parse_comparison(rule, comparison, size))
        return "give a name, a figure and a limit, in quotes: 'db.query:p99>2ms'";

    rule->pattern = trimmed(text, colon);
    rule->metric_name = trimmed(colon + 1, comparison);
    if (!metric_parse(rule->metric_name, &rule->metric) || rule->metric.measure == MEASURE_MAX_AT)
        return "the figures are " METRIC_NAMES;
    char *limit = trimmed(comparison + size, comparison + strlen(comparison));
    const char *remedy = parse_limit(rule, limit);
    free(limit);
    return remedy;
}

enum verdict {
    UNMATCHED,
    UNMEASURED,
    PASSED,
    WRONG_UNIT,
    FAILED
};

static enum verdict judge_row(const struct rule *rule, const struct row *row)
{
    if (!row->tally[SIDE_TRACE] || !row_matches(row, rule->pattern))
        return UNMATCHED;
    struct stats_figure figure = row_figure(row, SIDE_TRACE, &rule->metric);
    struct stats_figure base = row_figure(row, SIDE_BASELINE, &rule->metric);
    if (figure.unit == UNIT_NONE || (rule->is_change && base.unit == UNIT_NONE))
        return UNMEASURED;
    if (rule->is_duration && figure.unit != UNIT_DURATION)
        return UNMEASURED;
    if (figure.unit == UNIT_DURATION && !rule->is_duration && !rule->is_change && rule->limit != 0)
        return WRONG_UNIT;

    long double limit =
        rule->is_change ? base.value + fabsl(base.value) * rule->limit / 100 : rule->limit;
    if (figure.unit == UNIT_FLOATING)
        limit = (double)limit; /* so that 0.1 equals 0.1 */
    bool fails = figure.value < limit   ? rule->below
                 : figure.value > limit ? rule->above
                                        : rule->equal;
    return fails || isnan(figure.value) ? FAILED : PASSED;
}

/* The gravest verdict on any row. */
static enum verdict judge(const struct rule *rule, const struct stats *stats)
{
    enum verdict gravest = UNMATCHED;
    for (size_t i = 0; i < stats->rows.count; i++) {
        enum verdict verdict = judge_row(rule, stats->rows.items[i]);
        gravest = verdict > gravest ? verdict : gravest;
    }
    return gravest;
}

void rule_judge(struct rule *rule, const struct stats *stats)
{
    rule->failed = judge(rule, stats) != PASSED;
}

static void report_row(const struct rule *rule, const struct row *row)
{
    struct stats_figure figure = row_figure(row, SIDE_TRACE, &rule->metric);
    struct stats_figure base = row_figure(row, SIDE_BASELINE, &rule->metric);
    bool compared = base.unit != UNIT_NONE;
    say("rule '%s' failed: %s of %s%s%s is %s%s%s", rule->text, rule->metric.name, row->name,
        row->group ? " for " : "", row->group ? row->group : "",
        figure_text(figure, TBUS_TIME_AUTO).text, compared ? ", and in the baseline " : "",
        figure_text(base, TBUS_TIME_AUTO).text);
}

void rule_report(const struct rule *rule, const struct stats *stats)
{
    enum verdict verdict = judge(rule, stats);
    if (verdict == UNMATCHED)
        say("rule '%s' failed: nothing in the trace is named '%s'", rule->text, rule->pattern);
    else if (verdict == UNMEASURED && strstr(rule->metric.name, "_cpu"))
        say("rule '%s' failed: '%s' has no %s; it needs a trace with context switches, and "
            "--kernel",
            rule->text, rule->pattern, rule->metric.name);
    else if (verdict == UNMEASURED)
        say("rule '%s' failed: '%s' has no such %s%s; the table shows its figures", rule->text,
            rule->pattern, rule->metric.name, rule->is_change ? " in both runs" : "");
    else if (verdict == WRONG_UNIT)
        say("rule '%s' failed: that figure is a duration; give the limit its unit, such as 2ms",
            rule->text);

    size_t failures = 0;
    for (size_t i = 0; i < stats->rows.count; i++)
        if (judge_row(rule, stats->rows.items[i]) == FAILED && failures++ < MOST_FAILURES_SHOWN)
            report_row(rule, stats->rows.items[i]);
    if (failures > MOST_FAILURES_SHOWN)
        say("rule '%s' failed for %zu more rows", rule->text, failures - MOST_FAILURES_SHOWN);
}

void rule_free(struct rule *rule)
{
    free(rule->pattern);
    free(rule->metric_name);
}
