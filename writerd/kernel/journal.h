/*
 * The events that wait between the observer, which adds them, and the main thread, which stores
 * them. A flight recorder keeps them here until a snapshot.
 *
 * Each thread has a log for each track, in order of time, and each log becomes one stream. A log
 * counts the events that it has let go, so one that had to drop some stores a loss in their place.
 * `lock` guards all of it, and is never held across I/O, so neither side can stall the other.
 */
#ifndef WRITERD_KERNEL_JOURNAL_H
#define WRITERD_KERNEL_JOURNAL_H

#include <pthread.h>

#include "common/buffer.h"
#include "common/evidence.h"
#include "libsegment/pack.h"
#include "writerd/kernel/extension.h"
#include "writerd/settings.h"

/* How long events wait for a ring to show whose they are. */
#define JOURNAL_PATIENCE SECOND

enum journal_track {
    TRACK_SWITCHES,
    TRACK_EVIDENCE,
    TRACK_EXTENSION,
    TRACK_COUNT
};

struct journal_entry {
    int64_t time;
    uint16_t site : 15;
    uint16_t names_begin : 1;
    uint16_t cpu;
    uint32_t size; /* of its words and then its blob */
    union {
        uint64_t word; /* if they fit */
        uint64_t *words;
    };
};

struct journal_log {
    ARRAY(struct journal_entry) entries;
    uint64_t passed;      /* events before the first that is held */
    uint64_t stored;      /* events that have been stored or reported lost, since the last rewind */
    uint64_t most_stored; /* ever */
    int64_t first_time, last_passed_time;
    int64_t first_unstored_time; /* of those that were passed */
    bool end_stored;
    uint64_t omitted; /* of the unreported ones that were passed, those that a filter left out */

    /* What its stream was begun with. If these change, a new stream begins. */
    uint64_t source;
    uint32_t stream, thread_number;
};

/* What the segments say of a process. Change it with journal_describe_process(). */
struct process_identity {
    uint64_t id;
    uint32_t pid; /* its own */
    char name[64];
    bool watched; /* or nothing of it is stored */
};

struct journal_process {
    struct process_identity identity;
    uint64_t former; /* the id that it was first stored under */
    uint32_t streams;
    ARRAY(struct annotation) modules;
};

/* Likewise of a thread. */
struct thread_identity {
    uint32_t tid;    /* its own */
    uint32_t number; /* 0 until a ring has claimed it */
    char name[TASK_NAME_SIZE];
    char ring_name[TBUS_THREAD_NAME_SIZE];
    int64_t ended_at; /* or 0 */
};

struct journal_thread {
    struct journal_process *process;
    struct thread_identity identity;
    int64_t added_at;
    size_t index;
    struct journal_log logs[TRACK_COUNT];
};

enum {
    JOURNAL_LOSSES_KEPT = 1024
};

/* `total` counts this loss and all before it. */
struct journal_loss {
    int64_t since, until;
    uint64_t count, total;
};

struct journal_losses {
    uint64_t added, stored;
    struct journal_loss latest[JOURNAL_LOSSES_KEPT];
};

struct journal {
    const struct settings *settings;
    bool keeps_history; /* events stay after they are stored, for the next snapshot */
    uint64_t run;       /* tells this writerd's streams from those of any other */
    ARRAY(struct site_definition) sites;
    pthread_mutex_t lock;
    pthread_mutex_t storing; /* threads and processes are removed only under this */
    ARRAY(struct journal_thread *) threads;
    size_t bytes;
    uint64_t watched_events; /* how many have been added for watched processes */
    int64_t horizon;         /* all events until then are here */

    /* The process "(kernel)", for what belongs to no other. */
    struct journal_process kernel_process;
    struct journal_thread kernel_thread;
    struct journal_losses losses[TRACK_COUNT];
    bool switch_losses_are_evidence;
};

void journal_start(struct journal *journal, const struct settings *settings, bool keeps_history);

void journal_add_thread(struct journal *journal, struct journal_thread *thread,
                        struct journal_process *process, const struct thread_identity *identity);
void journal_describe_thread(struct journal *journal, struct journal_thread *thread,
                             const struct thread_identity *identity);
void journal_describe_process(struct journal *journal, struct journal_process *process,
                              const struct process_identity *identity);

/* Takes a copy, unless the process has it already. */
void journal_add_module(struct journal *journal, struct journal_process *process,
                        const struct buffer *annotation);

/* One for each field of a site, operand first: a number, or else `size` bytes. */
struct journal_value {
    uint64_t number;
    const void *bytes;
    size_t size;
};

static inline struct journal_value value_number(uint64_t number)
{
    return (struct journal_value){.number = number};
}

static inline struct journal_value value_time(int64_t nanoseconds)
{
    return value_number((uint64_t)nanoseconds);
}

static inline struct journal_value value_text(const char *text)
{
    return (struct journal_value){.bytes = text, .size = strlen(text)};
}

/* An event may be older than others of its thread, but is not put before one that is stored. */
void journal_add(struct journal *journal, struct journal_thread *thread, enum evidence_site site,
                 int64_t time, uint32_t cpu, const struct journal_value *values);
void journal_add_extension(struct journal *journal, struct journal_thread *thread,
                           const struct kernel_extension *extension,
                           const struct extension_event *event);

/* The kernel does not say whose records it dropped, so the loss belongs to no process. */
void journal_add_loss(struct journal *journal, enum journal_track track, uint64_t count,
                      int64_t since, int64_t until);

/* Lets the events up to this time be stored. */
void journal_publish(struct journal *journal, int64_t horizon);

/* Drops what will never be stored. Returns whether the thread still has something that may be. */
bool journal_trim(struct journal *journal, struct journal_thread *thread, int64_t now);

/* Whether a flight recorder should forget some threads. */
bool journal_is_crowded(struct journal *journal);

/* The caller holds `storing`. */
void journal_remove_thread(struct journal *journal, struct journal_thread *thread);
void journal_free_process(struct journal_process *process);

void journal_free(struct journal *journal);

/* The rest is for journal_store.c, under `lock`. */

/* Lets the oldest events go. Those that were not stored will be reported lost. */
void journal_pass(struct journal *journal, struct journal_log *log, size_t count);

bool journal_wants(const struct journal *journal, const struct journal_thread *thread,
                   enum journal_track track);

static inline const uint64_t *journal_words(const struct journal_entry *entry)
{
    return entry->size > sizeof entry->word ? entry->words : &entry->word;
}

#endif
