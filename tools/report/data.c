#include "tools/report/data.h"

#include <inttypes.h>

#include "libanalysis/explain/change.h"
#include "tools/explain/print.h"
#include "tools/values.h"

enum {
    MOST_CAUSES = 8,
    LEAST_SHARE = 1000, /* a cause is shown if it has one part in this many of the excess */
};

static void print_notes(const struct page_writer *writer, const note_list *notes)
{
    output_text(writer->out, ",\"notes\":[");
    for (size_t i = 0; i < notes->count; i++) {
        output_text(writer->out, i ? "," : "");
        output_json(writer->out, notes->items[i]);
    }
    output_char(writer->out, ']');
}

static void print_instance(const struct page_writer *writer, const struct question *question,
                           const struct explanation *explanation)
{
    const struct instance *instance = &explanation->slow->instance;
    struct answer answer;
    answer_init(&answer, explanation, question->totals.clock);
    output_printf(writer->out, "{\"offset\":%" PRId64 ",\"time\":%" PRId64,
                  instance->start - question->from, instance->duration);
    page_print_text(writer, "sentence", xstrdup(answer.sentence));
    page_print_text(writer, "start", xstrdup(time_text(instance->start, answer.clock).text));
    page_print_text(writer, "thread",
                    describe_thread(explanation->slow->thread, explanation->slow->thread));
    page_print_text(writer, "explain", question_explain_command(question, instance));
    page_print_text(writer, "export", question_export_command(question, instance, 0));
    print_notes(writer, &answer.notes);
    if (explanation->ordinary)
        answer.diagnosis.cause_count = 0;
    output_text(writer->out, ",\"tree\":");
    page_print_tree(writer, explanation->slow, &answer.diagnosis);
    output_text(writer->out, ",\"timeline\":");
    page_print_timeline(writer, explanation->slow);
    output_char(writer->out, '}');
    answer_free(&answer);
}

/* A period is given as the heat map's axis has it. */
static char *label_trait(const struct trait *trait, const struct question *question)
{
    if (trait->type != TRAIT_PERIOD)
        return describe_trait(trait, question->totals.clock);
    int64_t from = trait->from > question->from ? trait->from - question->from : 0;
    return xasprintf("begun between %s and %s after the start", spaced_duration(from).text,
                     spaced_duration(trait->to - question->from).text);
}

static void print_causes(const struct page_writer *writer, const struct question *question,
                         const struct tail *tail)
{
    struct output *out = writer->out;
    output_text(out, ",\"causes\":[");
    for (size_t i = 0; i < tail->causes.count && i < MOST_CAUSES; i++) {
        const struct tail_cause *cause = tail->causes.items[i];
        if (i > 0 && cause->excess < tail->excess / LEAST_SHARE)
            break;
        output_printf(out, "%s{\"excess\":%" PRId64 ",\"count\":%" PRIu64 ",\"without\":%" PRId64,
                      i ? "," : "", cause->excess, cause->count, cause->percentile_without);
        page_print_text(writer, "label", tail_cause_words(cause));
        output_text(out, ",\"example\":");
        print_instance(writer, question, &cause->example);
        output_char(out, '}');
    }
    output_text(out, "],\"telling\":[");
    for (size_t i = 0; i < tail->telling.count; i++) {
        const struct trait *trait = &tail->telling.items[i];
        output_printf(out, "%s{\"slow\":%.6f,\"all\":%.6f", i ? "," : "", trait->slow_share,
                      trait->share);
        page_print_text(writer, "label", label_trait(trait, question));
        output_char(out, '}');
    }
    output_char(out, ']');
}

static void print_figures(const struct page_writer *writer, const struct population *population)
{
    const struct distribution *durations = &population->durations;
    output_printf(writer->out,
                  "{\"count\":%" PRIu64 ",\"median\":%" PRId64 ",\"p99\":%" PRId64
                  ",\"max\":%" PRId64 ",\"total\":%.0f,\"kind\":\"%s\"",
                  durations->count, distribution_percentile(durations, 50),
                  distribution_percentile(durations, 99), durations->max, (double)durations->sum,
                  population_sort(population));
    page_print_text(writer, "name", describe_population(population));
}

static void print_tail(const struct page_writer *writer, const struct report *report,
                       const struct tail *tail)
{
    struct output *out = writer->out;
    print_figures(writer, tail->population);
    output_printf(out,
                  ",\"slow\":%" PRIu64 ",\"threshold\":%" PRId64 ",\"excess\":%" PRId64
                  ",\"percent\":%g,\"percentile\":%" PRId64,
                  tail->count, tail->threshold, tail->excess, tail->percent, tail->percentile);
    note_list notes = tail_notes(tail);
    print_notes(writer, &notes);
    for (size_t i = 0; i < notes.count; i++)
        free(notes.items[i]);
    free(notes.items);
    print_causes(writer, report->question, tail);

    output_text(out, ",\"heat\":");
    heat_maps_print(out, &report->heat, tail->population);
    struct change change = change_between(tail->mean, tail->middle, 100);
    output_text(out, ",\"slowMean\":");
    page_print_tree(writer, change.breakdown, NULL);
    change_free(&change);
    output_text(out, ",\"typicalMean\":");
    page_print_tree(writer, tail->middle, NULL);
    output_text(out, ",\"worst\":[");
    for (size_t i = 0; i < tail->worst.count && i < writer->detail; i++) {
        output_text(out, i ? "," : "");
        print_instance(writer, report->question, &tail->worst.items[i]);
    }
    output_text(out, "]}");
}

static void print_overview(const struct page_writer *writer, const struct report *report)
{
    const struct selection *overview = report->overview;
    size_t shown = 0, complete = 0;
    output_text(writer->out, ",\"overview\":[");
    for (size_t i = 0; overview && i < overview->populations.count; i++) {
        const struct population *population = overview->populations.items[i];
        complete += population->durations.count > 0;
        if (population->durations.count == 0 || shown == 2 * writer->detail)
            continue;
        output_text(writer->out, shown++ ? "," : "");
        print_figures(writer, population);
        const struct tail *tail = tails_find(&report->tails, population);
        output_printf(writer->out, ",\"section\":%td}", tail ? tail - report->tails.all.items : -1);
    }
    output_printf(writer->out, "],\"namesLeftOut\":%zu", complete - shown);
}

void report_print_data(const struct page_writer *writer, const struct report *report)
{
    const struct question *question = report->question;
    const struct tbus_reader_totals *totals = &question->totals;
    struct output *out = writer->out;
    output_printf(out,
                  "{\"events\":%" PRIu64 ",\"lost\":%" PRIu64 ",\"unknownLosses\":%" PRIu64
                  ",\"damaged\":%" PRIu64 ",\"omitted\":%" PRIu64 ",\"length\":%" PRId64,
                  totals->events, totals->lost, totals->unknown_losses, totals->damaged_blocks,
                  totals->omitted,
                  question->to > question->from ? question->to - question->from : 0);
    char *paths = NULL;
    for (int i = 0; i < question->path_count; i++)
        text_add(&paths, "%s%s", i ? " " : "", question->paths[i]);
    page_print_text(writer, "paths", paths);
    page_print_text(writer, "whyEmpty", xstrdup(report->why_empty ? report->why_empty : ""));
    print_overview(writer, report);
    output_text(out, ",\"sections\":[");
    for (size_t i = 0; i < report->tails.all.count; i++) {
        output_text(out, i ? "," : "");
        print_tail(writer, report, &report->tails.all.items[i]);
    }
    output_text(out, "]}");
}
