/* tracebus export: chooses the format, and checks where it is to go. */
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/commands.h"
#include "tools/export/draft.h"
#include "tools/export/formats.h"

static const struct format {
    const char *suffixes[4];
    void (*write)(struct input *input, struct output *out); /* NULL for CTF, which is a folder */
    bool binary;
} formats[] = {
    /* In the order of --format. */
    {{"*.pftrace", "*.perfetto-trace", "*.perfetto", "*.pb"}, export_perfetto, true},
    {{"*.json"}, export_chrome},
    {{"*.ctf", "*/"}},
    {{"*.folded"}, export_folded},
};

static const struct format folded_stacks = {.write = export_folded_stacks};

struct settings {
    int format;
    bool stacks;
    const char *path;
};

static const struct option_spec export_options[] = {
    {"output", "OUT", "the file to write, - for stdout, or a folder for ctf", option_text,
     offsetof(struct settings, path), 'o'},
    {"format", "perfetto|chrome|ctf|folded", "by default from OUT: .pftrace, .json, .ctf, .folded",
     option_choice, offsetof(struct settings, format)},
    {"stacks", NULL, "for folded: count stack events, even if there are spans", option_flag,
     offsetof(struct settings, stacks)},
    {0},
};

static const struct usage usage = {
    .command = "tracebus export",
    .synopsis = "[OPTIONS] -o OUT PATH...",
    .summary = "Writes a trace, or a piece of it, for Perfetto, CTF readers or a flame graph.",
    .example = "tracebus export --last 2s -o slow.pftrace trace",
};

static bool matches(const char *pattern, const char *path)
{
    return pattern && fnmatch(pattern, path, FNM_CASEFOLD) == 0;
}

static const struct format *choose_format(const struct settings *settings)
{
    if (settings->format)
        return &formats[settings->format - 1];
    for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
        for (size_t j = 0; j < ARRAY_SIZE(formats[i].suffixes); j++)
            if (matches(formats[i].suffixes[j], settings->path))
                return &formats[i];
    die(STATUS_USAGE,
        "'%s' does not say which format to write; add --format perfetto|chrome|ctf|folded, or end "
        "the name in .pftrace, .json, .ctf or .folded",
        settings->path);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool starts_like_segment(const char *path)
{
    char magic[sizeof SEGMENT_MAGIC] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool like = read(fd, magic, sizeof magic - 1) > 0 && strcmp(magic, SEGMENT_MAGIC) == 0;
    close(fd);
    return like;
}

/* Any segment is refused, since one inside an input folder may have any name. */
static void protect_input(const char *path, const struct stat *target, char *const *inputs)
{
    bool is_input = matches("*" SEGMENT_SUFFIX, path) || matches("*" SEGMENT_OPEN_SUFFIX, path) ||
                    (S_ISREG(target->st_mode) && starts_like_segment(path));
    for (struct stat input; *inputs; inputs++)
        is_input |= stat(*inputs, &input) == 0 && is_same_file(&input, target);
    if (is_input)
        die(STATUS_USAGE, "%s is an input or a segment; give -o another name", path);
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
                       const struct format *format)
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
    format->write(input, &out);
    output_close(&out);
    if (drafted)
        draft_publish();
}

int export_main(int argc, char **argv)
{
    struct settings settings = {0};
    struct input_settings reading = {.pairs = true};
    const struct option_group groups[] = {
        {export_options, &settings}, {input_options, &reading}, {0}};
    int path_count = options_parse(argc, argv, &usage, groups);
    if (!settings.path || !*settings.path)
        die(STATUS_USAGE, "no output named; add -o trace.pftrace, or -o - for stdout");
    const struct format *format = choose_format(&settings);
    if (settings.stacks && format->write != export_folded)
        die(STATUS_USAGE, "--stacks is for --format folded; the other formats always show stacks");
    format = settings.stacks ? &folded_stacks : format;
    reading.pairs = !settings.stacks;
    reading.nameless = settings.stacks;

    reading.streams = strcmp(settings.path, "-") == 0 || strcmp(settings.path, "/dev/stdout") == 0;
    if (reading.streams && !format->write)
        die(STATUS_USAGE, "a CTF trace is a folder and cannot go to stdout; use -o FOLDER");
    const char *path = reading.streams ? "/dev/stdout" : settings.path;
    struct stat target;
    if (stat(path, &target) < 0)
        target = (struct stat){0};
    protect_input(path, &target, argv);

    struct input *input = input_open(&reading, argv, path_count);
    if (format->write)
        write_file(input, reading.streams ? "-" : path, &target, format);
    else
        write_folder(input, path, &target);
    return (int)input_close(input);
}
