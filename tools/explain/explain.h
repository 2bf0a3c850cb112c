/*
 * The parts of `tracebus explain`. One pass over the input picks the instances. Three short ones
 * round each instance then find its route, survey what was reported late, and account for its time.
 */
#ifndef TOOLS_EXPLAIN_EXPLAIN_H
#define TOOLS_EXPLAIN_EXPLAIN_H

#include "common/map.h"
#include "libanalysis/spans.h"
#include "tools/input.h"
#include "tools/output.h"

enum {
    EXPLAIN_MAX_WORST = 100,
    EXPLAIN_MAX_WAYPOINTS = 150000, /* flow events round one instance */
    EXPLAIN_MAX_LATE = 150000,      /* backdated spans, pauses and losses in one instance */
    EXPLAIN_MAX_NODES = 20000,
    EXPLAIN_MAX_DEPTH = 100,
};

/* A thread, in a form that outlasts the pass that met it. */
struct actor {
    uint64_t process;
    uint32_t number, pid, tid;
    const char *process_name, *thread_name, *host;
};

/* What all passes share. Its names are interned, so they compare by address. */
struct inquiry {
    struct input_settings settings;
    char *const *paths;
    int path_count;
    enum tbus_timebase clock;
    struct map names, actors;
    struct map scheduled;           /* the processes whose context switches were recorded */
    ARRAY(const char *) site_names; /* by name index, for the current pass */
};

const char *inquiry_intern(struct inquiry *inquiry, const char *text, size_t size);
const char *inquiry_name(struct inquiry *inquiry, const struct timeline_site *site);
const struct actor *inquiry_actor(struct inquiry *inquiry, const struct tbus_thread *thread);

/* Reads every thread's events between two moments. */
void inquiry_read(struct inquiry *inquiry, int64_t from, int64_t to,
                  const struct span_consumer *consumer);
void inquiry_free(struct inquiry *inquiry);

struct instance {
    enum span_type type;
    const char *name;
    const struct actor *actor; /* where it began */
    uint64_t id;
    int64_t start, end, duration;
    int64_t reported; /* later than `end` only if it is backdated */
};

bool instance_is(const struct instance *instance, const struct span *span);

static inline bool instance_has_thread(const struct instance *instance)
{
    return instance->type == SPAN_NESTED || instance->type == SPAN_BACKDATED;
}

/* One of the slowest, with what is known of all that share its name and type. */
struct pick {
    struct instance slow, typical;
    uint64_t count; /* there is no typical one if this is 1 */
    int64_t median;
    uint64_t incomplete;
    int64_t unfinished_start, unfinished_duration; /* the longest that has no end */
};

/* Fills `picks`, slowest first, and returns their number. Says why if there is none. */
size_t explain_pick(struct inquiry *inquiry, struct input *input, const char *names,
                    struct pick *picks, size_t wanted);

enum node_kind {
    NODE_SPAN,
    NODE_THREAD,  /* a flow, in the hands of `actor` */
    NODE_QUEUED,  /* a flow, sent but not yet taken up; the children are what `actor` was doing */
    NODE_PENDING, /* an async span, which `actor` will end; the children likewise */
    /* The leaves, which hold all of the time. */
    NODE_OWN, /* running or not: there are no context switches to tell */
    NODE_RUNNING,
    NODE_BLOCKED,
    NODE_PREEMPTED, /* by `name`, if known */
    NODE_GC,        /* in the pause `name` */
    NODE_LOST,
    NODE_KINDS
};

struct node {
    enum node_kind kind;
    uint32_t depth;
    const char *name;
    const struct actor *actor;
    int64_t time, typical;
    uint64_t count, typical_count; /* of spans; for NODE_QUEUED, of flows that were ahead */
    struct node *parent, *first_child, *next;
};

struct tree {
    struct node *root;
    struct map children; /* by parent and kind, and name or actor */
    bool pruned;         /* some spans were too deep or too many, and count as their parents */
};

static inline bool node_is_leaf(const struct node *node)
{
    return node->kind >= NODE_OWN;
}

/* "span", "queued", "blocked" */
const char *node_kind_name(enum node_kind kind);

void tree_start(struct tree *tree, const char *name);

/* Finds or adds a child. Returns `parent` for a span that there is no room for. */
struct node *tree_child(struct tree *tree, struct node *parent, enum node_kind kind,
                        const char *name, const struct actor *actor);

/* Gives each inner node the time of its leaves, and puts the longest children first. */
void tree_sum(struct tree *tree);

/* Adds the times of another tree as the typical ones. */
void tree_compare(struct tree *tree, const struct tree *typical);
void tree_free(struct tree *tree);

/* A stay with one thread. `caller` is the stay that waits for this one, if any. */
struct visit {
    enum node_kind kind; /* NODE_SPAN for the instance's own thread */
    const struct actor *actor;
    const struct visit *caller;
    uint64_t ahead;
};

/* The legs of a route are in order, and tile the instance. */
struct leg {
    int64_t start, end;
    const struct visit *visit;
};

struct field {
    const char *name;
    char *text, *json;
};

/* All that is found out about one instance. */
struct finding {
    struct instance instance;
    int64_t from, to; /* the window that is read */
    ARRAY(struct leg) legs;
    ARRAY(struct visit *) visits;
    ARRAY(struct field) fields;
    struct tree tree;

    uint64_t lost, unknown_losses;
    bool switches_lost;
    bool unscheduled;   /* some thread's context switches are not known */
    bool route_cut;     /* there were too many flow events to follow all */
    int64_t late_floor; /* backdated spans shorter than this were too many to keep */
};

void explain_route(struct inquiry *inquiry, struct finding *finding);
void explain_account(struct inquiry *inquiry, struct finding *finding);

/* A share of the time, summed over the whole tree. */
struct cause {
    enum node_kind kind;
    int64_t time, typical;
    const struct actor *actor;
    const char *span; /* that holds most of it, or NULL */
    const char *name; /* the pause, or the task that took the CPU most, or NULL */
    uint64_t ahead;
    enum node_kind meanwhile; /* what a receiver mostly did, in `span`; else NODE_OWN */
    const struct node *node;  /* that holds the largest piece of it */
};

struct explanation {
    const struct pick *pick;
    const struct finding *slow, *typical; /* the latter may be NULL */
    enum tbus_timebase clock;
    struct cause causes[2];
    size_t cause_count; /* 0 only if it took no time */
    bool ordinary;      /* it is not much slower than the median: `causes` are its largest parts */
    bool diffuse;       /* no cause accounts for much of the delay */
    int64_t totals[NODE_KINDS];
    char *sentence;
    char *command;
    ARRAY(char *) notes;
};

/* Fills in the causes and the totals. */
void explain_find_causes(struct explanation *explanation);

/* Then fills in the sentence and the notes. */
void explain_put_in_words(struct explanation *explanation);

/* "31.2 ms" */
struct number_text spaced_duration(int64_t nanoseconds);

/* "server 410 (thread worker 412)", and its host unless that is `home`'s. Free it. */
char *describe_actor(const struct actor *actor, const struct actor *home);

/* "queued behind 2 others for server 410". Free it. */
char *describe_wait(enum node_kind kind, uint64_t ahead, const struct actor *actor,
                    const struct actor *home);

void explain_print_text(struct output *out, const struct explanation *explanation);
void explain_print_json(struct output *out, const struct explanation *explanation);

#endif
