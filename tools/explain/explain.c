/* tracebus explain: why the slowest instances of a span or flow were slow. */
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

static void explain_slowest(const struct question *question, struct intern_pool *pool, bool json,
                            struct output *out)
{
    struct explanations explanations;
    int error = explanations_make(&explanations, pool, &question->config, &question->selection,
                                  &question->selection.slowest, false);
    if (error)
        die(STATUS_FAILURE, "cannot read the trace a second time: %s", strerror(-error));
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

int explain_main(int argc, char **argv)
{
    struct explain_settings settings = {FORMAT_TEXT, 1};
    struct question question = {.paths = argv};
    question.path_count = options_parse(argc, argv, &usage,
                                        (struct option_group[]){{explain_options, &settings},
                                                                {question_options, &question.query},
                                                                {input_options, &question.settings},
                                                                {0}});
    if (!question.settings.names)
        die(STATUS_USAGE, "say what to explain with --name NAME; 'tracebus stats' lists the names");

    struct intern_pool pool = {0};
    question.query.slowest = settings.worst;
    question.query.sample = TYPICAL_SAMPLE_SIZE;
    question_read(&question, &pool);
    if (question.selection.chosen > 0) {
        struct output out;
        output_open(&out, "-");
        explain_slowest(&question, &pool, settings.format == FORMAT_JSON, &out);
        output_close(&out);
    } else {
        char *why = question_why_none(&question);
        say("%s", why);
        free(why);
        question.status = STATUS_FAILURE;
    }
    selection_free(&question.selection);
    intern_pool_free(&pool);
    return question.status;
}
