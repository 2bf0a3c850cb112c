/* tracebus explain: why the slowest instances of a span or flow were slow. */
#include <math.h>

#include "libanalysis/explain/change.h"
#include "tools/commands.h"
#include "tools/explain/print.h"
#include "tools/explain/question.h"

enum {
    MOST_WORST = 100000
};

enum format {
    FORMAT_TEXT = 1,
    FORMAT_JSON
};

struct explain_settings {
    enum format format;
    uint64_t worst;
    double tail; /* in percent */
    char *baseline;
};

static void option_worst(const struct option_spec *spec, const char *text, void *target)
{
    option_count(spec, text, target);
    if (*(uint64_t *)target < 1 || *(uint64_t *)target > MOST_WORST)
        option_refuse(spec, text, "give a number from 1 to 100,000");
}

static const struct option_spec explain_options[] = {
    {"worst", "N", "explain the N slowest (1)", option_worst,
     offsetof(struct explain_settings, worst)},
    {"tail", "1%", "explain that slowest share as a whole, grouped by cause", option_percent,
     offsetof(struct explain_settings, tail)},
    {"baseline", "PATH", "say what has changed since that trace", option_text,
     offsetof(struct explain_settings, baseline)},
    {"format", "text|json", "for people, or data in nanoseconds (text)", option_choice,
     offsetof(struct explain_settings, format)},
    {0},
};

static const struct usage usage = {
    .command = "tracebus explain",
    .synopsis = "--name NAME [OPTIONS] PATH...",
    .summary =
        "Shows where the time of the slowest spans or flows of a name went, beside a typical "
        "one.\nThe filters choose among them; every process is read to explain them.",
    .example = "tracebus explain --name request --worst 3 trace",
};

static void require_instances(const struct question *question, const char *prefix)
{
    if (question->selection.chosen == 0)
        die(STATUS_FAILURE, "%s%s", prefix, (char *)option_keep(question_why_none(question)));
}

static void explain_slowest(struct question *question, struct intern_pool *pool,
                            const struct explain_settings *settings, struct output *out)
{
    bool json = settings->format == FORMAT_JSON;
    question->query.slowest = settings->worst ? settings->worst : 1;
    question->query.sample = TYPICAL_SAMPLE_SIZE;
    question_read(question, pool);
    require_instances(question, "");

    struct explanations explanations;
    question_check_pass(explanations_make(&explanations, pool, &question->config,
                                          &question->selection,
                                          &question->selection.ranking.slowest, false));
    output_text(out, json ? "{\"instances\":[\n" : "");
    for (size_t i = 0; i < explanations.all.count; i++) {
        struct answer answer;
        answer_init(&answer, &explanations.all.items[i], question->totals.clock);
        answer.command = question_export_command(question, &answer.explanation->slow->instance, i);
        output_text(out, i == 0 ? "" : json ? ",\n" : "\n\n");
        (json ? answer_print_json : answer_print_text)(out, &answer);
        answer_free(&answer);
    }
    output_text(out, json ? "\n]}\n" : "");
    explanations_free(&explanations);
}

/* Times, pids and tids mean nothing in another trace. */
static struct question baseline_of(const struct question *question, char *const *path)
{
    struct question baseline = {
        .settings = question->settings, .query = question->query, .paths = path, .path_count = 1};
    baseline.settings.from = baseline.settings.to = NULL;
    baseline.settings.last = 0;
    baseline.settings.pids = baseline.settings.tids = (id_list){0};
    return baseline;
}

static void explain_tails(struct question *question, struct intern_pool *pool,
                          const struct explain_settings *settings, struct output *out)
{
    bool json = settings->format == FORMAT_JSON;
    struct tail_request request = {.fraction = (settings->tail > 0 ? settings->tail : 1) / 100};
    struct question baseline = baseline_of(question, &settings->baseline);
    struct tails tails, before = {0};
    question_rank(question, pool, TAIL_MAX_INSTANCES);
    require_instances(question, "");
    if (settings->baseline) {
        question_rank(&baseline, pool, TAIL_MAX_INSTANCES);
        require_instances(&baseline, "in the baseline, ");
        question->status = question->status ? question->status : baseline.status;
        /* Only tails of the same share can be compared. */
        request.fraction = fmin(request.fraction, fmin(tails_stored_fraction(&question->selection),
                                                       tails_stored_fraction(&baseline.selection)));
        question_check_pass(
            tails_make(&before, pool, &baseline.config, &baseline.selection, &request));
    }
    question_check_pass(
        tails_make(&tails, pool, &question->config, &question->selection, &request));

    output_text(out, json ? "{\"tails\":[\n" : "");
    for (size_t i = 0; i < tails.all.count; i++) {
        struct tail_answer answer = {
            .question = question,
            .tail = &tails.all.items[i],
            .compares = settings->baseline,
            .before = tails_find(&before, tails.all.items[i].population),
        };
        output_text(out, i == 0 ? "" : json ? ",\n" : "\n\n");
        (json ? tail_print_json : tail_print_text)(out, &answer);
    }
    output_text(out, json ? "\n]}\n" : "");
    tails_free(&tails);
    tails_free(&before);
    selection_free(&baseline.selection);
}

int explain_main(int argc, char **argv)
{
    struct explain_settings settings = {.format = FORMAT_TEXT};
    struct question question = {.paths = argv};
    question.path_count = options_parse(argc, argv, &usage,
                                        (struct option_group[]){{explain_options, &settings},
                                                                {population_options, &question},
                                                                {instance_options, &question},
                                                                {input_options, &question.settings},
                                                                {0}});
    bool whole_tail = settings.tail > 0 || settings.baseline;
    if (!question.settings.names)
        die(STATUS_USAGE, "say what to explain with --name NAME; 'tracebus stats' lists the names");
    if (whole_tail && settings.worst)
        die(STATUS_USAGE,
            "--worst lists single instances, and --tail and --baseline sum many; leave out one");

    struct intern_pool pool = {0};
    struct output out;
    output_open(&out, "-");
    (whole_tail ? explain_tails : explain_slowest)(&question, &pool, &settings, &out);
    output_close(&out);
    selection_free(&question.selection);
    intern_pool_free(&pool);
    return question.status;
}
