#include "tools/input.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/glob.h"
#include "common/ticks.h"
#include "libsymbols/symbols.h"
#include "tools/moment.h"
#include "tools/values.h"

enum {
    EVENTS_BETWEEN_GLANCES = 1 << 16 /* at the clock, for the progress line */
};

#define LONGEST_UPTIME (1000000000 * SECOND) /* 31 years: a later time is on the wall clock */
#define PROGRESS_DELAY (500 * MILLISECOND)
#define PROGRESS_INTERVAL (100 * MILLISECOND)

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
    uint32_t until_glance;
    bool filters; /* some event may be rejected */
    bool names_functions;
    bool any_selected;
    bool ended;
    struct input_settings settings;
    struct symbols *symbols;
    struct name_filter names, hosts;
    int64_t from, to;
    int64_t progress_due; /* 0 if no progress is shown */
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

static bool id_passes(const uint32_t *ids, size_t count, uint32_t id)
{
    for (size_t i = 0; i < count; i++)
        if (ids[i] == id)
            return true;
    return count == 0;
}

bool input_selects(struct input *input, const struct tbus_site_info *site)
{
    return name_passes(&input->names, ((const struct timeline_site *)site)->name_index, site->name);
}

bool input_selects_all(const struct input *input)
{
    return !input->names.globs;
}

bool is_filter_notice(const struct tbus_event *event)
{
    return event->site->notice && strcmp(event->site->name, "tracebus.filter") == 0;
}

/* A loss that is charged to a whole process or bus may be that of any thread in it. */
static bool source_passes(struct input *input, const struct tbus_event *event)
{
    const struct input_settings *settings = &input->settings;
    const struct tbus_thread *thread = event->thread;
    bool any_thread = event->kind == TBUS_KIND_LOST && thread->number == 0;
    bool any_process = any_thread && thread->process->pid == 0;
    return (any_process ||
            id_passes(settings->pids.items, settings->pids.count, thread->process->pid)) &&
           (any_thread || id_passes(settings->tids.items, settings->tids.count, thread->tid)) &&
           name_passes(&input->hosts, timeline_process(event)->index, thread->process->host);
}

static bool event_passes(struct input *input, const struct tbus_event *event)
{
    const struct input_settings *settings = &input->settings;
    if (!source_passes(input, event))
        return (settings->pairs || settings->copies) && is_filter_notice(event);
    if (event->kind == TBUS_KIND_LOST)
        return true;
    bool selected = input_selects(input, event->site);
    input->any_selected |= selected;
    return selected || settings->pairs || (settings->copies && is_filter_notice(event));
}

static void show_progress(struct input *input)
{
    input->until_glance = EVENTS_BETWEEN_GLANCES;
    if (!input->progress_due || tbus_monotonic_ns() < input->progress_due)
        return;
    input->progress_due = tbus_monotonic_ns() + PROGRESS_INTERVAL;
    const struct tbus_reader_totals *totals = tbus_reader_totals(input->reader);
    char line[4 * NUMBER_ROOM];
    snprintf(line, sizeof line, "read %s of %s, %s events", size_text(totals->bytes_read).text,
             size_text(totals->bytes).text, count_text(totals->events).text);
    say_progress(line);
}

static void explain_silence(const struct input *input)
{
    const struct tbus_reader_totals *totals = tbus_reader_totals(input->reader);
    bool windowed = input->from > totals->first || input->to < totals->last;
    if (totals->events > 0 && input->filters && !input->any_selected)
        say("none of %s events passes the filters; 'tracebus dump' without them shows the names, "
            "pids and hosts",
            count_text(totals->events).text);
    else if (totals->events > 0 || totals->lost > 0 || totals->damaged_blocks > 0)
        return;
    else if (windowed)
        say("no events in that window; the trace runs from %s to %s, and +1s means a second into "
            "it",
            time_text(totals->first, totals->clock).text,
            time_text(totals->last, totals->clock).text);
    else
        say("the trace holds no events; check that the program calls tbus_open(), uses writerd's "
            "bus, and has its events enabled");
}

static void reach_end(struct input *input)
{
    if (input->settings.follow || input->ended)
        return;
    input->ended = true;
    say_progress(NULL);
    if (!input->settings.quiet)
        explain_silence(input);
}

static inline const struct tbus_event *with_name(struct input *input,
                                                 const struct tbus_event *event)
{
    if (timeline_site(event)->function && input->names_functions)
        return symbols_name_event(input->symbols, event);
    return event;
}

const struct stack *input_stack(struct input *input, const struct tbus_event *event)
{
    return symbols_stack(input->symbols, event);
}

__attribute__((noinline)) static const struct tbus_event *
next_slowly(struct input *input, const struct tbus_event *event)
{
    for (; event; event = tbus_reader_next(input->reader)) {
        if (--input->until_glance == 0)
            show_progress(input);
        const struct tbus_event *named = with_name(input, event);
        if (input->filters && !event_passes(input, named))
            continue;
        if (input->settings.embeds)
            symbols_embed(input->symbols, event);
        return named;
    }
    reach_end(input);
    return NULL;
}

void input_skip_run(struct input *input)
{
    if (!input->filters)
        timeline_skip_run(input->reader);
}

const struct tbus_event *input_next(struct input *input)
{
    const struct tbus_event *event = tbus_reader_next(input->reader);
    if (!event || input->filters || input->settings.embeds || input->until_glance == 1)
        return next_slowly(input, event);
    input->until_glance--;
    return with_name(input, event);
}

static int64_t add_clamped(int64_t a, int64_t b)
{
    int64_t sum;
    if (__builtin_add_overflow(a, b, &sum))
        return b < 0 ? INT64_MIN : INT64_MAX;
    return sum;
}

static bool looks_like_seconds(const struct tbus_reader_totals *totals, int64_t time)
{
    return time > 0 && time < totals->first && time >= totals->first / SECOND &&
           time <= totals->last / SECOND + 1;
}

static int64_t resolve_time(const struct input *input, const char *text, int64_t otherwise)
{
    const struct tbus_reader_totals *totals = tbus_reader_totals(input->reader);
    struct moment moment;
    if (!text || !parse_moment(text, &moment))
        return otherwise;
    switch (moment.base) {
    case MOMENT_START:
        return add_clamped(totals->first, moment.nanoseconds);
    case MOMENT_END:
        return add_clamped(totals->last, moment.nanoseconds);
    case MOMENT_WALL:
        return timeline_from_wall(input->reader, moment.nanoseconds);
    case MOMENT_CLOCK:
        break;
    }
    if (moment.nanoseconds > LONGEST_UPTIME)
        return timeline_from_wall(input->reader, moment.nanoseconds);
    if (!input->settings.quiet && looks_like_seconds(totals, moment.nanoseconds))
        say("warning: the time %s counts nanoseconds; for seconds, write %s.0", text, text);
    return moment.nanoseconds;
}

static void set_window(struct input *input)
{
    const struct input_settings *settings = &input->settings;
    input->from = resolve_time(input, settings->from, INT64_MIN);
    input->to = resolve_time(input, settings->to, INT64_MAX);
    if (settings->last) {
        int64_t end = settings->to ? input->to : tbus_reader_totals(input->reader)->last;
        input->from = add_clamped(end, -settings->last);
    }
    if (input->from > input->to)
        die(STATUS_USAGE, "--from %s is later than --to %s; swap them", settings->from,
            settings->to);
    if (!settings->from && !settings->to && !settings->last)
        return;
    tbus_reader_window(input->reader, input->from, input->to);
    if (settings->pairs)
        timeline_include_open_spans(input->reader);
}

static bool wants_progress(const struct input_settings *settings)
{
    struct stat out;
    bool to_file = fstat(STDOUT_FILENO, &out) == 0 && S_ISREG(out.st_mode);
    return isatty(STDERR_FILENO) && !settings->follow && (to_file || !settings->streams);
}

static void report(void *context, const char *message)
{
    const struct input *input = context;
    if (!input->settings.quiet)
        say("%s", message);
}

struct input *input_open(const struct input_settings *settings, char *const *paths, int path_count)
{
    if (path_count == 0)
        die(STATUS_USAGE, "no trace to read; name a segment or a folder of segments");
    if (settings->from && settings->last)
        die(STATUS_USAGE, "--from and --last both say where to start; leave out one");

    struct input *input = xcalloc(1, sizeof *input);
    input->settings = *settings;
    input->names.globs = settings->names;
    input->hosts.globs = settings->hosts;
    input->filters =
        settings->names || settings->hosts || settings->pids.count || settings->tids.count;
    input->until_glance = EVENTS_BETWEEN_GLANCES;
    input->progress_due = wants_progress(settings) ? tbus_monotonic_ns() + PROGRESS_DELAY : 0;

    struct tbus_reader_options options = {
        .size = sizeof options,
        .report = report,
        .context = input,
        .offsets = settings->offsets.items,
        .offset_count = settings->offsets.count,
        .clock = settings->clock,
        .follow = settings->follow,
    };
    if (tbus_reader_open(&input->reader, (const char *const *)paths, (size_t)path_count, &options))
        exit(STATUS_FAILURE); /* report() has said why */
    input->names_functions = !settings->nameless || settings->names;
    input->symbols = symbols_new(input->reader, settings->symbol_folders.items,
                                 settings->symbol_folders.count, settings->quiet);
    set_window(input);
    return input;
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

enum exit_status input_close(struct input *input)
{
    const struct tbus_reader_totals *totals = tbus_reader_totals(input->reader);
    bool refused_loss = input->settings.strict && (totals->lost || totals->unknown_losses);
    bool damaged = totals->damaged_blocks > 0 || refused_loss;
    say_progress(NULL);
    if (refused_loss && !input->settings.quiet)
        say("--strict: %s%s events were lost; record with a larger --ring-size or --on-full wait",
            totals->unknown_losses ? "more than " : "", count_text(totals->lost).text);
    symbols_free(input->symbols);
    tbus_reader_close(input->reader);
    free(input->names.verdicts);
    free(input->hosts.verdicts);
    free(input);
    return damaged ? STATUS_DAMAGED : STATUS_OK;
}
