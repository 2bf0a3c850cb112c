/* What the commands see of the reader beyond <tracebus/reader.h>. It is the same iterator. */
#ifndef LIBSEGMENT_READER_TIMELINE_H
#define LIBSEGMENT_READER_TIMELINE_H

#include <tracebus/reader.h>

#include "libsegment/clockmap.h"
#include "libsegment/format.h"

enum {
    TIMELINE_MAX_DESCRIPTORS = 16 /* that one reader keeps open */
};

/* Each of these starts with its public part, so a public pointer converts to it. */

struct timeline_site {
    struct tbus_site_info info;
    uint32_t index;      /* dense from 0, for tables by site */
    uint32_t name_index; /* dense from 0 and equal for equal names, for tables by name */
    enum tbus_kind kind;
    bool counted;  /* a program emits it: it is no notice, switch, evidence or loss */
    bool trigger;  /* a mark made by TBUS_TRIGGER */
    bool scoped;   /* the end of a TBUS_SCOPE, which no filter change can part from its begin */
    bool stray;    /* the end of a scope that is not the innermost one of this thread */
    bool named;    /* a stray end whose `as.id` is the low TBUS_STAMP_BITS of its begin's ticks */
    bool function; /* the first field after the operands is the address that names the event */
    bool names_function; /* timeline_name_function() made it */
};

struct timeline_process {
    struct tbus_process info;
    uint32_t index; /* dense from 0 */
    const struct origin *origin;
    uint64_t former; /* see struct source */
    /* Its modules, code names and embedded symbols, as far as read, without duplicates. */
    const struct annotation *annotations;
    size_t annotation_count;
};

/* One for each kernel thread, however many streams carry its tid. */
struct timeline_thread {
    struct tbus_thread info;
    uint32_t slot;        /* dense from 0, for tables by thread; reused once the thread has ended */
    uint64_t name_serial; /* changes with the name, so that callers need not compare that */
    bool exited;     /* once it has ended: it did so itself, and not with the input or the window */
    int64_t gone_at; /* then: the time of the batch that showed it, or INT64_MAX */
};

/* Some spans, one after the other, without those inside them. */
struct timeline_left_out {
    int64_t duration; /* of them all */
    int64_t end;      /* of the last */
};

struct timeline_event {
    struct tbus_event info;
    int64_t steady; /* nanoseconds on a clock that never steps: take durations from this */
    uint64_t ticks; /* as stored; annotations are dated in the same ticks */
    /* Spans that a TBUS_LOSS_FULL just before this event closed, and then left open. */
    uint32_t lost_ends;
    uint32_t lost_begins;
    int64_t stalled; /* nanoseconds just before this event in which its thread waited for writerd */
    const uint64_t *words; /* one for each field, operands included */
    const uint8_t *blob;   /* the text and bytes of all fields, in order */
    uint32_t blob_size;
    bool follows_left_out; /* spans that a filter which `accounts` has left out: */
    struct timeline_left_out left_out;
};

static inline const struct timeline_event *timeline_event(const struct tbus_event *event)
{
    return (const struct timeline_event *)event;
}

static inline const struct timeline_site *timeline_site(const struct tbus_event *event)
{
    return (const struct timeline_site *)event->site;
}

static inline const struct timeline_thread *timeline_thread(const struct tbus_event *event)
{
    return (const struct timeline_thread *)event->thread;
}

static inline const struct timeline_process *timeline_process(const struct tbus_event *event)
{
    return (const struct timeline_process *)event->thread->process;
}

/* How many `words` it has. */
uint32_t timeline_word_count(const struct tbus_event *event);

/* Whether a loss is one of context switches or other evidence, and not of a program's events. */
static inline bool timeline_loses_evidence(const struct tbus_event *loss)
{
    return loss->site->evidence || loss->as.lost.reason == TBUS_LOSS_KERNEL ||
           loss->as.lost.reason == TBUS_LOSS_UNKEPT;
}

/* Adds an event to `events`, `lost`, `omitted` or `unknown_losses`, if it counts as any. */
static inline void timeline_count(struct tbus_reader_totals *totals, const struct tbus_event *event)
{
    totals->events += timeline_site(event)->counted;
    if (__builtin_expect(event->kind != TBUS_KIND_LOST, 1) || timeline_loses_evidence(event))
        return;
    uint64_t *sum = event->as.lost.reason == TBUS_LOSS_OMITTED ? &totals->omitted : &totals->lost;
    if (event->as.lost.count == TBUS_COUNT_UNKNOWN)
        totals->unknown_losses++;
    else if (__builtin_add_overflow(*sum, event->as.lost.count, sum))
        *sum = UINT64_MAX;
}

/* What a caller has a use for. Each function may be NULL, for everything. */
struct timeline_selection {
    /*
     * The reader may leave out the events of a site that this refuses, and still counts them in its
     * totals. Some come all the same, among them each that follows a loss or is its thread's last.
     * It is asked about every site of every batch that is read, also outside the window.
     */
    bool (*site)(void *context, const struct timeline_site *site);
    /* The events and losses of a thread that this refuses are left out, and not counted. */
    bool (*thread)(void *context, const struct timeline_process *process, uint32_t tid);
    void *context;
    bool only_evidence; /* all other batches are passed over, and not counted */
    bool checks_all;    /* decode the refused sites' events too, to see that they are sound */
    /*
     * If `shares` is not 0, the reader takes only one in that many parts of each file, for a caller
     * that counts a whole input with several readers. A `share` of `shares` or more takes none.
     * Every share yields all the losses. See timeline_share_counts().
     */
    uint32_t share, shares;
};

/* Call it before the first event. */
void timeline_select(struct tbus_reader *reader, const struct timeline_selection *selection);

/*
 * Refuses, beside the selection, the counters and marks of programs, except for marks that have
 * the name of a span, and so may add fields to it.
 */
void timeline_select_spans(struct tbus_reader *reader);

/* The time between two moments, without them. */
struct timeline_gap {
    int64_t after, before;
};

/* Any function may be NULL. */
struct timeline_span_filter {
    /* The thread's first gap that ends after `ts`. */
    struct timeline_gap (*gap)(void *context, const struct tbus_thread *thread, int64_t ts);
    /* Whether the events of this mark, counter or stack are wanted even in a gap. */
    bool (*keeps)(void *context, const struct timeline_site *site);
    /* Whether the spans of this begin are wanted outside the gaps. Without this, all are. */
    bool (*needs)(void *context, const struct timeline_site *begin);
    void *context;
    bool drops_instants; /* marks, counters and stacks in a gap may go even outside any span */
    bool accounts;       /* for what it leaves out, in `left_out` and timeline_last_left_out() */
    bool ignores_self;   /* so the account needs no `duration` */
};

/*
 * Lets the reader leave out nested spans that lie in a gap or are not needed, with the marks,
 * counters and stacks in them, and still count those events. The other spans pair as they would
 * have, but their depths and self times may change. Call it before the first event.
 */
void timeline_filter_spans(struct tbus_reader *reader, const struct timeline_span_filter *filter);

/*
 * The time of a thread's last event before the reader's latest, if that may have been left out.
 * Otherwise it is INT64_MIN.
 */
int64_t timeline_last_left_out(const struct tbus_reader *reader,
                               const struct timeline_thread *thread);

/*
 * Events of any sort. The shares have met each event once if their `decoded` add up to `listed`.
 * They may not if files overlap or are damaged.
 */
struct timeline_share_counts {
    uint64_t listed;  /* in the whole input */
    uint64_t decoded; /* by this reader */
};

struct timeline_share_counts timeline_share_counts(const struct tbus_reader *reader);

/* What the segments' trailers tell. Set the first three; `extent` may be NULL. */
struct timeline_survey {
    void (*site)(void *context, const struct timeline_site *site); /* of each segment */
    /* For each indexed run of blocks, with the time of its last event. */
    void (*extent)(void *context, int64_t end, uint64_t bytes);
    void *context;
    bool has_named_ends;
    uint64_t events, busiest; /* in all streams, and in the one that has most */
    bool has_split_threads;   /* a thread's spans may be in several streams */
};

/* The reader is then good only for closing. */
void timeline_survey(struct tbus_reader *reader, struct timeline_survey *survey);

/* Adds what another reader of the same files has found in the threads that it wanted. */
void timeline_add_totals(struct tbus_reader *reader, const struct tbus_reader_totals *other);

/* False if a sealed segment is of version 1, which cannot be read in shares. */
bool timeline_has_outlines(const struct tbus_reader *reader);

/*
 * Calls `ended` from within tbus_reader_next(), once for each thread that had an event: after its
 * last one and before its slot is reused, at the latest when the input ends.
 */
void timeline_on_thread_end(struct tbus_reader *reader,
                            void (*ended)(void *context, const struct timeline_thread *thread),
                            void *context);

/*
 * Also yields what pairing needs to know the spans that cover the window: begins, ends, tasks and
 * losses with ts < from, the latest switches and evidence, and back-dated spans with ts > to. Call
 * it after tbus_reader_window(). lookback.h says what each sort of span costs to find.
 */
void timeline_include_open_spans(struct tbus_reader *reader);

/* Saves the search for async spans and flows that began long before the window. */
void timeline_forgo_old_keyed_spans(struct tbus_reader *reader);

/* Decodes an eighth as much round the window, but the kernel's evidence from that time on. */
void timeline_look_back_briefly(struct tbus_reader *reader, int64_t evidence_from);

/* The site that equals `like` under another name and place, without its FUNCTION field. */
const struct timeline_site *timeline_name_function(struct tbus_reader *reader,
                                                   const struct timeline_site *like,
                                                   const char *name, const char *file,
                                                   uint32_t line);

/* Adds a copy of an annotation to those of a process, unless it has that one. */
void timeline_annotate(struct tbus_reader *reader, const struct timeline_process *process,
                       const struct annotation *annotation);

/* The latest event of tbus_reader_next() as it was stored, for copying it. */
struct timeline_stored {
    const struct timeline_event *event;
    const struct batch *batch;
    const struct clockmap *clock;
    int64_t origin_last; /* no event of its boot is later */
    int64_t monotonic;   /* its time on that clock, whichever is the reader's */
    uint64_t written;    /* the events of its stream before it */
    uint32_t shape;      /* unless it is a loss */
};

struct timeline_stored timeline_stored(const struct tbus_reader *reader);

/* The site that this event was stored under, or NULL if its definition is gone. */
const struct timeline_site *timeline_stored_site(const struct tbus_reader *reader);

/* Fills in all but the id. The text is the site's own. */
void timeline_define_site(const struct timeline_site *site, struct site_definition *definition);

/* Converts between wall-clock nanoseconds and the reader's clock, near the input's time. */
int64_t timeline_from_wall(const struct tbus_reader *reader, int64_t wall);
int64_t timeline_to_wall(const struct tbus_reader *reader, int64_t ts);

#endif
