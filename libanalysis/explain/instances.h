/* The first pass: which instances of a name are the slowest, and which are typical. */
#ifndef LIBANALYSIS_EXPLAIN_INSTANCES_H
#define LIBANALYSIS_EXPLAIN_INSTANCES_H

#include "libanalysis/distribution.h"
#include "libanalysis/explain/contents.h"
#include "libanalysis/explain/intern.h"
#include "libanalysis/fields.h"
#include "libanalysis/shares.h"
#include "libanalysis/spans.h"

enum {
    SELECTION_MAX_POPULATIONS = 10000,
    SELECTION_MAX_RANKINGS = 32, /* populations, if each is ranked */
    SELECTION_SUGGESTIONS = 5,
    TRACE_ID_DIGITS = 32,
};

struct instance {
    struct population *population;
    uint64_t process; /* where it began */
    uint32_t thread_number, pid, tid;
    enum span_type type;
    uint64_t id;
    int64_t start, end, duration;
    int64_t reported; /* later than `end` only if it is back-dated */
};

typedef ARRAY(struct instance) instance_list;

/* The slowest of some instances. Once the pass is over they are in order, the slowest first. */
struct ranking {
    instance_list slowest;
    int64_t least; /* duration that may still win a place */
};

/* The instances that can be compared: those of one name and sort, and one value of `by`. */
struct population {
    const char *name;
    enum span_type type;           /* SPAN_NESTED stands for back-dated spans too */
    bool has_group;                /* its instances have the field `by`, with this value: */
    struct tbus_field_value group; /* its text is the pool's */
    struct distribution durations;
    instance_list sample;  /* a fair one; once the pass is over, in the order of their reports */
    int64_t least_lot;     /* that may still win a place in it */
    struct instance first; /* that was reported, complete or not */
    uint64_t stored; /* complete instances in the trace; `durations` has the omitted ones too */
    bool is_ranked;  /* or it has nothing but its counts and durations */
    struct ranking ranking; /* only if the query ranks each population */
    uint64_t incomplete;
    int64_t unfinished_start, unfinished_duration; /* the longest that has no end */
};

/*
 * A field counts as an instance's if it is on one of its own events, or else on a span or mark that
 * is nested in it. An id counts if it is its own, that of a flow or async span inside it, or the
 * value of its field `id`.
 */
struct selection_query {
    const char *names;             /* a name, or globs */
    const char *const *only_names; /* if set, these texts of the pool instead, up to a NULL */
    struct input_filter where_begun;
    condition_list conditions;
    bool has_id;
    uint64_t id;
    const char
        *trace_id; /* if set, a field `traceparent` or `trace_id` with these digits counts too */
    bool has_at;   /* it must begin at `at` or, if none does, be running then */
    int64_t at;
    bool narrows;       /* the conditions and the id also limit what instances are compared with */
    const char *by;     /* a field, or NULL */
    size_t slowest;     /* how many to keep */
    bool ranks_each;    /* population by itself, and not all together */
    size_t sample;      /* of each population */
    size_t most_ranked; /* if set, further populations are not ranked, and so are never too many */
    /*
     * If set, these hear of every complete instance that is chosen for a ranking. `each` keeps the
     * pass on one core. The other is called from a thread for each share, below MOST_SHARES.
     */
    void (*each)(void *context, const struct instance *instance);
    void (*each_in_share)(void *context, size_t share, const struct instance *instance);
    void (*lost)(void *context, const struct tbus_event *loss); /* if set, of programs' events */
    void *context;
};

struct selection {
    struct ranking ranking; /* unless the query ranks each population */
    ARRAY(struct population *) populations;
    uint64_t chosen; /* complete instances that the query chooses */
    bool name_seen, by_seen;
    bool names_functions; /* so the first pass has already looked for symbols */
    bool has_losses;
    struct trace_contents contents;
    const char *longest_names[SELECTION_SUGGESTIONS]; /* for a user who gave none that exists */
    int64_t lateness; /* the longest time from the start of a loss or pause to its report */
};

/*
 * Reads all of an unfiltered input, on all cores if it can. Returns 0, -E2BIG if there are too many
 * populations, or another -errno.
 */
int selection_read(struct selection *selection, struct intern_pool *pool, struct input *input,
                   const struct selection_query *query);

/* The sampled instance that is nearest to the median, apart from `slow`. NULL if there is none. */
const struct instance *population_typical(const struct population *population,
                                          const struct instance *slow);

void selection_free(struct selection *selection);

bool instances_equal(const struct instance *a, const struct instance *b);

static inline bool instance_has_id(const struct instance *instance)
{
    return instance->type == SPAN_ASYNC || instance->type == SPAN_FLOW;
}

/* "span", "async" or "flow" */
static inline const char *population_sort(const struct population *population)
{
    return population->type == SPAN_FLOW    ? "flow"
           : population->type == SPAN_ASYNC ? "async"
                                            : "span";
}

#endif
