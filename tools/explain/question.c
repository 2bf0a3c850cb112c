#include "tools/explain/question.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>

#include "common/ticks.h"
#include "tools/explain/words.h"
#include "tools/values.h"

static void option_id(const struct option_spec *spec, const char *text, void *target)
{
    struct selection_query *query = target;
    /* A trace id has 32 hex digits, and stands after the version in a traceparent. */
    const char *trace_id = strlen(text) > TRACE_ID_DIGITS && text[2] == '-' ? text + 3 : text;
    if (strspn(trace_id, "0123456789abcdefABCDEF") == TRACE_ID_DIGITS) {
        query->has_id = true;
        query->trace_id = trace_id;
        query->id = strtoull(trace_id + TRACE_ID_DIGITS / 2, NULL, 16);
        return;
    }
    char *hex = xasprintf("0%s", text); /* an id_key starts with a bare x */
    struct field_condition number = field_condition_of("id", *text == 'x' ? hex : text);
    free(hex);
    if (!number.is_integer)
        option_refuse(spec, text,
                      "give the id as 'tracebus dump' shows it, in hex after 0x, or as a trace id "
                      "of 32 hex digits");
    query->has_id = true;
    query->id = (uint64_t)number.integer;
}

void option_percent(const struct option_spec *spec, const char *text, void *target)
{
    char *end;
    double percent = strtod(text, &end);
    end += strspn(end, " ");
    if (end == text || strcmp(end, "%") != 0 || !(percent > 0 && percent <= 50))
        option_refuse(spec, text, "give a share above 0% and up to 50%, with its sign, such as 1%");
    *(double *)target = percent;
}

const struct option_spec population_options[] = {
    {"where", "FIELD=VALUE", "only instances with this field; may be repeated", option_where,
     offsetof(struct question, query.conditions)},
    {"by", "FIELD", "compare only instances that have the same value of this field", option_text,
     offsetof(struct question, query.by)},
    {0},
};

const struct option_spec instance_options[] = {
    {"id", "ID", "only the instances that have or hold this flow, async or trace id", option_id,
     offsetof(struct question, query)},
    {"at", "TIME", "only the instance that began then, or else those running then", option_moment,
     offsetof(struct question, at)},
    {0},
};

static void warn_of_symbols(void *context, const char *message)
{
    say("%s", message);
}

void question_read(struct question *question, struct intern_pool *pool)
{
    /* The filters choose where an instance began. It may end anywhere. */
    struct input_settings unfiltered = question->settings;
    question->query.names = unfiltered.names;
    question->query.where_begun = (struct input_filter){
        .hosts = unfiltered.hosts, .pids = unfiltered.pids, .tids = unfiltered.tids};
    unfiltered.names = unfiltered.hosts = NULL;
    unfiltered.pids = unfiltered.tids = (id_list){0};
    unfiltered.pairs = true;

    struct input *input = input_open(&unfiltered, question->paths, question->path_count);
    input_window(input, &question->from, &question->to);
    question->query.has_at = question->at;
    question->query.at = question->at ? input_time(input, question->at) : 0;
    int error = selection_read(&question->selection, pool, input, &question->query);
    if (error == -E2BIG && question->query.ranks_each)
        die(STATUS_USAGE,
            "that is more than %d names or groups, each with a tail of its own; narrow --name, or "
            "give --by a field with fewer values",
            SELECTION_MAX_RANKINGS);
    if (error == -E2BIG)
        die(STATUS_USAGE, "--by %s has more than %s values; choose a field that has few",
            question->query.by, count_text(SELECTION_MAX_POPULATIONS).text);
    question_check_pass(error);
    question->config = *input_config(input);
    question->config.context = NULL;
    question->config.report = question->selection.names_functions ? NULL : warn_of_symbols;
    question->totals = *tbus_reader_totals(input_reader(input));
    question->status = input_close(input);
    if (question->query.by && !question->selection.by_seen && question->selection.chosen > 0)
        die(STATUS_FAILURE, "no '%s' has a field named '%s'; 'tracebus spans' shows their fields",
            question->query.names, question->query.by);
}

void question_check_pass(int error)
{
    if (error)
        die(STATUS_FAILURE, "cannot read the trace a second time: %s", strerror(-error));
}

void question_rank(struct question *question, struct intern_pool *pool, size_t slowest)
{
    if (question->at || question->query.has_id)
        die(STATUS_USAGE, "--id and --at point at one instance, which has no tail; use --where or "
                          "--from to narrow it");
    question->query.narrows = question->query.ranks_each = true;
    question->query.slowest = slowest;
    question->query.sample = TAIL_SAMPLE_SIZE;
    question_read(question, pool);
}

char *question_why_none(const struct question *question)
{
    const struct selection *selection = &question->selection;
    const struct selection_query *query = &question->query;
    uint64_t complete = 0;
    for (size_t i = 0; i < selection->populations.count; i++)
        complete += selection->populations.items[i]->durations.count;
    bool points = query->has_id || query->conditions.count > 0;
    if (query->has_at && complete > 0 && !points)
        return xasprintf(
            "no complete '%s' was running at %s; 'tracebus spans' shows when they were",
            query->names, question->at);
    if (points && (complete > 0 || (query->narrows && selection->name_seen)))
        return xasprintf(
            "no complete '%s' has that %s; 'tracebus spans' shows their ids and fields",
            query->names, query->conditions.count > 0 ? "field and value" : "id");
    if (selection->name_seen && selection->populations.count == 0)
        return xasprintf("no '%s' began in that process, thread or host; 'tracebus spans' shows "
                         "where they did",
                         query->names);
    if (selection->name_seen)
        return xasprintf("every '%s' lacks its begin or its end; widen the window or the filters, "
                         "or see what was lost with 'tracebus stats'",
                         query->names);
    if (selection->contents.wants_others && !selection->contents.has_functions)
        return xasprintf("no '%s' is within the window and the filters; widen them", query->names);
    char *text = xasprintf("no span or flow is named '%s'; try ", query->names);
    for (size_t i = 0; i < SELECTION_SUGGESTIONS && selection->longest_names[i]; i++)
        text_add(&text, "%s, ", selection->longest_names[i]);
    text_add(&text, "%s that 'tracebus stats' lists",
             selection->longest_names[0] ? "or another" : "a name");
    return text;
}

/* Appends a word, quoted for a shell, and frees it. */
static void add_word(char **command, char *word)
{
    char *quoted = xcalloc(1, escape_room(strlen(word)) + 1);
    *put_shell_word(quoted, word, strlen(word)) = 0;
    text_add(command, " %s", quoted);
    free(quoted);
    free(word);
}

static void add_clock(char **command, const struct input_settings *settings)
{
    static const char *const clocks[] = {NULL, "mono", "raw", "boot", "real"};
    if (settings->clock != TBUS_TIME_AUTO)
        add_word(command, xasprintf("--clock=%s", clocks[settings->clock]));
    for (size_t i = 0; i < settings->offsets.count; i++)
        add_word(command, xasprintf("--offset=%s=%+" PRId64 "ns", settings->offsets.items[i].host,
                                    settings->offsets.items[i].nanoseconds));
    for (size_t i = 0; i < settings->symbol_folders.count; i++)
        add_word(command, xasprintf("--symbols=%s", settings->symbol_folders.items[i]));
}

static void add_paths(char **command, const struct question *question)
{
    for (int i = 0; i < question->path_count; i++)
        add_word(command,
                 xasprintf("%s%s", question->paths[i][0] == '-' ? "./" : "", question->paths[i]));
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

char *question_export_command(const struct question *question, const struct instance *instance,
                              size_t rank)
{
    enum tbus_timebase clock = question->totals.clock;
    int64_t margin = instance->duration / 10 + MICROSECOND;
    char *command =
        xasprintf("tracebus export --format perfetto --from %s --to %s",
                  time_text(instance->start > margin ? instance->start - margin : 0, clock).text,
                  time_text(instance->reported + margin, clock).text);
    add_clock(&command, &question->settings);
    text_add(&command, " -o");
    add_word(&command, file_name_for(instance->population->name, rank));
    add_paths(&command, question);
    return command;
}

char *question_explain_command(const struct question *question, const struct instance *instance)
{
    char *command = xstrdup("tracebus explain");
    add_word(&command, xasprintf("--name=%s", instance->population->name));
    text_add(&command, " --at %s", time_text(instance->start, question->totals.clock).text);
    if (question->query.by)
        add_word(&command, xasprintf("--by=%s", question->query.by));
    add_clock(&command, &question->settings);
    add_paths(&command, question);
    return command;
}
