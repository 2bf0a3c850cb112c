/* tracebus export: chooses the format, and checks where it is to go. */
#include <dirent.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/commands.h"
#include "tools/export/draft.h"
#include "tools/export/formats.h"

static const struct export_format {
    const char *suffixes[4];
    /* NULL for CTF, which is a folder. */
    void (*write)(struct input *input, struct output *out, const struct export_choices *choices);
    bool binary;
} formats[] = {
    /* In the order of --format. */
    {{"*.pftrace", "*.perfetto-trace", "*.perfetto", "*.pb"}, export_perfetto, true},
    {{"*.json"}, export_chrome},
    {{"*.ctf", "*/"}},
    {{"*.folded"}, export_folded},
    {{"*.otlp"}, export_otlp, true},
};

struct export_settings {
    int format;
    struct export_choices choices;
    const char *path;
};

static const struct option_spec export_options[] = {
    {"output", "OUT", "the file to write, - for stdout, or a folder for ctf", option_text,
     offsetof(struct export_settings, path), 'o'},
    {"format", "perfetto|chrome|ctf|folded|otlp", "by default from the end of OUT", option_choice,
     offsetof(struct export_settings, format)},
    {"stacks", NULL, "for folded: count stack events, even if there are spans", option_flag,
     offsetof(struct export_settings, choices.stacks)},
    {"on-cpu", NULL, "for folded: time on a CPU, from samples", option_flag,
     offsetof(struct export_settings, choices.on_cpu)},
    {"off-cpu", NULL, "for folded: time spent waiting, with the stacks of long waits", option_flag,
     offsetof(struct export_settings, choices.off_cpu)},
    {"no-causes", NULL, "for otlp: do not explain the slow spans", option_flag,
     offsetof(struct export_settings, choices.no_causes)},
    {0},
};

static const struct usage usage = {
    .command = "tracebus export",
    .synopsis = "[OPTIONS] -o OUT PATH...",
    .summary = "Writes a trace, or a piece of it, for Perfetto, OpenTelemetry, CTF readers or a "
               "flame graph.",
    .example = "tracebus export --last 2s -o slow.pftrace trace",
};

static bool matches(const char *pattern, const char *path)
{
    return pattern && fnmatch(pattern, path, FNM_CASEFOLD) == 0;
}

static const struct export_format *choose_format(const struct export_settings *settings)
{
    if (settings->format)
        return &formats[settings->format - 1];
    for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
        for (size_t j = 0; j < ARRAY_SIZE(formats[i].suffixes); j++)
            if (matches(formats[i].suffixes[j], settings->path))
                return &formats[i];
    die(STATUS_USAGE,
        "'%s' does not say which format to write; add --format perfetto|chrome|ctf|folded|otlp, or "
        "end "
        "the name in .pftrace, .json, .ctf, .folded or .otlp",
        settings->path);
}

static void protect_folder(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        die(STATUS_FAILURE, "cannot use %s as a folder: %m; give -o a new name", path);
    for (struct dirent *entry; (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            (entry->d_type == DT_DIR || !is_ctf_file_name(entry->d_name)))
            die(STATUS_FAILURE, "%s holds %s, which is no part of an export; give -o a new folder",
                path, entry->d_name);
    closedir(folder);
}

static void write_folder(struct input *input, const char *path, const struct stat *target)
{
    if (target->st_mode)
        protect_folder(path);
    draft_start_folder(path);
    export_ctf(input);
    draft_publish();
}

static void write_file(struct input *input, const char *path, const struct stat *target,
                       const struct export_format *format, const struct export_choices *choices)
{
    if (S_ISDIR(target->st_mode) || matches("*/", path))
        die(STATUS_USAGE, "%s is a folder; give -o the name of a file", path);
    /* A pipe or a device cannot be replaced. */
    bool drafted = strcmp(path, "-") != 0 && (!target->st_mode || S_ISREG(target->st_mode));
    struct output out;
    if (drafted)
        draft_start_file(path, &out);
    else
        output_open(&out, path);
    if (format->binary && isatty(out.fd))
        die(STATUS_USAGE, "this format is binary, and the output is a terminal; use -o FILE");
    format->write(input, &out, choices);
    output_close(&out);
    if (drafted)
        draft_publish();
}

static void apply_choices(struct input_settings *reading, const struct export_format *format,
                          const struct export_choices *choices)
{
    bool folded = format->write == export_folded, of_time = choices->on_cpu || choices->off_cpu;
    if (choices->stacks && !folded)
        die(STATUS_USAGE, "--stacks is for --format folded; the other formats always show stacks");
    if (of_time && !folded)
        die(STATUS_USAGE, "--on-cpu and --off-cpu are for flame graphs; add --format folded");
    if (of_time && choices->stacks)
        die(STATUS_USAGE,
            "--stacks counts events, and --on-cpu and --off-cpu add up time; choose one");
    if (choices->no_causes && format->write != export_otlp)
        die(STATUS_USAGE, "--no-causes is for --format otlp; leave it out");
    reading->pairs = !choices->stacks;
    reading->nameless = choices->stacks;
    reading->evidence |= of_time || format->write == export_perfetto;
}

int export_main(int argc, char **argv)
{
    struct export_settings settings = {0};
    struct input_settings reading = {.pairs = true};
    const struct option_group groups[] = {
        {export_options, &settings}, {kernel_options, &reading}, {input_options, &reading}, {0}};
    int path_count = options_parse(argc, argv, &usage, groups);
    if (!settings.path || !*settings.path)
        die(STATUS_USAGE, "no output named; add -o trace.pftrace, or -o - for stdout");
    const struct export_format *format = choose_format(&settings);
    apply_choices(&reading, format, &settings.choices);

    reading.streams = strcmp(settings.path, "-") == 0 || strcmp(settings.path, "/dev/stdout") == 0;
    if (reading.streams && !format->write)
        die(STATUS_USAGE, "a CTF trace is a folder and cannot go to stdout; use -o FOLDER");
    const char *path = reading.streams ? "/dev/stdout" : settings.path;
    struct stat target;
    if (stat(path, &target) < 0)
        target = (struct stat){0};
    output_protect_inputs(path, argv);

    struct input *input = input_open(&reading, argv, path_count);
    if (format->write)
        write_file(input, reading.streams ? "-" : path, &target, format, &settings.choices);
    else
        write_folder(input, path, &target);
    return (int)input_close(input);
}
