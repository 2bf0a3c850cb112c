/* tracebus merge: writes the selected events as a fresh set of segments. */
#include <xxhash.h>

#include "common/number.h"
#include "tools/commands.h"
#include "tools/merge/copy.h"

enum {
    COMPRESS_ZSTD = 2,
    DEFAULT_SEGMENT_SIZE = 64 << 20,
    MIN_SEGMENT_SIZE = 4 << 10,
};

struct merge_settings {
    const char *output;
    uint64_t segment_size;
    int compress;
    struct input_settings input;
};

static const struct option_spec merge_options[] = {
    {"output", "DIR", "the folder to write to; no file in it is overwritten", option_text,
     offsetof(struct merge_settings, output), 'o'},
    {"segment-size", "SIZE", "start a new segment at this size (64M)", option_size,
     offsetof(struct merge_settings, segment_size)},
    {"compress", "none|zstd", "how to store the events (none)", option_choice,
     offsetof(struct merge_settings, compress)},
    {"symbolize", NULL, "embed the names of functions, so that the copy needs no binaries",
     option_flag, offsetof(struct merge_settings, input.embeds)},
    {0},
};

static const struct usage usage = {
    .command = "tracebus merge",
    .synopsis = "-o DIR [OPTIONS] PATH...",
    .summary = "Copies events into new segments, without duplicates and without damaged blocks.",
    .example = "tracebus merge -o incident --last 30s --compress zstd trace snapshots",
};

/* Two copies that select different events must never number theirs under the same source. */
static uint64_t renumbering_of(const struct input_settings *settings, struct input *input)
{
    if (!settings->names && settings->tids.count == 0)
        return 0;
    const struct tbus_reader_totals *totals = tbus_reader_totals(input_reader(input));
    int64_t selection[3] = {(int64_t)totals->bytes};
    input_window(input, &selection[1], &selection[2]);
    const char *names = settings->names ? settings->names : "";
    uint64_t hash = XXH3_64bits(selection, sizeof selection);
    hash = XXH3_64bits_withSeed(names, strlen(names), hash);
    return XXH3_64bits_withSeed(settings->tids.items, settings->tids.count * sizeof(uint32_t),
                                hash) |
           1;
}

int merge_main(int argc, char **argv)
{
    struct merge_settings settings = {
        .segment_size = DEFAULT_SEGMENT_SIZE,
        .input = {.nameless = true, .copies = true, .evidence = true}};
    const struct option_group groups[] = {
        {merge_options, &settings}, {input_options, &settings.input}, {0}};
    int path_count = options_parse(argc, argv, &usage, groups);
    if (!settings.output)
        die(STATUS_USAGE, "nowhere to write; name a folder with -o DIR");
    if (settings.segment_size < MIN_SEGMENT_SIZE)
        die(STATUS_USAGE, "--segment-size is too small; give 4K or more");

    struct input *input = input_open(&settings.input, argv, path_count);
    struct merge_folder folder = {settings.output, settings.segment_size};
    if (settings.compress == COMPRESS_ZSTD && !(folder.zstd = ZSTD_createCCtx()))
        die(STATUS_FAILURE, "out of memory");
    merge_folder_open(&folder);
    struct tbus_reader_totals copied =
        merge_copy(input, &folder, renumbering_of(&settings.input, input));
    merge_folder_close(&folder);

    enum exit_status status = input_close(input);
    say("wrote %s events to %s: %s segment%s, %s", count_text(copied.events).text, folder.path,
        count_text(folder.segments).text, folder.segments == 1 ? "" : "s",
        size_text(folder.bytes).text);
    return status;
}
