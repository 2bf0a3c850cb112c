#include "writerd/kernel/source.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/message.h"
#include "libcontrol/notes.h"
#include "writerd/kernel/journal_store.h"
#include "writerd/kernel/observer.h"
#include "writerd/producer_set.h"

enum {
    NOT_FOUND = -1
};

struct kernel_source {
    struct event_source source;
    const struct settings *settings;
    struct producer_set *producers;
    uint64_t pid_namespace;
    struct kernel_extension *extension;
    bool owns_bus, observes, has_polled;
    int64_t stored_until;
    struct journal journal;
    struct journal_store store;
    struct observer observer;
};

static bool is_nested(const struct kernel_source *kernel, const struct producer *producer)
{
    uint64_t its = producer->view.header.pid_namespace;
    return its && kernel->pid_namespace && its != kernel->pid_namespace;
}

static uid_t owner_of(const struct producer *producer)
{
    struct stat file;
    return fstat(producer->view.fd, &file) == 0 ? file.st_uid : (uid_t)-1;
}

/* When the producer's clock showed these ticks, on ours. */
static int64_t time_of(const struct kernel_source *kernel, const struct producer *producer,
                       uint64_t ticks)
{
    const struct clocks *clocks = kernel->producers->clocks;
    struct batch moment = {.first_ticks = ticks, .last_ticks = ticks};
    moment.flags = producer->view.header.flags & TBUS_REGION_MONOTONIC ? BATCH_MONOTONIC : 0;
    clocks_place(clocks, &moment, producer->view.header.time_offset);
    return clockmap_convert(&clocks->history, batch_column(&moment), COLUMN_MONOTONIC,
                            (int64_t)moment.first_ticks);
}

static struct ring_claim claim_of(const struct kernel_source *kernel,
                                  const struct producer *producer)
{
    const struct tbus_region *header = &producer->view.header;
    bool monotonic = header->flags & TBUS_REGION_MONOTONIC;
    int64_t opened = header->opened.at[monotonic ? COLUMN_MONOTONIC : COLUMN_TICKS];
    struct ring_claim claim = {.process = producer->source.process,
                               .own_pid = (pid_t)producer->source.pid,
                               .pid = producer->local_pid,
                               .is_nested = is_nested(kernel, producer),
                               .opened_at = time_of(kernel, producer, (uint64_t)opened)};
    claim.owner = claim.is_nested ? owner_of(producer) : (uid_t)-1;
    memcpy(claim.process_name, header->name, sizeof claim.process_name);
    return claim;
}

static pid_t locate(const struct kernel_source *kernel, const struct producer *producer)
{
    const struct tbus_region *header = &producer->view.header;
    /* By now its pid may be anyone's. */
    bool left_over = producer->dead && header->opened.at[COLUMN_REAL] <
                                           kernel->producers->clocks->started.at[COLUMN_REAL];
    if (producer->control || producer->wrecked || left_over)
        return NOT_FOUND;
    pid_t pid = (pid_t)header->pid;
    uid_t owner = owner_of(producer);
    if (is_nested(kernel, producer))
        pid = procfs_find(header->pid_namespace, pid, owner);
    return pid > 0 && pid != getpid() && claim_is_allowed(owner, pid) ? pid : NOT_FOUND;
}

static void claim_new_processes(struct event_source *source)
{
    struct kernel_source *kernel = (struct kernel_source *)source;
    bool has_claimed = false;
    for (size_t i = 0; kernel->observes && i < kernel->producers->all.count; i++) {
        struct producer *producer = kernel->producers->all.items[i];
        if (producer->local_pid)
            continue;
        producer->local_pid = locate(kernel, producer);
        if (producer->local_pid == NOT_FOUND)
            continue;
        const struct ring_claim claim = claim_of(kernel, producer);
        observer_claim(&kernel->observer, &claim);
        has_claimed = true;
    }
    /* Those that were there before us are watched by the time that we say that we are ready. */
    if (has_claimed && !kernel->has_polled)
        observer_catch_up(&kernel->observer);
    kernel->has_polled = true;
}

static void claim_thread(struct event_source *source, const struct producer_stream *stream,
                         uint32_t cpu)
{
    struct kernel_source *kernel = (struct kernel_source *)source;
    const struct producer *producer = stream->producer;
    const struct tbus_sync *sync = &stream->cursor.sync;
    if (!kernel->observes || sync->thread == 0)
        return;
    struct ring_claim claim = claim_of(kernel, producer);
    claim.number = sync->thread;
    claim.own_tid = sync->tid;
    memcpy(claim.name, sync->name, sizeof claim.name);
    claim.synced_at = time_of(kernel, producer, sync->ticks);
    claim.event_at = claim.is_nested ? time_of(kernel, producer, stream->cursor.at.ticks) : 0;
    claim.cpu = cpu;
    observer_claim(&kernel->observer, &claim);
}

static struct kernel_note *note_of(const struct producer_set *producers)
{
    return &notes_of(producers->bus->control)->kernel;
}

/* This may be the last store, so what the observer has not read counts as lost. */
static void mark_stuck(struct kernel_source *kernel)
{
    static int64_t last_said;
    int64_t now = tbus_monotonic_ns();
    say_rarely(&last_said, "reading a watched process has hung, so the latest evidence and probes "
                           "are missing, and marked as a loss; check for a hung file system");
    journal_add_loss(&kernel->journal, TRACK_SWITCHES, 1, kernel->stored_until, now);
    if (kernel->extension)
        journal_add_loss(&kernel->journal, TRACK_EXTENSION, 1, kernel->stored_until, now);
}

static void store(struct event_source *source, struct segment_writer *output, bool everything)
{
    struct kernel_source *kernel = (struct kernel_source *)source;
    const struct settings *settings = kernel->settings;
    if (kernel->observes && everything && !observer_catch_up(&kernel->observer))
        mark_stuck(kernel);
    /* Only now has the last call's data had the time to reach the file. */
    int64_t written = kernel->stored_until;
    kernel->stored_until = journal_store(&kernel->store, output, source->filter, everything);
    if (!kernel->owns_bus || kernel->journal.keeps_history || output->error)
        return;
    bool has_switches = kernel->observes && (settings->sched || settings->causes);
    atomic_store(&note_of(kernel->producers)->stored_until, has_switches ? written : 0);
    atomic_store(&note_of(kernel->producers)->is_evidence, !settings->sched);
}

static void rewind_journal(struct event_source *source)
{
    journal_rewind(&((struct kernel_source *)source)->journal);
}

static void stop(struct event_source *source)
{
    struct kernel_source *kernel = (struct kernel_source *)source;
    if (kernel->observes && !observer_stop(&kernel->observer))
        return;
    if (kernel->extension)
        kernel->extension->stop(kernel->extension);
    journal_store_free(&kernel->store);
    journal_free(&kernel->journal);
    free(kernel);
}

struct event_source *kernel_source_start(const struct settings *settings,
                                         struct producer_set *producers)
{
    struct kernel_note *note = note_of(producers);
    bool owns_bus = !settings->collect, keeps_history = settings->flight;
    int64_t gap_since = owns_bus ? atomic_load(&note->stored_until) : 0;
    struct kernel_extension *extension = settings->probes;
    bool observes = !settings->once && (settings->sched || settings->causes || extension);
    if (!observes && !gap_since)
        return NULL;
    struct kernel_source *kernel = xcalloc(1, sizeof *kernel);
    kernel->source = (struct event_source){.poll = claim_new_processes,
                                           .note_thread = claim_thread,
                                           .store = store,
                                           .rewind = rewind_journal,
                                           .stop = stop};
    kernel->settings = settings;
    kernel->owns_bus = owns_bus;
    kernel->producers = producers;
    kernel->pid_namespace = procfs_pid_namespace(getpid());
    kernel->extension = extension;
    journal_start(&kernel->journal, settings, keeps_history);
    journal_store_start(&kernel->store, &kernel->journal);
    kernel->observes = observes && observer_start(&kernel->observer, &kernel->journal, extension,
                                                  producers->most / 2);
    if (kernel->observes)
        producers->most -= producers->most / 2;
    kernel->stored_until = tbus_monotonic_ns();
    if (gap_since) {
        /*
         * Nobody can count what an earlier writerd held when it died, or what has happened since.
         */
        kernel->journal.switch_losses_are_evidence &= atomic_load(&note->is_evidence) != 0;
        journal_add_loss(&kernel->journal, TRACK_SWITCHES, 1, gap_since, kernel->stored_until);
    }
    return &kernel->source;
}
