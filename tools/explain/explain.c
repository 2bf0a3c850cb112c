/* tracebus explain: why the slowest instances of a span or flow were slow. */
#include "tools/explain/explain.h"

#include <ctype.h>
#include <inttypes.h>

#include "common/buffer.h"
#include "tools/commands.h"
#include "tools/values.h"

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
    if (*(uint64_t *)target < 1 || *(uint64_t *)target > EXPLAIN_MAX_WORST)
        option_refuse(spec, text, "give a number from 1 to 100");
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

/* How much to read on either side, to see what the threads were in the middle of. */
static int64_t margin_of(const struct instance *instance)
{
    if (instance->duration > 100 * MILLISECOND)
        return 100 * MILLISECOND;
    return instance->duration > MILLISECOND ? instance->duration : MILLISECOND;
}

static void investigate(struct inquiry *inquiry, struct finding *finding,
                        const struct instance *instance)
{
    int64_t last = instance->reported > instance->end ? instance->reported : instance->end;
    *finding = (struct finding){*instance, instance->start - margin_of(instance),
                                last + margin_of(instance)};
    explain_route(inquiry, finding);
    explain_account(inquiry, finding);
}

static void finding_free(struct finding *finding)
{
    for (size_t i = 0; i < finding->visits.count; i++)
        free(finding->visits.items[i]);
    for (size_t i = 0; i < finding->fields.count; i++) {
        free(finding->fields.items[i].text);
        free(finding->fields.items[i].json);
    }
    free(finding->visits.items);
    free(finding->fields.items);
    free(finding->legs.items);
    tree_free(&finding->tree);
    *finding = (struct finding){0};
}

static void add_word(struct buffer *command, const char *word)
{
    char *at = (char *)buffer_room(command, 1 + escape_room(strlen(word)));
    *at = ' ';
    command->size += (size_t)(put_shell_word(at + 1, word, strlen(word)) - at);
}

static void add_own_word(struct buffer *command, char *word)
{
    add_word(command, word);
    free(word);
}

static char *file_name_for(const char *name, size_t rank)
{
    char *file = rank > 0 ? xasprintf("%.64s-%zu.pftrace", name, rank + 1)
                          : xasprintf("%.64s.pftrace", name);
    for (char *at = file; *at; at++)
        if (!isalnum((unsigned char)*at) && (at == file || !strchr(".-", *at)))
            *at = '_';
    return file;
}

static char *export_command(const struct inquiry *inquiry, const struct instance *instance,
                            size_t rank)
{
    static const char *const clocks[] = {NULL, "mono", "raw", "boot", "real"};
    const struct input_settings *settings = &inquiry->settings;
    int64_t margin = instance->duration / 10 + MICROSECOND;
    int64_t last = instance->reported > instance->end ? instance->reported : instance->end;
    char *start = xasprintf(
        "tracebus export --format perfetto --from %s --to %s",
        time_text(instance->start > margin ? instance->start - margin : 0, inquiry->clock).text,
        time_text(last + margin, inquiry->clock).text);
    struct buffer command = {(uint8_t *)start, strlen(start), strlen(start)};
    if (settings->clock != TBUS_TIME_AUTO)
        add_own_word(&command, xasprintf("--clock=%s", clocks[settings->clock]));
    for (size_t i = 0; i < settings->offsets.count; i++)
        add_own_word(&command,
                     xasprintf("--offset=%s=%+" PRId64 "ns", settings->offsets.items[i].host,
                               settings->offsets.items[i].nanoseconds));
    add_word(&command, "-o");
    add_own_word(&command, file_name_for(instance->name, rank));
    for (int i = 0; i < inquiry->path_count; i++)
        add_own_word(&command,
                     xasprintf("%s%s", inquiry->paths[i][0] == '-' ? "./" : "", inquiry->paths[i]));
    buffer_append(&command, "", 1);
    return (char *)command.data;
}

static bool same_instance(const struct instance *a, const struct instance *b)
{
    return a->name == b->name && a->type == b->type && a->actor == b->actor && a->id == b->id &&
           a->start == b->start;
}

/* `typical` is kept from one pick to the next, as most share it. */
static void explain_one(struct inquiry *inquiry, const struct pick *pick, size_t rank,
                        struct finding *typical, struct output *out, enum format format)
{
    struct finding slow;
    investigate(inquiry, &slow, &pick->slow);
    if (pick->count > 1 && !same_instance(&typical->instance, &pick->typical)) {
        finding_free(typical);
        investigate(inquiry, typical, &pick->typical);
    }
    struct explanation explanation = {pick, &slow, pick->count > 1 ? typical : NULL,
                                      inquiry->clock};
    if (explanation.typical)
        tree_compare(&slow.tree, &typical->tree);
    explain_find_causes(&explanation);
    explain_put_in_words(&explanation);
    explanation.command = export_command(inquiry, &pick->slow, rank);
    (format == FORMAT_JSON ? explain_print_json : explain_print_text)(out, &explanation);
    output_flush(out);

    for (size_t i = 0; i < explanation.notes.count; i++)
        free(explanation.notes.items[i]);
    free(explanation.notes.items);
    free(explanation.sentence);
    free(explanation.command);
    finding_free(&slow);
}

static void explain_all(struct inquiry *inquiry, const struct pick *picks, size_t count,
                        enum format format)
{
    bool json = format == FORMAT_JSON;
    struct finding typical = {0};
    struct output out;
    output_open(&out, "-");
    output_text(&out, json ? "{\"instances\":[\n" : "");
    for (size_t i = 0; i < count; i++) {
        output_text(&out, i == 0 ? "" : json ? ",\n" : "\n\n");
        explain_one(inquiry, &picks[i], i, &typical, &out, format);
    }
    output_text(&out, json ? "\n]}\n" : "");
    output_close(&out);
    finding_free(&typical);
}

int explain_main(int argc, char **argv)
{
    struct explain_settings settings = {FORMAT_TEXT, 1};
    struct inquiry inquiry = {.settings.pairs = true, .paths = argv};
    inquiry.path_count =
        options_parse(argc, argv, &usage,
                      (struct option_group[]){
                          {explain_options, &settings}, {input_options, &inquiry.settings}, {0}});
    if (!inquiry.settings.names)
        die(STATUS_USAGE, "say what to explain with --name NAME; 'tracebus stats' lists the names");

    /* The pick applies --name itself, as it also needs the context switches. */
    struct input_settings reading = inquiry.settings;
    reading.names = NULL;
    struct input *input = input_open(&reading, argv, inquiry.path_count);
    struct pick picks[EXPLAIN_MAX_WORST];
    size_t count = explain_pick(&inquiry, input, inquiry.settings.names, picks, settings.worst);
    inquiry.clock = tbus_reader_totals(input_reader(input))->clock;
    enum exit_status status = input_close(input);
    if (count > 0)
        explain_all(&inquiry, picks, count, settings.format);
    inquiry_free(&inquiry);
    if (count == 0)
        return STATUS_FAILURE;
    return status;
}
