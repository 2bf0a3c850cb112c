/* tracebus verify: decodes every event, and counts what is there, lost and damaged. */
#include <inttypes.h>
#include <stdio.h>

#include "common/number.h"
#include "tools/commands.h"
#include "tools/input.h"

enum verify_format {
    VERIFY_TEXT = 1,
    VERIFY_JSON
};

struct verify_settings {
    int format;
    struct input_settings input;
};

static const struct option_spec verify_options[] = {
    {"format", "text|json", "how to print the counts (text)", option_choice,
     offsetof(struct verify_settings, format)},
    {0},
};

static const struct usage usage = {
    .command = "tracebus verify",
    .synopsis = "[OPTIONS] PATH...",
    .summary = "Checks every block and decodes every event. Exits with 3 if anything is damaged.",
    .example = "tracebus verify --strict trace",
};

static bool wants_no_site(void *context, const struct timeline_site *site)
{
    return false;
}

/* The reader's own totals know nothing of the filters. */
static struct tbus_reader_totals count_selected(struct input *input)
{
    struct tbus_reader_totals selected = {0};
    for (const struct tbus_event *event; (event = input_next(input));)
        timeline_count(&selected, event);
    const struct tbus_reader_totals *all = tbus_reader_totals(input_reader(input));
    selected.segments = all->segments;
    selected.damaged_blocks = all->damaged_blocks;
    return selected;
}

static struct tbus_reader_totals count_all(struct input *input)
{
    struct tbus_reader *reader = input_reader(input);
    timeline_select(reader,
                    &(struct timeline_selection){.site = wants_no_site, .checks_all = true});
    while (input_next(input))
        continue;
    return *tbus_reader_totals(reader);
}

static bool has_filter(const struct input_settings *settings)
{
    return settings->names || settings->hosts || settings->pids.count || settings->tids.count;
}

static void print_json(const struct tbus_reader_totals *totals)
{
    printf("{\"segments\":%" PRIu64 ",\"events\":%" PRIu64 ",\"lost\":%" PRIu64
           ",\"unknown_losses\":%" PRIu64 ",\"damaged_blocks\":%" PRIu64,
           totals->segments, totals->events, totals->lost, totals->unknown_losses,
           totals->damaged_blocks);
    if (totals->omitted > 0)
        printf(",\"omitted\":%" PRIu64, totals->omitted);
    puts("}");
}

static void print_text(const struct tbus_reader_totals *totals)
{
    printf("segments        %s\n", count_text(totals->segments).text);
    printf("events          %s\n", count_text(totals->events).text);
    printf("lost            %s\n", count_text(totals->lost).text);
    if (totals->omitted > 0)
        printf("omitted         %s\n", count_text(totals->omitted).text);
    if (totals->unknown_losses > 0)
        printf("unknown losses  %s\n", count_text(totals->unknown_losses).text);
    printf("damaged blocks  %s\n", count_text(totals->damaged_blocks).text);
}

int verify_main(int argc, char **argv)
{
    struct verify_settings settings = {.input = {.nameless = true, .evidence = true}};
    const struct option_group groups[] = {
        {verify_options, &settings}, {input_options, &settings.input}, {0}};
    int path_count = options_parse(argc, argv, &usage, groups);

    struct input *input = input_open(&settings.input, argv, path_count);
    struct tbus_reader_totals totals =
        has_filter(&settings.input) ? count_selected(input) : count_all(input);
    if (settings.format == VERIFY_JSON)
        print_json(&totals);
    else
        print_text(&totals);
    return input_close(input);
}
