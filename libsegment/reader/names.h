/* The one object for each site, process and live thread, whichever segments mention it. */
#ifndef LIBSEGMENT_READER_NAMES_H
#define LIBSEGMENT_READER_NAMES_H

#include "common/buffer.h"
#include "common/map.h"
#include "libsegment/reader/timeline.h"

/* How an event uses the site that it is stored under. Each use is a site of its own. */
enum site_role {
    ROLE_PLAIN,
    ROLE_SCOPE_END,
    ROLE_STRAY_END,
    ROLE_NAMED_END,
    ROLE_EVIDENCE,
    ROLE_COUNT
};

/* What sorts of events a stream or a source holds, as far as the reader must know. */
enum content {
    CONTENT_EVENTS = 1 << 0, /* any that a program emitted */
    CONTENT_NOTICES = 1 << 1,
    CONTENT_SWITCHES = 1 << 2,
    CONTENT_BACKDATED = 1 << 3,
};

struct known_site {
    struct timeline_site site;
    bool plain; /* it has neither operands nor text */
    unsigned contents;
    uint32_t word_count;
    uint64_t text_words; /* a bit for each word that has bytes in the blob */
    enum site_role role;
    struct known_site *in_role[ROLE_COUNT];
    struct tbus_field fields[]; /* operands included; the text follows */
};

/*
 * Whether its events, from before a window, tell what is open or what a thread does at its start.
 */
static inline bool site_bears_on_open_spans(const struct timeline_site *site, bool recent)
{
    const struct tbus_kind_traits *traits = tbus_kind_traits(site->kind);
    if (traits->family == TBUS_FAMILY_SWITCH || site->info.evidence)
        return recent;
    return traits->edge == TBUS_EDGE_BEGIN || traits->edge == TBUS_EDGE_END ||
           traits->family == TBUS_FAMILY_TASK || traits->family == TBUS_FAMILY_LOSS;
}

struct known_process {
    struct timeline_process process;
    ARRAY(struct annotation) annotations;
    struct known_process *joined; /* if it has turned out to be that one */
    bool in_use;                  /* it has had a thread */
};

static inline struct known_process *process_after_joins(struct known_process *process)
{
    while (process->joined)
        process = process->joined;
    return process;
}

struct known_thread {
    struct timeline_thread thread;
    char name[TBUS_THREAD_NAME_SIZE];
    uint64_t key;
    uint32_t streams; /* that serve it now */
    bool seen;        /* the caller has had an event of it */
    bool outlives_window;
    const struct batch_cursor *thinned; /* whose filter accounts for what it leaves out */
};

/* Empty when zeroed. */
struct names {
    struct map sites, site_names, processes, annotations, threads;
    struct map span_names; /* by index: the names that a begin has */
    bool has_functions;    /* which may turn out to have any name */
    ARRAY(uint32_t) free_slots;
    uint32_t numbers_made_up;
    uint64_t namings; /* for threads that were first met in evidence */
    struct buffer scratch;
    void (*thread_ended)(void *context, const struct timeline_thread *thread);
    void *context;
};

struct known_site *names_site(struct names *names, const struct site_definition *definition);

struct known_site *names_site_in_role(struct names *names, struct known_site *site,
                                      enum site_role role);

/* Stands in for a site whose definition is gone, or does not suit its events. */
struct known_site *names_unknown_site(struct names *names, uint32_t id);

struct known_site *names_loss_site(struct names *names);

/* See timeline_name_function(). */
const struct timeline_site *names_function_site(struct names *names,
                                                const struct timeline_site *like, const char *name,
                                                const char *file, uint32_t line);

/* `origin` must outlive `names`, and be the one object for that origin. */
struct known_process *names_process(struct names *names, const struct origin *origin,
                                    const struct source *source);

/* Makes one process of this one and the one with the id `former`, unless both are in use. */
void names_join_processes(struct names *names, struct known_process *process, uint64_t former);

void names_annotate(struct names *names, struct known_process *process,
                    const struct annotation *annotation);

/* Streams with one tid hold one thread, which ends when the last of them lets go. */
struct known_thread *names_hold_thread(struct names *names, struct known_process *process,
                                       uint32_t number, uint32_t tid);
/* `gone_at` is INT64_MAX if the thread did not exit. */
void names_release_thread(struct names *names, struct known_thread *thread, int64_t gone_at);

/* Every thread must have been released. */
void names_free(struct names *names);

#endif
