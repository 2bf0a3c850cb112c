/*
 * Collects the figures on all cores. Each worker reads the files for itself, and decodes only its
 * share of the threads. Async spans and flows join several threads, so one more pass
 * reads only those, if there are any. The rows are then added up.
 *
 * If one thread has most of the events, the workers get slices of the time instead.
 *
 * Self time needs all nested spans, unless the filter selects none. That is tried first.
 *
 * The result must equal that of a single pass. Where it might not, the workers give up, and the
 * caller makes that pass: for tasks, scopes that move between threads, context switches, changes of
 * the filter, the sums of --keep-slow, damage, and limits that the threads share.
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "libanalysis/coverage.h"
#include "libanalysis/slices.h"
#include "tools/stats/stats.h"

struct stats_worker {
    struct stats_workers *all;
    struct thread_share share;
    pthread_t thread;
    struct input *input;
    struct stats stats;
    _Atomic uint64_t events;
    bool has_backdated;
};

struct stats_workers {
    const struct input *input;
    size_t count;
    struct stats_worker workers[MOST_SHARES], joining;
    struct thread_dealer dealer;
    sem_t news; /* a worker has finished, or `needs_joining` is set */
    atomic_bool needs_joining, needs_nested, has_events, gives_up;
    bool skips_nested;
    _Atomic size_t finished;
};

static bool joins_threads(const struct timeline_site *site)
{
    enum tbus_family family = tbus_kind_traits(site->kind)->family;
    return family == TBUS_FAMILY_ASYNC || family == TBUS_FAMILY_FLOW;
}

static bool wants_site(void *context, const struct timeline_site *site)
{
    struct stats_worker *worker = context;
    struct stats_workers *all = worker->all;
    enum tbus_family family = tbus_kind_traits(site->kind)->family;
    if (worker == &all->joining)
        return joins_threads(site) || site->info.notice;
    if (family == TBUS_FAMILY_TASK || family == TBUS_FAMILY_SWITCH || is_filter_site(&site->info) ||
        is_omitted_notice(&site->info))
        all->gives_up = true;
    if (all->skips_nested && (family == TBUS_FAMILY_NESTED || family == TBUS_FAMILY_BACKDATED)) {
        if (site->function || input_selects(worker->input, &site->info))
            all->needs_nested = all->gives_up = true;
        return false;
    }
    worker->has_backdated |= family == TBUS_FAMILY_BACKDATED;
    if (joins_threads(site) && !all->needs_joining && !atomic_exchange(&all->needs_joining, true))
        sem_post(&all->news);
    return !joins_threads(site);
}

/* What belongs to a whole process bears on all its threads. */
static bool wants_thread(void *context, const struct timeline_process *process, uint32_t tid)
{
    struct stats_worker *worker = context;
    return tid == 0 || thread_share_has(&worker->share, process->info.pid, tid);
}

static void give_up(void *context, const char *message)
{
    ((struct stats_worker *)context)->all->gives_up = true;
}

static void note_progress(void *context, const struct tbus_reader_totals *totals, bool ended)
{
    struct stats_worker *worker = context;
    struct stats_workers *all = worker->all;
    const struct input_config *config = input_config(all->input);
    worker->events = totals->events;
    if (worker->stats.needs_other_threads || worker->stats.too_many_groups)
        all->gives_up = true;
    if (all->gives_up)
        input_stop(worker->input);
    if (worker != all->workers || !config->progress || ended)
        return;
    struct tbus_reader_totals sum = *totals;
    for (size_t i = 1; i < all->count; i++)
        sum.events += all->workers[i].events;
    config->progress(config->context, &sum, false);
}

static void *work(void *context)
{
    struct stats_worker *worker = context;
    struct stats_workers *all = worker->all;
    struct input_config config = *input_config(all->input);
    config.context = worker;
    config.report = give_up;
    config.progress = note_progress;
    config.wants_site = wants_site;
    config.wants_thread = worker == &all->joining ? NULL : wants_thread;
    if (input_again(&worker->input, all->input, &config) == 0) {
        stats_collect(&worker->stats, SIDE_TRACE, worker->input);
        if (worker->events > 0 && !input_filtered_everything(worker->input))
            all->has_events = true;
        input_free(worker->input);
    } else {
        all->gives_up = true;
    }
    all->finished++;
    sem_post(&all->news);
    return NULL;
}

static void prepare(struct stats_worker *worker, struct stats_workers *all,
                    const struct stats *like, unsigned ignored_kinds)
{
    worker->all = all;
    worker->stats = (struct stats){.by = like->by,
                                   .grouping = like->grouping,
                                   .counts_bounds = like->counts_bounds,
                                   .compares = like->compares,
                                   .ignored_kinds = ignored_kinds};
}

static void run_workers(struct stats_workers *all, const struct stats *stats)
{
    const unsigned joining = 1U << ROW_ASYNC | 1U << ROW_FLOW;
    size_t started = 0;
    for (; started < all->count; started++) {
        struct stats_worker *worker = &all->workers[started];
        prepare(worker, all, stats, joining);
        worker->share = (struct thread_share){.dealer = &all->dealer, .index = started};
        worker->stats.ignores_shared_losses = started > 0;
        if (pthread_create(&worker->thread, NULL, work, worker) != 0) {
            all->gives_up = true;
            break;
        }
    }
    while (all->finished < started && !all->needs_joining)
        sem_wait(&all->news);
    prepare(&all->joining, all, stats, ~joining);
    if (all->needs_joining)
        work(&all->joining);
    for (size_t i = 0; i < started; i++)
        pthread_join(all->workers[i].thread, NULL);
    all->joining.stats.runs[SIDE_TRACE].losses =
        (struct loss_summary){0}; /* the others have them */
}

/* Whether a single pass would have stayed within the limits too, and would have nothing to say. */
static bool equals_single_pass(const struct stats_workers *all, const struct stats *stats,
                               bool strict)
{
    size_t rows = all->joining.stats.rows.count;
    uint64_t unended = 0, losses = 0;
    bool backdated = false;
    for (const struct stats_worker *worker = all->workers; worker < all->workers + all->count;
         worker++) {
        const struct run *run = &worker->stats.runs[SIDE_TRACE];
        if (worker->stats.needs_other_threads)
            return false;
        rows += worker->stats.rows.count;
        unended += run->without_end + run->cut_by_window;
        losses += run->losses.count;
        backdated |= worker->has_backdated;
    }
    return !all->gives_up && all->has_events && rows > 0 && !(strict && losses > 0) &&
           unended < SPANS_MAX_NESTED &&
           (!stats->by || stats->rows.count + rows < STATS_MAX_GROUPED_ROWS) &&
           (!backdated || all->dealer.owners.count <= COVERAGE_FULL_SETS);
}

static bool try_workers(struct stats_workers *all, struct stats *stats, enum side side, bool strict)
{
    all->dealer.count = all->count;
    sem_init(&all->news, 0, 0);
    run_workers(all, stats);
    bool exact = equals_single_pass(all, stats, strict);
    for (size_t i = 0; i <= all->count; i++) {
        struct stats_worker *worker = i < all->count ? &all->workers[i] : &all->joining;
        if (exact)
            stats_merge(stats, side, &worker->stats);
        stats_free(&worker->stats);
        map_free(&worker->share.verdicts);
    }
    map_free(&all->dealer.owners);
    sem_destroy(&all->news);
    return exact;
}

static void collect_in_slices(struct stats *stats, enum side side, struct input *input,
                              size_t count)
{
    struct stats shares[MOST_SHARES];
    for (size_t i = 0; i < count; i++)
        shares[i] =
            (struct stats){.counts_bounds = stats->counts_bounds, .compares = stats->compares};
    stats_collect_in_slices(shares, count, input);
    for (size_t i = 0; i < count; i++) {
        stats_merge(stats, side, &shares[i]);
        stats_free(&shares[i]);
    }
}

bool stats_collect_in_parallel(struct stats *stats, enum side side, struct input *input,
                               bool strict)
{
    /* The labels of processes and threads depend on which came first. */
    if (tbus_reader_totals(input_reader(input))->bytes < LEAST_SHARED_BYTES ||
        stats_has_id(stats, BY_PROCESS))
        return false;
    size_t count = shares_for_cpus();
    if (!input_selects_all(input)) {
        struct stats_workers all = {.input = input, .count = count, .skips_nested = true};
        if (try_workers(&all, stats, side, strict))
            return true;
        if (!all.needs_nested)
            return false;
    }
    if (count > 1 && !stats->by && slices_beat_shares(input)) {
        collect_in_slices(stats, side, input, count);
        return true;
    }
    return count > 1 && try_workers(&(struct stats_workers){.input = input, .count = count}, stats,
                                    side, strict);
}
