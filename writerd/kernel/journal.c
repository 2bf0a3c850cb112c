#include "writerd/kernel/journal.h"

#include "common/code.h"
#include "shm/shm.h"

/* In events of one log. */
enum {
    ALWAYS_HELD = 256,
    MOST_IN_HISTORY = 32 << 10,
    MOST_WAITING = 256 << 10,
};

enum {
    MOST_BYTES = 48 << 20
};

static void add_site(struct journal *journal, struct site_definition site)
{
    site.id = TBUS_FIRST_SITE + (uint32_t)journal->sites.count;
    *array_push(&journal->sites) = site;
}

void journal_start(struct journal *journal, const struct settings *settings, bool keeps_history)
{
    journal->settings = settings;
    journal->keeps_history = keeps_history;
    journal->run = tbus_random_id();
    pthread_mutex_init(&journal->lock, NULL);
    pthread_mutex_init(&journal->storing, NULL);
    for (int i = 0; i < EVIDENCE_SITE_COUNT; i++) {
        const struct evidence_definition *known = &evidence_sites[i];
        struct site_definition site = {.kind = known->kind, .name = known->name, .file = ""};
        for (; known->fields[site.field_count].name; site.field_count++)
            site.fields[site.field_count] = known->fields[site.field_count];
        add_site(journal, site);
    }
    journal->switch_losses_are_evidence = !settings->sched;
    journal->kernel_process.identity =
        (struct process_identity){.id = journal->run, .name = "(kernel)", .watched = true};
    journal_add_thread(journal, &journal->kernel_thread, &journal->kernel_process,
                       &(struct thread_identity){0});
    journal->kernel_thread.added_at = 0; /* no ring will claim it */
}

void journal_add_thread(struct journal *journal, struct journal_thread *thread,
                        struct journal_process *process, const struct thread_identity *identity)
{
    pthread_mutex_lock(&journal->lock);
    *thread = (struct journal_thread){.process = process,
                                      .identity = *identity,
                                      .added_at = tbus_monotonic_ns(),
                                      .index = journal->threads.count};
    *array_push(&journal->threads) = thread;
    pthread_mutex_unlock(&journal->lock);
}

void journal_describe_thread(struct journal *journal, struct journal_thread *thread,
                             const struct thread_identity *identity)
{
    pthread_mutex_lock(&journal->lock);
    thread->identity = *identity;
    pthread_mutex_unlock(&journal->lock);
}

void journal_describe_process(struct journal *journal, struct journal_process *process,
                              const struct process_identity *identity)
{
    pthread_mutex_lock(&journal->lock);
    if (process->streams > 0 && !process->former && identity->id != process->identity.id)
        process->former = process->identity.id;
    process->identity = *identity;
    pthread_mutex_unlock(&journal->lock);
}

void journal_add_module(struct journal *journal, struct journal_process *process,
                        const struct buffer *annotation)
{
    for (size_t i = 0; i < process->modules.count; i++) {
        const struct annotation *known = &process->modules.items[i];
        if (known->size == annotation->size && !memcmp(known->data, annotation->data, known->size))
            return;
    }
    pthread_mutex_lock(&journal->lock);
    *array_push(&process->modules) =
        (struct annotation){.type = TBUS_ANNOTATION_MODULE,
                            .size = (uint32_t)annotation->size,
                            .data = xmemdup(annotation->data, annotation->size)};
    pthread_mutex_unlock(&journal->lock);
}

static size_t bytes_of(const struct journal_entry *entry)
{
    return sizeof *entry + (entry->size > sizeof entry->word ? entry->size : 0);
}

void journal_pass(struct journal *journal, struct journal_log *log, size_t count)
{
    if (count == 0)
        return;
    struct journal_entry *entries = log->entries.items;
    if (log->passed == 0)
        log->first_time = entries[0].time;
    if (log->stored - log->passed < count)
        log->first_unstored_time = entries[log->stored - log->passed].time;
    log->last_passed_time = entries[count - 1].time;
    for (size_t i = 0; i < count; i++) {
        journal->bytes -= bytes_of(&entries[i]);
        if (entries[i].size > sizeof entries[i].word)
            free(entries[i].words);
    }
    log->passed += count;
    log->entries.count -= count;
    memmove(entries, entries + count, log->entries.count * sizeof *entries);
    if (log->entries.count > 0)
        return;
    free(entries);
    log->entries.items = NULL;
    log->entries.capacity = 0;
}

static void make_room(struct journal *journal, struct journal_thread *thread,
                      struct journal_log *log)
{
    size_t count = log->entries.count;
    /* Any process may turn out to be traced, but those that are watched come first. */
    size_t most_bytes = thread->process->identity.watched ? MOST_BYTES : MOST_BYTES / 4;
    size_t most = journal->keeps_history ? MOST_IN_HISTORY : MOST_WAITING;
    if (count >= most || (count >= ALWAYS_HELD && journal->bytes > most_bytes))
        journal_pass(journal, log, count / 4);
}

static void insert(struct journal *journal, struct journal_thread *thread, enum journal_track track,
                   struct journal_entry entry)
{
    struct journal_log *log = &thread->logs[track];
    pthread_mutex_lock(&journal->lock);
    make_room(journal, thread, log);
    (void)array_push(&log->entries);
    struct journal_entry *entries = log->entries.items;
    size_t at = log->entries.count - 1;
    for (; at > 0 && log->passed + at > log->most_stored && entries[at - 1].time > entry.time; at--)
        entries[at] = entries[at - 1];
    int64_t earliest = at > 0 ? entries[at - 1].time : log->last_passed_time;
    entry.time = entry.time > earliest ? entry.time : earliest;
    entries[at] = entry;
    journal->bytes += bytes_of(&entry);
    journal->watched_events +=
        thread != &journal->kernel_thread && journal_wants(journal, thread, track);
    pthread_mutex_unlock(&journal->lock);
}

/* Returns where its words and its blob go. */
static uint64_t *allocate(struct journal_entry *entry, size_t size)
{
    entry->size = (uint32_t)size;
    if (size <= sizeof entry->word)
        return &entry->word;
    return entry->words = xrealloc(NULL, size, 1);
}

void journal_add(struct journal *journal, struct journal_thread *thread, enum evidence_site site,
                 int64_t time, uint32_t cpu, const struct journal_value *values)
{
    uint32_t count = journal->sites.items[site].field_count;
    size_t size = count * sizeof(uint64_t);
    for (uint32_t i = 0; i < count; i++)
        size += values[i].size;
    struct journal_entry entry = {.time = time, .site = site & INT16_MAX, .cpu = (uint16_t)cpu};
    uint64_t *words = allocate(&entry, size);
    void *blob = words + count;
    for (uint32_t i = 0; i < count; i++) {
        words[i] = values[i].number | values[i].size << TBUS_TEXT_SIZE_SHIFT;
        if (values[i].size > 0)
            blob = mempcpy(blob, values[i].bytes, values[i].size);
    }
    bool is_switch =
        site == EVIDENCE_SWITCH_IN || site == EVIDENCE_SWITCH_OUT || site == EVIDENCE_SWITCH_OUT_BY;
    insert(journal, thread, is_switch ? TRACK_SWITCHES : TRACK_EVIDENCE, entry);
}

void journal_add_extension(struct journal *journal, struct journal_thread *thread,
                           const struct kernel_extension *extension,
                           const struct extension_event *event)
{
    pthread_mutex_lock(&journal->lock);
    while (journal->sites.count < EVIDENCE_SITE_COUNT + extension->site_count)
        add_site(journal, extension->sites[journal->sites.count - EVIDENCE_SITE_COUNT]);
    pthread_mutex_unlock(&journal->lock);
    struct journal_entry entry = {.time = event->time,
                                  .site = (EVIDENCE_SITE_COUNT + event->site) & INT16_MAX,
                                  .names_begin = event->names_begin,
                                  .cpu = (uint16_t)event->cpu};
    uint32_t count = event->names_begin ? 1 : extension->sites[event->site].field_count;
    uint64_t *words = allocate(&entry, count * sizeof *words + event->blob_size);
    for (uint32_t i = 0; i < count; i++)
        words[i] = event->words[i];
    if (event->blob_size > 0)
        memcpy(words + count, event->blob, event->blob_size);
    insert(journal, thread, TRACK_EXTENSION, entry);
}

void journal_add_loss(struct journal *journal, enum journal_track track, uint64_t count,
                      int64_t since, int64_t until)
{
    struct journal_losses *losses = &journal->losses[track];
    pthread_mutex_lock(&journal->lock);
    struct journal_loss last = losses->latest[(losses->added - 1) % JOURNAL_LOSSES_KEPT];
    until = until > last.until ? until : last.until;
    losses->latest[losses->added++ % JOURNAL_LOSSES_KEPT] =
        (struct journal_loss){.since = since < until ? since : until - 1,
                              .until = until,
                              .count = count,
                              .total = last.total + count};
    pthread_mutex_unlock(&journal->lock);
}

void journal_publish(struct journal *journal, int64_t horizon)
{
    pthread_mutex_lock(&journal->lock);
    journal->horizon = horizon;
    pthread_mutex_unlock(&journal->lock);
}

bool journal_wants(const struct journal *journal, const struct journal_thread *thread,
                   enum journal_track track)
{
    return thread->process->identity.watched &&
           (thread->identity.number || journal->settings->causes || track == TRACK_EXTENSION ||
            thread == &journal->kernel_thread);
}

bool journal_trim(struct journal *journal, struct journal_thread *thread, int64_t now)
{
    bool has_something = false;
    pthread_mutex_lock(&journal->lock);
    /* A flight recorder reads its rings only for a snapshot, so any thread may yet be claimed. */
    bool is_history = journal->keeps_history && thread->process->identity.watched;
    for (enum journal_track track = 0; track < TRACK_COUNT; track++) {
        struct journal_log *log = &thread->logs[track];
        if (!is_history && !journal_wants(journal, thread, track)) {
            size_t old = 0;
            while (old < log->entries.count &&
                   log->entries.items[old].time < now - JOURNAL_PATIENCE)
                old++;
            journal_pass(journal, log, old);
            log->passed = 0; /* it was not traced then, so nothing is lost */
        }
        has_something |= log->entries.count > 0 || (log->passed > 0 && !log->end_stored);
    }
    pthread_mutex_unlock(&journal->lock);
    return has_something;
}

bool journal_is_crowded(struct journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    bool is_crowded = journal->bytes > MOST_BYTES / 2;
    pthread_mutex_unlock(&journal->lock);
    return is_crowded;
}

void journal_remove_thread(struct journal *journal, struct journal_thread *thread)
{
    pthread_mutex_lock(&journal->lock);
    for (int track = 0; track < TRACK_COUNT; track++)
        journal_pass(journal, &thread->logs[track], thread->logs[track].entries.count);
    struct journal_thread *last = journal->threads.items[--journal->threads.count];
    journal->threads.items[thread->index] = last;
    last->index = thread->index;
    pthread_mutex_unlock(&journal->lock);
}

void journal_free_process(struct journal_process *process)
{
    for (size_t i = 0; i < process->modules.count; i++)
        free((void *)process->modules.items[i].data);
    free(process->modules.items);
}

void journal_free(struct journal *journal)
{
    journal_remove_thread(journal, &journal->kernel_thread);
    free(journal->threads.items);
    free(journal->sites.items);
}
