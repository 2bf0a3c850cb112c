#include "writerd/kernel/journal_store.h"

#include "shm/shm.h"
#include "writerd/kernel/journal_filter.h"

/* The process "(kernel)" has a stream of losses for each track, beside its thread's streams. */
#define FIRST_LOSS_STREAM (UINT32_C(1) << 16)

/* Filtered events are late in any case, and fewer batches take fewer bytes. */
#define FILTER_INTERVAL (500 * MILLISECOND)

void journal_store_start(struct journal_store *store, struct journal *journal)
{
    store->journal = journal;
    store->zstd = journal->settings->compress == COMPRESS_ZSTD ? ZSTD_createCCtx() : NULL;
}

static uint64_t source_of(const struct journal *journal, const struct journal_process *process,
                          uint32_t flags)
{
    return tbus_mix((journal->run ^ tbus_mix(process->identity.id)) + (flags & BATCH_EVIDENCE));
}

/* Called under the journal's lock, which it lets go while the output may wait for the disk. */
static void write_batch(struct journal_store *store, const struct journal_process *process,
                        struct batch *batch, uint64_t sites_used)
{
    struct journal *journal = store->journal;
    const struct process_identity identity = process->identity;
    const struct source source = {.id = source_of(journal, process, batch->flags),
                                  .process = identity.id,
                                  .pid = identity.pid,
                                  .name = identity.name,
                                  .former = process->former};
    batch->source = source.id;
    pthread_mutex_unlock(&journal->lock);
    store->block.size = 0;
    encode_batch(&store->block, batch, store->packer.body, store->zstd);
    struct composer *composer = segment_writer_begin(store->output, store->block.size);
    if (composer) {
        composer_define_source(composer, &source);
        pthread_mutex_lock(&journal->lock);
        for (size_t i = 0; i < journal->sites.count; i++)
            if (sites_used >> i % 64 & 1)
                composer_define_site(composer, source.id, &journal->sites.items[i]);
        for (size_t i = 0;
             sites_used && batch->flags & BATCH_EVIDENCE && i < process->modules.count; i++)
            composer_annotate(composer, source.id, &process->modules.items[i]);
        pthread_mutex_unlock(&journal->lock);
        segment_writer_commit(store->output, batch, &store->block, NULL);
    }
    pthread_mutex_lock(&journal->lock);
}

/* With --sched, switches are the user's own events, but only those of threads with rings. */
static uint32_t flags_of(const struct journal *journal, enum journal_track track, bool has_ring)
{
    bool is_evidence = track == TRACK_EVIDENCE ||
                       (track == TRACK_SWITCHES && !(journal->settings->sched && has_ring));
    return BATCH_MONOTONIC | (is_evidence ? BATCH_EVIDENCE : 0);
}

/* What is stored stays in the old stream. */
static void begin_stream(struct journal *journal, struct journal_thread *thread,
                         struct journal_log *log, uint64_t source)
{
    if (log->source) {
        if (log->most_stored > log->passed)
            journal_pass(journal, log, log->most_stored - log->passed);
        log->passed -= log->most_stored;
        log->first_time = log->most_stored ? log->first_unstored_time : log->first_time;
        log->stored = log->most_stored = 0;
    }
    log->source = source;
    log->stream = ++thread->process->streams;
    log->thread_number = thread->identity.number;
}

static struct batch start_batch(const struct journal_thread *thread, const struct journal_log *log,
                                uint32_t flags, int64_t time)
{
    const struct thread_identity *identity = &thread->identity;
    struct batch batch = {.stream = log->stream,
                          .flags = flags,
                          .thread = log->thread_number,
                          .tid = identity->tid,
                          .from.written = log->stored,
                          .to.written = log->stored,
                          .first_ticks = (uint64_t)time,
                          .last_ticks = (uint64_t)time};
    if (log->thread_number)
        memcpy(batch.thread_name, identity->ring_name, sizeof identity->ring_name);
    else
        memcpy(batch.thread_name, identity->name, sizeof identity->name);
    return batch;
}

/* Returns a bit for each site that it used, by its index modulo 64. */
static uint64_t pack_entries(struct journal_store *store, const struct journal_log *log,
                             int64_t until, struct batch *batch)
{
    uint64_t sites_used = 0;
    packer_start(&store->packer, batch->first_ticks);
    for (size_t next = log->stored - log->passed; next < log->entries.count; next++) {
        const struct journal_entry *entry = &log->entries.items[next];
        const struct site_definition *site = &store->journal->sites.items[entry->site];
        const uint64_t *words = journal_words(entry);
        uint32_t shape =
            entry->names_begin
                ? site->id | TBUS_SHAPE_CLOSE | TBUS_SHAPE_STRAY | 1U << TBUS_SHAPE_WORDS_SHIFT
                : tbus_shape_of(site->id, site->fields, site->field_count);
        const struct pack_event event = {.ticks = (uint64_t)entry->time,
                                         .shape = shape,
                                         .kind = site->kind,
                                         .cpu = entry->cpu,
                                         .words = words,
                                         .blob = words + tbus_shape_words(shape),
                                         .blob_size = entry->size - tbus_shape_words(shape) *
                                                                        (uint32_t)sizeof *words};
        if (entry->time > until || !packer_add(&store->packer, &event))
            break;
        sites_used |= UINT64_C(1) << entry->site % 64;
    }
    packer_finish(&store->packer, batch);
    return sites_used;
}

/* Stores the log's next batch: a loss, events or its end. Returns false if none is due. */
static bool store_next(struct journal_store *store, struct journal_thread *thread,
                       enum journal_track track, int64_t until)
{
    struct journal *journal = store->journal;
    struct journal_log *log = &thread->logs[track];
    uint32_t flags = flags_of(journal, track, thread->identity.number != 0);
    uint64_t source = source_of(journal, thread->process, flags), sites_used = 0;
    if (log->source != source)
        begin_stream(journal, thread, log, source);

    int64_t ended_at = thread->identity.ended_at;
    uint64_t total = log->passed + log->entries.count;
    struct batch batch;
    if (log->stored < log->passed) {
        batch = start_batch(thread, log, flags,
                            log->stored ? log->first_unstored_time : log->first_time);
        batch.loss = track == TRACK_EXTENSION ? TBUS_LOSS_OVERWRITTEN : TBUS_LOSS_UNKEPT;
        if (flags & BATCH_EVIDENCE && log->omitted == log->passed - log->stored)
            batch.loss = TBUS_LOSS_OMITTED;
        log->omitted = 0;
        batch.last_ticks = (uint64_t)log->last_passed_time;
        batch.to.written = log->passed;
    } else if (log->stored < total) {
        int64_t time = log->entries.items[log->stored - log->passed].time;
        if (time > until)
            return false;
        batch = start_batch(thread, log, flags, time);
        sites_used = pack_entries(store, log, until, &batch);
    } else if (ended_at && ended_at <= until && total > 0 && !log->end_stored) {
        batch = start_batch(thread, log, flags, ended_at);
    } else {
        return false;
    }
    log->stored = batch.to.written;
    log->most_stored = log->stored > log->most_stored ? log->stored : log->most_stored;
    log->end_stored = ended_at && ended_at <= until && log->stored == total && !batch.loss;
    batch.flags |= log->end_stored ? BATCH_LAST : 0;
    write_batch(store, thread->process, &batch, sites_used);
    return true;
}

static void store_until(struct journal_store *store, struct journal_thread *thread,
                        enum journal_track track, int64_t until)
{
    struct journal_log *log = &thread->logs[track];
    while (store_next(store, thread, track, until))
        continue;
    if (!store->journal->keeps_history && log->stored > log->passed)
        journal_pass(store->journal, log, log->stored - log->passed);
}

/* What it stores stays in the log, until the filter lets it go. */
static void store_for_filter(void *store, struct journal_thread *thread, enum journal_track track,
                             int64_t until)
{
    const struct journal_log *log = &thread->logs[track];
    while (log->passed + log->entries.count > 0 && store_next(store, thread, track, until))
        continue;
}

static void store_filtered(struct journal_store *store, int64_t horizon, bool everything)
{
    struct time_range time = {store->filtered_until,
                              store->filter->until < horizon ? store->filter->until : horizon};
    if (!everything && time.to - time.from < FILTER_INTERVAL)
        return;
    journal_filter(store->journal, store->filter, time,
                   (struct journal_sink){.store = store_for_filter, .context = store});
    store->filtered_until = time.to;
}

static void store_thread(struct journal_store *store, struct journal_thread *thread,
                         int64_t horizon, bool everything)
{
    struct journal *journal = store->journal;
    bool filter = store->filter && thread != &journal->kernel_thread;
    /* A filter lags as long, and does not repeat its ranges. */
    bool may_be_claimed = !everything && !thread->identity.number && !filter;
    if (may_be_claimed && thread->added_at > horizon - JOURNAL_PATIENCE)
        return;
    for (enum journal_track track = 0; track < TRACK_COUNT; track++) {
        const struct journal_log *log = &thread->logs[track];
        if (!journal_wants(journal, thread, track) || log->passed + log->entries.count == 0)
            continue;
        /* When it gets a ring, its switches of the second before are the user's too. */
        bool lags = may_be_claimed && track == TRACK_SWITCHES && journal->settings->sched;
        if (!filter || track == TRACK_EXTENSION)
            store_until(store, thread, track, lags ? horizon - JOURNAL_PATIENCE : horizon);
    }
}

static void store_losses(struct journal_store *store, enum journal_track track)
{
    struct journal *journal = store->journal;
    struct journal_losses *losses = &journal->losses[track];
    bool is_evidence = track == TRACK_SWITCHES && journal->switch_losses_are_evidence;
    while (losses->stored < losses->added) {
        if (losses->added - losses->stored > JOURNAL_LOSSES_KEPT)
            losses->stored = losses->added - JOURNAL_LOSSES_KEPT;
        const struct journal_loss *loss = &losses->latest[losses->stored++ % JOURNAL_LOSSES_KEPT];
        struct batch batch = {.stream = FIRST_LOSS_STREAM + track,
                              .flags = BATCH_MONOTONIC | (is_evidence ? BATCH_EVIDENCE : 0),
                              .from.dropped = loss->total - loss->count,
                              .to.dropped = loss->total,
                              .loss = track == TRACK_EXTENSION ? TBUS_LOSS_FULL : TBUS_LOSS_KERNEL,
                              .first_ticks = (uint64_t)loss->since,
                              .last_ticks = (uint64_t)loss->until};
        write_batch(store, &journal->kernel_process, &batch, 0);
    }
}

int64_t journal_store(struct journal_store *store, struct segment_writer *output,
                      const struct time_filter *filter, bool everything)
{
    struct journal *journal = store->journal;
    store->output = output;
    store->filter = filter;
    pthread_mutex_lock(&journal->storing);
    pthread_mutex_lock(&journal->lock);
    int64_t horizon = journal->horizon;
    for (size_t i = 0, count = journal->threads.count; i < count; i++)
        store_thread(store, journal->threads.items[i], horizon, everything);
    if (filter)
        store_filtered(store, horizon, everything);
    for (enum journal_track track = 0; track < TRACK_COUNT; track++)
        store_losses(store, track);
    pthread_mutex_unlock(&journal->lock);
    pthread_mutex_unlock(&journal->storing);
    return filter ? store->filtered_until : horizon;
}

void journal_rewind(struct journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    for (int track = 0; track < TRACK_COUNT; track++) {
        for (size_t i = 0; i < journal->threads.count; i++) {
            journal->threads.items[i]->logs[track].stored = 0;
            journal->threads.items[i]->logs[track].end_stored = false;
        }
        journal->losses[track].stored = 0;
    }
    pthread_mutex_unlock(&journal->lock);
}

void journal_store_free(struct journal_store *store)
{
    ZSTD_freeCCtx(store->zstd);
    buffer_free(&store->block);
}
