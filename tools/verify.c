/* tracebus verify: decodes every event, and counts what is there, lost and damaged. */
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/param.h>

#include "common/number.h"
#include "tools/commands.h"
#include "tools/input.h"

enum {
    MAX_WORKERS = 16,
    SMALLEST_SHARE = 1 << 20,
    SMALLEST_SHARED_SEGMENT = 256 << 10,
};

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

static void select_share(struct input *input, uint32_t share, uint32_t shares)
{
    timeline_select(input_reader(input), &(struct timeline_selection){.site = wants_no_site,
                                                                      .checks_all = true,
                                                                      .share = share,
                                                                      .shares = shares});
}

struct verify_worker {
    pthread_t thread;
    struct input *whole;
    uint32_t share, shares;
    struct tbus_reader_totals totals;
    struct timeline_share_counts counts;
};

/* The first worker's progress stands for that of all. */
static void relay_progress(void *context, const struct tbus_reader_totals *own, bool ended)
{
    const struct verify_worker *worker = context;
    const struct input_config *config = input_config(worker->whole);
    struct tbus_reader_totals all = *own;
    all.events *= worker->shares;
    all.bytes_read = MIN(own->bytes_read * worker->shares, own->bytes);
    if (worker->share == 0)
        config->progress(config->context, &all, false);
}

static void *count_share(void *context)
{
    struct verify_worker *worker = context;
    struct input_config config = *input_config(worker->whole);
    config.report = NULL;
    config.progress = relay_progress;
    config.context = worker;
    struct input *input;
    if (input_new(&input, &config) != 0)
        return NULL;
    select_share(input, worker->share, worker->shares);
    while (input_next(input))
        continue;
    worker->totals = *tbus_reader_totals(input_reader(input));
    worker->counts = timeline_share_counts(input_reader(input));
    input_free(input);
    return NULL;
}

/* Each worker reads every trailer, so small segments and small inputs gain nothing from more. */
static uint32_t worker_count(const struct tbus_reader_totals *totals)
{
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0 ||
        totals->bytes < totals->segments * SMALLEST_SHARED_SEGMENT)
        return 1;
    return (uint32_t)MIN(MIN((uint64_t)CPU_COUNT(&cpus), MAX_WORKERS),
                         totals->bytes / SMALLEST_SHARE);
}

/*
 * Returns the count of events, or 0 if one reader must go through the input after all: to say where
 * it is damaged, or because files overlap or have changed.
 */
static uint64_t count_in_parallel(struct input *input, uint32_t shares)
{
    struct verify_worker workers[MAX_WORKERS];
    uint32_t started = 0;
    for (; started < shares; started++) {
        workers[started] =
            (struct verify_worker){.whole = input, .share = started, .shares = shares};
        if (pthread_create(&workers[started].thread, NULL, count_share, &workers[started]) != 0)
            break;
    }
    const struct tbus_reader_totals *whole = tbus_reader_totals(input_reader(input));
    uint64_t events = 0, decoded = 0;
    bool sound = started == shares;
    for (const struct verify_worker *worker = workers; worker < workers + started; worker++) {
        pthread_join(worker->thread, NULL);
        sound &= worker->totals.damaged_blocks == 0 && worker->totals.bytes == whole->bytes;
        events += worker->totals.events;
        decoded += worker->counts.decoded;
    }
    return sound && decoded == workers[0].counts.listed ? events : 0;
}

static struct tbus_reader_totals count_all(struct input *input, bool windowed)
{
    struct tbus_reader *reader = input_reader(input);
    uint32_t shares =
        windowed || !timeline_has_outlines(reader) ? 1 : worker_count(tbus_reader_totals(reader));
    uint64_t counted = shares > 1 ? count_in_parallel(input, shares) : 0;
    if (counted > 0) {
        select_share(input, shares, shares); /* which leaves only the losses */
        while (tbus_reader_next(reader))
            continue;
    } else {
        select_share(input, 0, 0);
        while (input_next(input))
            continue;
    }
    struct tbus_reader_totals totals = *tbus_reader_totals(reader);
    totals.events += counted;
    return totals;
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
    bool windowed = settings.input.from || settings.input.to || settings.input.last;
    struct tbus_reader_totals totals =
        has_filter(&settings.input) ? count_selected(input) : count_all(input, windowed);
    if (settings.format == VERIFY_JSON)
        print_json(&totals);
    else
        print_text(&totals);
    return input_close(input);
}
