/* A whole tail, and its changes since a baseline, as text and as JSON. */
#include <inttypes.h>
#include <stdio.h>

#include "libanalysis/explain/change.h"
#include "tools/explain/print.h"
#include "tools/values.h"

enum {
    MOST_CAUSES_SHOWN = 8,
    MOST_CHANGES_SHOWN = 6,
    /* What a part must change by, of the whole. A tail has fewer instances, and more noise. */
    MIDDLE_CHANGE_PERCENT = 3,
    TAIL_CHANGE_PERCENT = 10,
};

#define LEAST_SHARE_SHOWN 0.01
#define LEAST_SHARE_WITHOUT_CAUSE 0.05

static double share_of(const struct tail *tail, int64_t excess)
{
    return tail->excess > 0 ? (double)excess / (double)tail->excess : 0;
}

/* "71 %", "0.42 %" */
static struct number_text percent_text(double share)
{
    struct number_text text;
    double percent = 100 * share;
    snprintf(text.text, sizeof text.text, percent >= 9.95 || percent == 0 ? "%.0f %%" : "%.2g %%",
             percent);
    return text;
}

char *tail_summary(const struct tail *tail)
{
    uint64_t total = tail->population->durations.count;
    char *text = describe_population(tail->population);
    text_add(&text, ": the slowest %s (%s of %s) took %s or more; the median is %s and p%g is %s",
             percent_text((double)tail->count / (double)total).text, count_text(tail->count).text,
             count_text(total).text, spaced_duration(tail->threshold).text,
             spaced_duration(tail->median).text, tail->percent,
             spaced_duration(tail->percentile).text);
    return text;
}

/* A cause that ends at a span has its open question here, and not in its words. */
static void note_question(note_list *notes, const struct tail_cause *cause)
{
    if (!cause_last_link(&cause->cause)->span)
        return;
    char *note = describe_question_as_note(&cause->cause, cause->example.slow);
    if (note)
        *array_push(notes) = note;
}

note_list tail_notes(const struct tail *tail)
{
    note_list notes = {0};
    if (tail->ordinary == tail->count)
        *array_push(&notes) = xstrdup(
            "none of them is unusual, at over 1.5 times the median, so there is no cause to name");
    else if (tail->ordinary > 0)
        *array_push(&notes) =
            xasprintf("%s of them are within 1.5 times the median, and get no cause",
                      count_text(tail->ordinary).text);
    if (tail->causes.count > 0)
        note_question(&notes, tail->causes.items[0]);
    if (tail->cut)
        *array_push(&notes) = xasprintf(
            "the tail was cut to its %s slowest; a window such as --last 1m gives a fair share",
            count_text(tail->count).text);
    if (tail->population->stored < tail->population->durations.count)
        *array_push(&notes) = xasprintf(
            "--keep-slow stored %s of all; only those can be explained or set the slow apart",
            count_text(tail->population->stored).text);
    if (tail->with_losses > 0)
        *array_push(&notes) = xasprintf(
            "events were lost while %s of them ran; a larger --ring-size would have kept more",
            count_text(tail->with_losses).text);
    if (tail->population->incomplete > 0)
        *array_push(&notes) = xasprintf("%s more %s incomplete and left out",
                                        count_text(tail->population->incomplete).text,
                                        tail->population->incomplete == 1 ? "is" : "are");
    return notes;
}

char *tail_cause_words(const struct tail_cause *cause)
{
    struct cause shared = cause->cause;
    bool shortened = (cause->chains_vary || cause->places_vary) && shared.count == 0;
    if (shortened) {
        shared.links[0] = *cause_last_link(&cause->cause);
        shared.link_count = 1;
    }
    if (cause->places_vary)
        shared.links[0].thread = cause->example.slow->thread;
    shared.links[0].ahead = cause->in_backlog > cause->count / 2;
    char *text = describe_cause(&shared, cause->example.slow, NULL);
    if (shortened && (cause->chains_vary || cause->cause.link_count > 1))
        text_add(&text, cause->chains_vary ? ", on their own thread or one that they waited for"
                                           : ", on a thread that they waited for");
    if (cause->cause.doubt)
        text_add(&text, " (a guess)");
    char *question = describe_question(&cause->cause, cause->example.slow);
    if (question && !cause_last_link(&cause->cause)->span)
        text_add(&text, "; the trace %s", question);
    free(question);
    return text;
}

static void print_line(struct output *out, const char *before, char *text)
{
    output_text(out, before);
    output_visible(out, text);
    output_char(out, '\n');
    free(text);
}

static void print_causes(struct output *out, const struct tail_answer *answer)
{
    const struct tail *tail = answer->tail;
    if (tail->causes.count == 0)
        return;
    char heading[NUMBER_ROOM];
    snprintf(heading, sizeof heading, "p%g without", tail->percent);
    output_printf(out, "\n  %6s  %9s  %13s  cause\n", "share", "instances", heading);
    size_t shown = 0;
    int64_t rest = 0, without_cause = tail->excess;
    for (size_t i = 0; i < tail->causes.count; i++) {
        const struct tail_cause *cause = tail->causes.items[i];
        double share = share_of(tail, cause->excess);
        without_cause -= cause->excess;
        if (i > 0 && (i >= MOST_CAUSES_SHOWN || share < LEAST_SHARE_SHOWN)) {
            rest += cause->excess;
            continue;
        }
        char estimate[2 * NUMBER_ROOM];
        snprintf(estimate, sizeof estimate, "~%s", spaced_duration(cause->percentile_without).text);
        output_printf(out, "  %6s  %9s  %13s", percent_text(share).text,
                      count_text(cause->count).text, estimate);
        print_line(out, "  ", tail_cause_words(cause));
        char *command = question_explain_command(answer->question, &cause->example.slow->instance);
        output_printf(out, "%38s%s\n", "", command);
        free(command);
        shown++;
    }
    if (shown < tail->causes.count)
        output_printf(out, "  %6s%28s%s smaller cause%s\n", percent_text(share_of(tail, rest)).text,
                      "", count_text(tail->causes.count - shown).text,
                      tail->causes.count - shown > 1 ? "s" : "");
    if (share_of(tail, without_cause) >= LEAST_SHARE_WITHOUT_CAUSE)
        output_printf(out, "  %6s%28sspread over parts that are too small to be a cause\n",
                      percent_text(share_of(tail, without_cause)).text, "");
    output_printf(
        out, "\n  Shares are of the %s by which these exceed the median. ~ marks an estimate.\n",
        spaced_duration(tail->excess).text);
}

static struct number_text signed_duration(int64_t nanoseconds)
{
    struct number_text text;
    snprintf(text.text, sizeof text.text, "%c%.40s", nanoseconds < 0 ? '-' : '+',
             spaced_duration(llabs(nanoseconds)).text);
    return text;
}

/* With the number of calls of its span, if that has changed. */
static char *change_words(const struct cause *cause, const struct breakdown *breakdown)
{
    char *text = describe_cause(cause, breakdown, NULL);
    const struct part *span = cause->links[0].part->parent;
    if (span->parent && span->key.kind == PART_SPAN && span->count != span->typical_count &&
        span->count > 0 && span->typical_count > 0)
        text_add(&text, " (x%s, was x%s)", count_text(span->count).text,
                 count_text(span->typical_count).text);
    return text;
}

static void print_change(struct output *out, const char *where, struct change change)
{
    const struct part *root = change.breakdown->root;
    output_printf(out, "  %9s  %9s  %9s  %s%s\n", spaced_duration(root->typical).text,
                  spaced_duration(root->time).text,
                  signed_duration(root->time - root->typical).text, where,
                  change.causes.count ? "" : ": no part has changed much");
    for (size_t i = 0; i < change.causes.count; i++) {
        const struct cause_link *link = change.causes.items[i].links;
        if (i >= MOST_CHANGES_SHOWN - 1 && i + 1 < change.causes.count)
            continue; /* the last has shrunk most */
        output_printf(out, "  %9s  %9s  %9s",
                      link->typical ? spaced_duration(link->typical).text : "-",
                      link->time ? spaced_duration(link->time).text : "-",
                      signed_duration(link->time - link->typical).text);
        print_line(out, "    ", change_words(&change.causes.items[i], change.breakdown));
    }
    change_free(&change);
}

static struct change middle_change(const struct tail_answer *answer)
{
    return change_between(answer->tail->middle, answer->before->middle, MIDDLE_CHANGE_PERCENT);
}

static struct change tail_change(const struct tail_answer *answer)
{
    return change_between(answer->tail->mean, answer->before->mean, TAIL_CHANGE_PERCENT);
}

static void print_baseline(struct output *out, const struct tail_answer *answer)
{
    const struct tail *before = answer->before;
    if (!before) {
        output_text(out, "\n  The baseline has no such instances.\n");
        return;
    }
    output_printf(out, "\n  In the baseline the median is %s and p%g is %s, of %s.\n\n",
                  spaced_duration(before->median).text, before->percent,
                  spaced_duration(before->percentile).text,
                  count_text(before->population->durations.count).text);
    output_printf(out, "  %9s  %9s  %9s\n", "baseline", "now", "change");
    print_change(out, "at the median", middle_change(answer));
    print_change(out, "in the tail, on average", tail_change(answer));
}

void tail_print_text(struct output *out, const struct tail_answer *answer)
{
    const struct tail *tail = answer->tail;
    output_style(out, STYLE_BOLD);
    print_line(out, "", tail_summary(tail));
    output_style(out, STYLE_RESET);
    if (answer->compares)
        print_baseline(out, answer);
    print_causes(out, answer);
    output_text(out, tail->telling.count ? "\n  What sets them apart:\n" : "");
    for (size_t i = 0; i < tail->telling.count; i++) {
        const struct trait *trait = &tail->telling.items[i];
        char *text = describe_trait(trait, answer->question->totals.clock);
        text_add(&text, ": %s of the slow, %s of all", percent_text(trait->slow_share).text,
                 percent_text(trait->share).text);
        print_line(out, "    ", text);
    }
    note_list notes = tail_notes(tail);
    for (size_t i = 0; i < notes.count; i++)
        print_line(out, i ? "  note     " : "\n  note     ", notes.items[i]);
    free(notes.items);
}

static void print_json_words(struct output *out, const char *key, char *text)
{
    json_print_text(out, key, text);
    free(text);
}

static void print_json_cause(struct output *out, const struct tail_answer *answer,
                             const struct tail_cause *cause)
{
    const struct instance *example = &cause->example.slow->instance;
    output_printf(out,
                  "{\"share\":%.6f,\"excess\":%" PRId64 ",\"count\":%" PRIu64
                  ",\"estimated_percentile_without\":%" PRId64 ",\"guess\":%s",
                  share_of(answer->tail, cause->excess), cause->excess, cause->count,
                  cause->percentile_without, cause->cause.doubt ? "true" : "false");
    print_json_words(out, "summary", tail_cause_words(cause));
    json_print_text(out, "kind", part_kind_name(cause->cause.links[0].kind));
    json_print_text(out, "span", cause_last_link(&cause->cause)->span);
    json_print_text(out, "function", cause_last_link(&cause->cause)->function);
    output_printf(out, ",\"example\":{\"start\":%" PRId64 ",\"dur\":%" PRId64, example->start,
                  example->duration);
    print_json_words(out, "command", question_explain_command(answer->question, example));
    output_text(out, ",\"cause\":{");
    json_print_cause(out, &cause->cause, cause->example.slow);
    output_text(out, "}}}");
}

static void print_json_trait(struct output *out, const struct trait *trait,
                             enum tbus_timebase clock)
{
    static const char *const types[] = {"field", "host", "process", "period"};
    output_printf(out, "{\"kind\":\"%s\",\"slow_share\":%.6f,\"share\":%.6f", types[trait->type],
                  trait->slow_share, trait->share);
    print_json_words(out, "summary", describe_trait(trait, clock));
    if (trait->type == TRAIT_FIELD) {
        json_print_text(out, "field", trait->field.name);
        json_print_value(out, "value", &trait->field);
    } else if (trait->type == TRAIT_PERIOD) {
        output_printf(out, ",\"from\":%" PRId64 ",\"to\":%" PRId64, trait->from, trait->to);
    } else {
        json_print_text(out, "host", trait->thread->host);
    }
    if (trait->type == TRAIT_PROCESS) {
        json_print_text(out, "process_name", trait->thread->process_name);
        output_printf(out, ",\"pid\":%u", trait->thread->pid);
    }
    output_char(out, '}');
}

static void print_json_change(struct output *out, const char *key, struct change change)
{
    const struct part *root = change.breakdown->root;
    output_printf(out, ",\"%s\":{\"time\":%" PRId64 ",\"baseline\":%" PRId64 ",\"changes\":[", key,
                  root->time, root->typical);
    for (size_t i = 0; i < change.causes.count; i++) {
        const struct cause *cause = &change.causes.items[i];
        output_printf(out, "%s{\"time\":%" PRId64 ",\"baseline\":%" PRId64, i ? "," : "",
                      cause->links[0].time, cause->links[0].typical);
        print_json_words(out, "summary", change_words(cause, change.breakdown));
        json_print_text(out, "kind", part_kind_name(cause->links[0].kind));
        json_print_text(out, "span", cause_last_link(cause)->span);
        json_print_text(out, "function", cause_last_link(cause)->function);
        output_char(out, '}');
    }
    output_text(out, "]}");
    change_free(&change);
}

static void print_json_figures(struct output *out, const struct tail *tail)
{
    output_printf(out,
                  "{\"count\":%" PRIu64 ",\"incomplete\":%" PRIu64 ",\"p50\":%" PRId64
                  ",\"percent\":%g,\"percentile\":%" PRId64 ",\"slow\":%" PRIu64
                  ",\"threshold\":%" PRId64 ",\"excess\":%" PRId64 ",\"ordinary\":%" PRIu64,
                  tail->population->durations.count, tail->population->incomplete, tail->median,
                  tail->percent, tail->percentile, tail->count, tail->threshold, tail->excess,
                  tail->ordinary);
}

void tail_print_json(struct output *out, const struct tail_answer *answer)
{
    const struct tail *tail = answer->tail;
    print_json_figures(out, tail);
    print_json_words(out, "summary", tail_summary(tail));
    json_print_text(out, "name", tail->population->name);
    json_print_text(out, "kind", population_sort(tail->population));
    if (tail->population->has_group)
        json_print_value(out, "group", &tail->population->group);
    output_text(out, ",\"causes\":[");
    for (size_t i = 0; i < tail->causes.count; i++) {
        output_text(out, i ? "," : "");
        print_json_cause(out, answer, tail->causes.items[i]);
    }
    output_text(out, "],\"telling\":[");
    for (size_t i = 0; i < tail->telling.count; i++) {
        output_text(out, i ? "," : "");
        print_json_trait(out, &tail->telling.items[i], answer->question->totals.clock);
    }
    output_text(out, "],\"notes\":[");
    note_list notes = tail_notes(tail);
    for (size_t i = 0; i < notes.count; i++) {
        output_text(out, i ? "," : "");
        output_json(out, notes.items[i]);
        free(notes.items[i]);
    }
    free(notes.items);
    output_text(out, !answer->compares ? "]"
                     : answer->before  ? "],\"baseline\":"
                                       : "],\"baseline\":null");
    if (answer->before) {
        print_json_figures(out, answer->before);
        print_json_change(out, "median", middle_change(answer));
        print_json_change(out, "tail", tail_change(answer));
        output_char(out, '}');
    }
    output_char(out, '}');
}
