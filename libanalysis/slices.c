/*
 * To skim a slice, the reader leaves out the nested spans that lie wholly within it, and tells the
 * model only how long they took. That is not enough for back-dated spans, tasks and named ends, nor
 * for a thread whose spans are in several streams. With any of those, every reader pairs
 * everything.
 */
#include "libanalysis/slices.h"

#include <xxhash.h>

#include "common/compare.h"

enum {
    /* Of the input. Nothing finer is known of how it fills the time. */
    STRETCH_BYTES = INDEX_STRIDE,
    SHORT_SLICES = 32, /* in a stretch */
    /* Near the limit on open spans, even those that close at once decide what is cut. */
    MOST_OPEN_TO_SKIM = SPANS_MAX_NESTED / 10,
};

struct stretch {
    int64_t end;
    uint64_t bytes;
};

struct slice_reader {
    struct slicing *all;
    const struct slice_consumer *consumer;
    struct input *input;
    struct span_run *run;
    pthread_t thread;
};

struct slicing {
    const struct input *input;
    int64_t from, to;
    ARRAY(struct stretch) stretches;
    enum slices_purpose purpose;
    size_t in_stretch; /* slices */
    bool may_skim;
    bool has_unskimmed; /* events that the reader never leaves out */
    struct slice_reader readers[MOST_SHARES];
    size_t reader_count; /* final once the lock is first released */
    pthread_mutex_t lock;
    struct map reported; /* by hash; under the lock */
};

/* ---- The slices ---- */

static void note_site(void *context, const struct timeline_site *site)
{
    struct slicing *all = context;
    enum tbus_family family = tbus_kind_traits(site->kind)->family;
    all->may_skim &= family != TBUS_FAMILY_BACKDATED && family != TBUS_FAMILY_TASK;
    all->has_unskimmed |= family == TBUS_FAMILY_ASYNC || family == TBUS_FAMILY_FLOW ||
                          is_omitted_notice(&site->info) ||
                          (family == TBUS_FAMILY_SWITCH && input_config(all->input)->evidence);
}

static void note_extent(void *context, int64_t end, uint64_t bytes)
{
    struct slicing *all = context;
    if (end > all->from && end < all->to)
        *array_push(&all->stretches) = (struct stretch){end, bytes};
}

static int earlier_first(const void *a, const void *b)
{
    return COMPARE(((const struct stretch *)a)->end, ((const struct stretch *)b)->end);
}

static void join_short_stretches(struct slicing *all)
{
    struct stretch *stretches = all->stretches.items, *last = stretches;
    qsort(stretches, all->stretches.count, sizeof *stretches, earlier_first);
    for (size_t i = 1; i < all->stretches.count; i++) {
        if (last->bytes < STRETCH_BYTES)
            *last = (struct stretch){stretches[i].end, last->bytes + stretches[i].bytes};
        else
            *++last = stretches[i];
    }
    all->stretches.count = (size_t)(last + 1 - stretches);
}

/* Returns whether the input is worth sharing out. */
static bool plan_slices(struct slicing *all, struct timeline_survey *survey)
{
    struct input *again;
    if (tbus_reader_totals(input_reader(all->input))->bytes < LEAST_SHARED_BYTES ||
        input_again(&again, all->input, input_config(all->input)) != 0)
        return false;
    input_window(all->input, &all->from, &all->to);
    all->may_skim = true;
    *survey = (struct timeline_survey){note_site, note_extent, all};
    timeline_survey(input_reader(again), survey);
    input_free(again);
    all->may_skim &= !survey->has_named_ends && !survey->has_split_threads;
    *array_push(&all->stretches) = (struct stretch){all->to};
    join_short_stretches(all);
    return all->stretches.count > 1;
}

bool slices_beat_shares(const struct input *input)
{
    struct slicing all = {.input = input};
    struct timeline_survey survey;
    bool beats = plan_slices(&all, &survey) && all.may_skim && !all.has_unskimmed &&
                 survey.busiest > survey.events / 3 * 2;
    free(all.stretches.items);
    return beats;
}

static size_t slice_count(const struct slicing *all)
{
    return all->stretches.count * all->in_stretch;
}

static int64_t slice_start(const struct slicing *all, size_t slice)
{
    if (slice == 0 || slice >= slice_count(all))
        return slice == 0 ? INT64_MIN : INT64_MAX;
    size_t stretch = slice / all->in_stretch;
    int64_t start = stretch > 0 ? all->stretches.items[stretch - 1].end : all->from;
    int64_t length = (all->stretches.items[stretch].end - start) / (int64_t)all->in_stretch;
    return start + length * (int64_t)(slice % all->in_stretch);
}

static size_t slice_at(const struct slicing *all, int64_t ts)
{
    size_t low = 0, high = slice_count(all);
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (slice_start(all, middle) <= ts)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* The reader's first slice from this one on. The first reader has the last slice of all. */
static size_t own_slice_from(const struct slice_reader *reader, size_t slice)
{
    const struct slicing *all = reader->all;
    size_t count = all->reader_count, index = (size_t)(reader - all->readers);
    size_t turn = (slice_count(all) - 1 + index) % count;
    return slice + (turn + count - slice % count) % count;
}

/* ---- The readers ---- */

static struct timeline_gap gap_at(void *context, const struct tbus_thread *thread, int64_t ts)
{
    const struct slice_reader *reader = context;
    const struct slicing *all = reader->all;
    if (spans_nested_count(reader->run) > MOST_OPEN_TO_SKIM)
        return (struct timeline_gap){INT64_MAX, INT64_MAX};
    size_t next = own_slice_from(reader, slice_at(all, ts) + 1);
    bool has_own_before = next >= all->reader_count;
    return (struct timeline_gap){has_own_before ? slice_start(all, next - all->reader_count + 1) - 1
                                                : INT64_MIN,
                                 slice_start(all, next)};
}

/* A mark adds its fields to the innermost selected span, whatever others lie between them. */
static bool keeps_site(void *context, const struct timeline_site *site)
{
    return site->kind == TBUS_KIND_MARK &&
           !input_selects_all(((const struct slice_reader *)context)->input);
}

static bool needs_spans(void *context, const struct timeline_site *begin)
{
    const struct slice_consumer *consumer = ((const struct slice_reader *)context)->consumer;
    return consumer->needs(consumer->spans.context, begin);
}

static void thin_out_input(struct slice_reader *reader)
{
    const struct slicing *all = reader->all;
    bool for_sums = all->purpose == SLICES_FOR_SUMS, skims = all->may_skim && all->reader_count > 1;
    if (!for_sums)
        timeline_select_spans(input_reader(reader->input));
    const struct timeline_span_filter filter = {
        .gap = skims ? gap_at : NULL,
        .keeps = keeps_site,
        .needs = reader->consumer->needs ? needs_spans : NULL,
        .context = reader,
        .drops_instants = skims && for_sums,
        .accounts = true,
        .ignores_self = reader->consumer->spans.ignores_self};
    timeline_filter_spans(input_reader(reader->input), &filter);
}

static void *read_slices(void *context)
{
    struct slice_reader *reader = context;
    struct slicing *all = reader->all;
    const struct slice_consumer *consumer = reader->consumer;
    pthread_mutex_lock(&all->lock);
    pthread_mutex_unlock(&all->lock);
    thin_out_input(reader);
    reader->run = spans_start(reader->input, &consumer->spans);
    for (size_t slice = own_slice_from(reader, 0); slice < slice_count(all);
         slice += all->reader_count) {
        spans_read_until(reader->run, slice_start(all, slice));
        consumer->entered(consumer->spans.context, reader->input, slice);
        spans_read_until(reader->run, slice_start(all, slice + 1));
        if (slice + 1 == slice_count(all))
            spans_finish(reader->run);
        consumer->left(consumer->spans.context);
    }
    if (reader != all->readers) {
        spans_read_until(reader->run, INT64_MAX);
        spans_finish(reader->run);
    }
    return NULL;
}

/* All the readers meet the same damage, unless a file is deleted meanwhile. */
static void report_once(void *context, const char *message)
{
    struct slicing *all = ((struct slice_reader *)context)->all;
    const struct input_config *config = input_config(all->input);
    uint64_t hash = XXH3_64bits(message, strlen(message));
    pthread_mutex_lock(&all->lock);
    /* What is wrong with the files as a whole was said when they were first opened. */
    if (config->report && ((struct slice_reader *)context)->input &&
        !map_get(&all->reported, hash, 0))
        config->report(config->context, message);
    map_put(&all->reported, hash, 0, all);
    pthread_mutex_unlock(&all->lock);
}

static void relay_progress(void *context, const struct tbus_reader_totals *totals, bool ended)
{
    const struct slice_reader *reader = context;
    const struct input_config *config = input_config(reader->all->input);
    if (reader == reader->all->readers && config->progress && !ended)
        config->progress(config->context, totals, false);
}

/* Returns false if it cannot, or if the files have grown: the readers must agree on the events. */
static bool open_reader(struct slice_reader *reader)
{
    const struct input *first = reader->all->input;
    struct input_config config = *input_config(first);
    config.report = report_once;
    config.progress = relay_progress;
    config.context = reader;
    if (input_again(&reader->input, first, &config) != 0)
        return false;
    const struct tbus_reader_totals *own = tbus_reader_totals(input_reader(reader->input));
    const struct tbus_reader_totals *wanted = tbus_reader_totals(input_reader(first));
    if (own->bytes == wanted->bytes && own->first == wanted->first && own->last == wanted->last)
        return true;
    input_free(reader->input);
    return false;
}

static void run_readers(struct slicing *all, size_t opened)
{
    pthread_mutex_lock(&all->lock);
    all->reader_count = 1;
    for (struct slice_reader *reader = &all->readers[1];
         reader < all->readers + opened &&
         pthread_create(&reader->thread, NULL, read_slices, reader) == 0;
         reader++)
        all->reader_count++;
    pthread_mutex_unlock(&all->lock);
    read_slices(all->readers);
    for (size_t i = 1; i < all->reader_count; i++)
        pthread_join(all->readers[i].thread, NULL);
}

/* Leaves the input as if it had been read itself. Each reader has counted all the events. */
static void take_findings(struct input *input, struct slicing *all, size_t opened)
{
    for (size_t i = 0; i < opened; i++) {
        const struct tbus_reader_totals *totals =
            tbus_reader_totals(input_reader(all->readers[i].input));
        const struct tbus_reader_totals damage = {.damaged_blocks = totals->damaged_blocks};
        timeline_add_totals(input_reader(input), i == 0 ? totals : &damage);
        input_share_selected(input, all->readers[i].input);
        input_free(all->readers[i].input);
    }
    const struct input_config *config = input_config(input);
    if (config->progress)
        config->progress(config->context, tbus_reader_totals(input_reader(input)), true);
}

void slices_run(struct input *input, enum slices_purpose purpose,
                const struct slice_consumer *consumers, size_t count)
{
    struct slicing all = {.input = input,
                          .purpose = purpose,
                          .in_stretch = purpose == SLICES_FOR_ROWS ? SHORT_SLICES : 1};
    struct timeline_survey survey;
    size_t opened = 0;
    for (bool shares = count > 1 && plan_slices(&all, &survey); shares && opened < count;
         opened += shares) {
        all.readers[opened] = (struct slice_reader){&all, &consumers[opened]};
        shares = open_reader(&all.readers[opened]);
    }
    if (opened > 0) {
        run_readers(&all, opened);
        take_findings(input, &all, opened);
    } else {
        all.readers[0] = (struct slice_reader){&all, consumers, input};
        thin_out_input(all.readers);
        consumers->entered(consumers->spans.context, input, 0);
        spans_run(input, &consumers->spans);
        consumers->left(consumers->spans.context);
    }
    map_free(&all.reported);
    free(all.stretches.items);
}
