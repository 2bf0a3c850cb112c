#include "libanalysis/input.h"

#include <string.h>

#include "common/glob.h"
#include "libsymbols/symbols.h"

enum {
    EVENTS_BETWEEN_PROGRESS = 1 << 10
};

enum verdict {
    UNDECIDED,
    SELECTED,
    REJECTED
};

/* A filter of globs that remembers its verdict on each name, by the name's dense index. */
struct name_filter {
    const char *globs;
    uint8_t *verdicts;
    size_t capacity;
};

struct input {
    struct tbus_reader *reader;
    ARRAY(char *) folders; /* for the symbols */
    uint32_t until_progress;
    bool filters; /* some event may be rejected */
    bool looks_at_each;
    bool names_functions;
    bool any_selected;
    bool ended, stopped;
    const struct timeline_site *site_before_naming;
    struct input_config config;
    struct symbols *symbols;
    struct name_filter names, hosts;
    int64_t from, to;
};

static bool name_passes(struct name_filter *filter, uint32_t index, const char *name)
{
    if (!filter->globs)
        return true;
    if (index >= filter->capacity)
        filter->verdicts = array_reserve(filter->verdicts, &filter->capacity, index + 1, 1);
    if (filter->verdicts[index] == UNDECIDED)
        filter->verdicts[index] = tbus_filter_allows(filter->globs, name) ? SELECTED : REJECTED;
    return filter->verdicts[index] == SELECTED;
}

static bool id_passes(const id_list *ids, uint32_t id)
{
    for (size_t i = 0; i < ids->count; i++)
        if (ids->items[i] == id)
            return true;
    return ids->count == 0;
}

bool input_filter_passes(const struct input_filter *filter, const struct tbus_thread *thread)
{
    return id_passes(&filter->pids, thread->process->pid) &&
           id_passes(&filter->tids, thread->tid) &&
           (!filter->hosts || tbus_filter_allows(filter->hosts, thread->process->host));
}

bool input_selects(struct input *input, const struct tbus_site_info *site)
{
    return name_passes(&input->names, ((const struct timeline_site *)site)->name_index, site->name);
}

bool input_selects_all(const struct input *input)
{
    return !input->names.globs;
}

bool input_filtered_everything(const struct input *input)
{
    return input->filters && !input->any_selected;
}

void input_share_selected(struct input *input, const struct input *other)
{
    input->any_selected |= other->any_selected;
}

bool is_filter_site(const struct tbus_site_info *site)
{
    return site->notice && strcmp(site->name, "tracebus.filter") == 0;
}

bool is_omitted_notice(const struct tbus_site_info *site)
{
    return site->notice && strcmp(site->name, "tracebus.omitted") == 0;
}

/* A loss that is charged to a whole process or bus may be that of any thread in it. */
static bool source_passes(struct input *input, const struct tbus_event *event)
{
    const struct input_filter *filter = &input->config.filter;
    const struct tbus_thread *thread = event->thread;
    bool any_thread = event->kind == TBUS_KIND_LOST && thread->number == 0;
    bool any_process = any_thread && thread->process->pid == 0;
    return (any_process || id_passes(&filter->pids, thread->process->pid)) &&
           (any_thread || id_passes(&filter->tids, thread->tid)) &&
           name_passes(&input->hosts, timeline_process(event)->index, thread->process->host);
}

static bool event_passes(struct input *input, const struct tbus_event *event)
{
    const struct input_config *config = &input->config;
    if (!source_passes(input, event))
        return ((config->pairs || config->copies) && is_filter_notice(event)) ||
               (config->pairs && is_omitted_notice(event->site));
    if (event->kind == TBUS_KIND_LOST)
        return true;
    bool selected = input_selects(input, event->site);
    input->any_selected |= selected && !event->site->evidence;
    return selected || config->pairs || (config->copies && is_filter_notice(event));
}

static void report_progress(struct input *input)
{
    input->until_progress = EVENTS_BETWEEN_PROGRESS;
    if (input->config.progress)
        input->config.progress(input->config.context, tbus_reader_totals(input->reader),
                               input->ended);
}

static void reach_end(struct input *input)
{
    if (input->config.follow || input->ended)
        return;
    input->ended = true;
    report_progress(input);
}

static inline const struct tbus_event *with_name(struct input *input,
                                                 const struct tbus_event *event)
{
    if (!timeline_site(event)->function || !input->names_functions)
        return event;
    input->site_before_naming = timeline_site(event);
    return symbols_name_event(input->symbols, event);
}

const struct timeline_site *input_site_before_naming(const struct input *input)
{
    return input->site_before_naming;
}

const struct stack *input_stack(struct input *input, const struct tbus_event *event)
{
    return symbols_stack(input->symbols, event);
}

__attribute__((noinline)) static const struct tbus_event *
next_slowly(struct input *input, const struct tbus_event *event)
{
    for (; event; event = tbus_reader_next(input->reader)) {
        if (--input->until_progress == 0)
            report_progress(input);
        if (input->stopped)
            return NULL;
        const struct tbus_event *named = with_name(input, event);
        if (input->filters && !event_passes(input, named))
            continue;
        if (input->config.embeds)
            symbols_embed(input->symbols, event);
        return named;
    }
    reach_end(input);
    return NULL;
}

void input_stop(struct input *input)
{
    input->stopped = true;
}

const struct tbus_event *input_next(struct input *input)
{
    const struct tbus_event *event = tbus_reader_next(input->reader);
    if (!event || input->looks_at_each || input->until_progress == 1)
        return next_slowly(input, event);
    input->until_progress--;
    return with_name(input, event);
}

/* Whether pairing needs a site's events even if they are not shown. */
static bool bears_on_pairing(const struct timeline_site *site)
{
    enum tbus_family family = tbus_kind_traits(site->kind)->family;
    return site->info.evidence || family == TBUS_FAMILY_NESTED || family == TBUS_FAMILY_BACKDATED ||
           family == TBUS_FAMILY_TASK || family == TBUS_FAMILY_SWITCH;
}

static bool wants_site(void *context, const struct timeline_site *site)
{
    struct input *input = context;
    const struct input_config *config = &input->config;
    bool needed = site->function || site->info.notice || config->copies ||
                  (config->pairs && bears_on_pairing(site)) || input_selects(input, &site->info);
    return needed && (!config->wants_site || config->wants_site(config->context, site));
}

static bool wants_thread(void *context, const struct timeline_process *process, uint32_t tid)
{
    const struct input *input = context;
    return input->config.wants_thread(input->config.context, process, tid);
}

/* The user's folders, and those in which a recording has kept its program's files. */
static struct symbols *open_symbols(struct input *input)
{
    const struct input_config *config = &input->config;
    for (size_t i = 0; i < config->symbol_folder_count; i++)
        *array_push(&input->folders) = xstrdup(config->symbol_folders[i]);
    for (size_t i = 0; i < config->path_count; i++)
        *array_push(&input->folders) = xasprintf("%s/" KEPT_BINARIES, config->paths[i]);
    struct symbols_options options = {.folders = (const char *const *)input->folders.items,
                                      .folder_count = input->folders.count,
                                      .stacks_may_be_stripped = config->symbols_only,
                                      .warn = config->report,
                                      .context = config->context};
    return symbols_open(input->reader, &options);
}

int input_new(struct input **result, const struct input_config *config)
{
    struct tbus_reader_options options = {
        .size = sizeof options,
        .report = config->symbols_only ? NULL : config->report,
        .context = config->context,
        .offsets = config->offsets,
        .offset_count = config->offset_count,
        .clock = config->clock,
        .follow = config->follow,
        .evidence = config->evidence,
    };
    struct tbus_reader *reader;
    int error =
        tbus_reader_open(&reader, (const char *const *)config->paths, config->path_count, &options);
    if (error)
        return error;

    const struct input_filter *filter = &config->filter;
    struct input *input = *result = xcalloc(1, sizeof *input);
    *input = (struct input){
        .reader = reader,
        .until_progress = EVENTS_BETWEEN_PROGRESS,
        .filters = filter->names || filter->hosts || filter->pids.count || filter->tids.count,
        .names_functions = !config->nameless || filter->names,
        .config = *config,
        .names.globs = filter->names,
        .hosts.globs = filter->hosts,
        .from = INT64_MIN,
        .to = INT64_MAX,
    };
    input->symbols = open_symbols(input);
    input->looks_at_each = input->filters || config->embeds;
    timeline_select(reader, &(struct timeline_selection){
                                .site = filter->names || config->wants_site ? wants_site : NULL,
                                .thread = config->wants_thread ? wants_thread : NULL,
                                .context = input});
    return 0;
}

int input_again(struct input **input, const struct input *first, const struct input_config *config)
{
    struct input_config silent = *config;
    if (config->context == first->config.context) {
        silent.report = NULL;
        silent.progress = NULL;
    }
    int error = input_new(input, &silent);
    if (!error && (first->from > INT64_MIN || first->to < INT64_MAX))
        input_set_window(*input, first->from, first->to);
    return error;
}

const struct input_config *input_config(const struct input *input)
{
    return &input->config;
}

void input_set_window(struct input *input, int64_t from, int64_t to)
{
    input->from = from;
    input->to = to;
    tbus_reader_window(input->reader, from, to);
    if (input->config.pairs)
        timeline_include_open_spans(input->reader);
}

void input_window(const struct input *input, int64_t *from, int64_t *to)
{
    const struct tbus_reader_totals *totals = tbus_reader_totals(input->reader);
    *from = input->from > totals->first ? input->from : totals->first;
    *to = input->to < totals->last ? input->to : totals->last;
}

struct tbus_reader *input_reader(const struct input *input)
{
    return input->reader;
}

void input_free(struct input *input)
{
    symbols_free(input->symbols);
    for (size_t i = 0; i < input->folders.count; i++)
        free(input->folders.items[i]);
    free(input->folders.items);
    tbus_reader_close(input->reader);
    free(input->names.verdicts);
    free(input->hosts.verdicts);
    free(input);
}
