/* The one object for each site, process and live thread, whichever segments mention it. */
#ifndef LIBSEGMENT_READER_NAMES_H
#define LIBSEGMENT_READER_NAMES_H

#include "common/buffer.h"
#include "common/map.h"
#include "libsegment/reader/timeline.h"

struct known_site {
    struct timeline_site site;
    bool plain; /* it has neither operands nor text */
    uint32_t word_count;
    uint64_t text_words;        /* a bit for each word that has bytes in the blob */
    struct known_site *ends[2]; /* of the scope that it begins, by whether they are stray */
    struct tbus_field fields[]; /* operands included; the text follows */
};

struct known_process {
    struct timeline_process process;
    ARRAY(struct annotation) annotations;
};

struct known_thread {
    struct timeline_thread thread;
    char name[TBUS_THREAD_NAME_SIZE];
    uint32_t streams; /* that serve it now */
    bool seen;        /* the caller has had an event of it */
    bool outlives_window;
};

/* Empty when zeroed. */
struct names {
    struct map sites, site_names, processes, annotations, threads;
    ARRAY(uint32_t) free_slots;
    struct buffer scratch;
    void (*thread_ended)(void *context, const struct timeline_thread *thread);
    void *context;
};

struct known_site *names_site(struct names *names, const struct site_definition *definition);

/* The end of the scope that `begin` begins. */
struct known_site *names_scope_end(struct names *names, struct known_site *begin, bool stray);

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
void names_annotate(struct names *names, struct known_process *process,
                    const struct annotation *annotation);

/* A thread ends when the last stream that holds it lets go. */
struct known_thread *names_hold_thread(struct names *names, const struct known_process *process,
                                       uint32_t number);
void names_release_thread(struct names *names, struct known_thread *thread, bool exited);

/* Every thread must have been released. */
void names_free(struct names *names);

#endif
