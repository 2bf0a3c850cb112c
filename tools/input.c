/* Opens the input that a command's options name, and says what its user should know of it. */
#include "tools/input.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/ticks.h"
#include "tools/moment.h"
#include "tools/values.h"

#define PROGRESS_DELAY (500 * MILLISECOND)
#define PROGRESS_INTERVAL (100 * MILLISECOND)

/* The context of an input's callbacks. */
struct command_input {
    struct input *input;
    bool strict, quiet;
    bool ended;           /* later passes may share these callbacks */
    int64_t progress_due; /* 0 if no progress is shown */
};

static void explain_silence(const struct input *input)
{
    const struct tbus_reader_totals *totals = tbus_reader_totals(input_reader(input));
    int64_t from, to;
    input_window(input, &from, &to);
    bool windowed = from > totals->first || to < totals->last;
    if (totals->events > 0 && input_filtered_everything(input))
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
        say("the trace holds no events of a program; check that it calls tbus_open(), uses "
            "writerd's "
            "bus, and has its events enabled");
}

static void show_progress(void *context, const struct tbus_reader_totals *totals, bool ended)
{
    struct command_input *command = context;
    if (ended) {
        say_progress(NULL);
        if (!command->quiet && !command->ended)
            explain_silence(command->input);
        command->ended = true;
        return;
    }
    if (!command->progress_due || tbus_monotonic_ns() < command->progress_due)
        return;
    command->progress_due = tbus_monotonic_ns() + PROGRESS_INTERVAL;
    char line[4 * NUMBER_ROOM];
    snprintf(line, sizeof line, "read %s of %s, %s events", size_text(totals->bytes_read).text,
             size_text(totals->bytes).text, count_text(totals->events).text);
    say_progress(line);
}

static bool looks_like_seconds(const struct tbus_reader_totals *totals, int64_t time)
{
    return time > 0 && time < totals->first && time >= totals->first / SECOND &&
           time <= totals->last / SECOND + 1;
}

static int64_t resolve_time(const struct command_input *command, const char *text,
                            int64_t otherwise)
{
    const struct tbus_reader *reader = input_reader(command->input);
    const struct tbus_reader_totals *totals = tbus_reader_totals(reader);
    struct moment moment;
    if (!text || !parse_moment(text, &moment))
        return otherwise;
    struct covered_time covered = {totals->first, totals->last,
                                   timeline_to_wall(reader, totals->first),
                                   timeline_to_wall(reader, totals->last)};
    const char *remedy = resolve_moment(&moment, &covered);
    if (remedy)
        die(STATUS_USAGE, "cannot use the time '%s': %s", text, remedy);
    if (moment.base == MOMENT_WALL)
        return timeline_from_wall(reader, moment.nanoseconds);
    if (!command->quiet && moment.doubt == DOUBT_UNIT &&
        looks_like_seconds(totals, moment.nanoseconds))
        say("warning: the time %s counts nanoseconds; for seconds, write %s.0", text, text);
    return moment.nanoseconds;
}

int64_t input_time(const struct input *input, const char *text)
{
    return resolve_time(input_config(input)->context, text, INT64_MIN);
}

static void set_window(const struct command_input *command, const struct input_settings *settings)
{
    int64_t from = resolve_time(command, settings->from, INT64_MIN);
    int64_t to = resolve_time(command, settings->to, INT64_MAX);
    if (settings->last) {
        int64_t end = settings->to ? to : tbus_reader_totals(input_reader(command->input))->last;
        if (__builtin_sub_overflow(end, settings->last, &from))
            from = INT64_MIN;
    }
    if (from > to)
        die(STATUS_USAGE, "--from %s is later than --to %s; swap them", settings->from,
            settings->to);
    if (settings->from || settings->to || settings->last)
        input_set_window(command->input, from, to);
}

static bool wants_progress(const struct input_settings *settings)
{
    struct stat out;
    bool to_file = fstat(STDOUT_FILENO, &out) == 0 && S_ISREG(out.st_mode);
    return isatty(STDERR_FILENO) && !settings->follow && (to_file || !settings->streams);
}

static void report(void *context, const char *message)
{
    say("%s", message);
}

struct input *input_open(const struct input_settings *settings, char *const *paths, int path_count)
{
    if (path_count == 0)
        die(STATUS_USAGE, "no trace to read; name a segment or a folder of segments");
    if (settings->from && settings->last)
        die(STATUS_USAGE, "--from and --last both say where to start; leave out one");

    struct command_input *command = xcalloc(1, sizeof *command);
    command->strict = settings->strict;
    command->quiet = settings->quiet;
    command->progress_due = wants_progress(settings) ? tbus_monotonic_ns() + PROGRESS_DELAY : 0;
    struct input_config config = {
        .paths = paths,
        .path_count = (size_t)path_count,
        .filter = {.names = settings->names,
                   .hosts = settings->hosts,
                   .pids = settings->pids,
                   .tids = settings->tids},
        .offsets = settings->offsets.items,
        .offset_count = settings->offsets.count,
        .symbol_folders = settings->symbol_folders.items,
        .symbol_folder_count = settings->symbol_folders.count,
        .clock = settings->clock,
        .follow = settings->follow,
        .evidence = settings->evidence,
        .pairs = settings->pairs,
        .nameless = settings->nameless,
        .copies = settings->copies,
        .embeds = settings->embeds,
        .report = settings->quiet ? NULL : report,
        .progress = show_progress,
        .context = command,
    };
    if (input_new(&command->input, &config))
        exit(STATUS_FAILURE); /* report() has said why */
    set_window(command, settings);
    return command->input;
}

void say_losses(const struct loss_summary *losses, enum tbus_timebase clock, const char *effect)
{
    if (losses->count > 0)
        say("%s%s events were lost between %s and %s; %s", losses->unknown ? "more than " : "",
            count_text(losses->events).text, time_text(losses->from, clock).text,
            time_text(losses->to, clock).text, effect);
    if (losses->omitted > 0)
        say("--keep-slow left out %s events, so fast requests are mostly absent",
            count_text(losses->omitted).text);
}

enum exit_status input_close(struct input *input)
{
    struct command_input *command = input_config(input)->context;
    const struct tbus_reader_totals *totals = tbus_reader_totals(input_reader(input));
    bool refused_loss = command->strict && (totals->lost || totals->unknown_losses);
    bool damaged = totals->damaged_blocks > 0 || refused_loss;
    say_progress(NULL);
    if (refused_loss && !command->quiet)
        say("--strict: %s%s events were lost; where dump says that the ring was full, record with "
            "a larger --ring-size or --on-full wait",
            totals->unknown_losses ? "more than " : "", count_text(totals->lost).text);
    input_free(input);
    free(command);
    return damaged ? STATUS_DAMAGED : STATUS_OK;
}
