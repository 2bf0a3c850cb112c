/* The flow events round an instance, each with what its thread went on to do. */
#ifndef TOOLS_EXPLAIN_WAYPOINTS_H
#define TOOLS_EXPLAIN_WAYPOINTS_H

#include "tools/explain/explain.h"

#define NEVER INT64_MIN

enum {
    MOST_HELD = 4 /* flows of different names that a thread is watched for at once */
};

struct waypoint {
    int64_t ts;
    struct traveller *thread;
    struct waypoint *previous;        /* in its flow */
    struct waypoint *earlier, *later; /* on its thread */
    const char *flow_name;
    bool arrival;    /* the thread takes the flow up here */
    bool own_span;   /* it lies in a span that began after the flow's previous event */
    bool moved_on;   /* the thread took up another flow before this one's next event */
    bool presumed;   /* no event: the instance's thread woke after `previous` ended its flow */
    bool sent_by_us; /* the flow has been on the instance's thread */

    /* What the thread did from here until `watched_until`. Before `ts` if it did no such thing. */
    int64_t watched_until;
    int64_t inner_end, outer_end; /* the first and the last end of a span round this event */
    int64_t last_end;             /* of any span */
    int64_t resumed;              /* its last return to a CPU */
    int64_t blocked_since;        /* if it was blocked at `watched_until` */

    int64_t own_work_until; /* the last end of a span on the instance's thread, before this */
};

/* A thread. */
struct traveller {
    const struct actor *actor;
    struct waypoint *first, *last;
    struct waypoint *held[MOST_HELD]; /* its latest of each name, while it is watched */
    ARRAY(int64_t) open_since;        /* its nested spans */
    int64_t last_end, resumed, blocked_since;
    uint64_t mark; /* free for the route's use */
};

struct waypoints {
    struct map travellers;      /* by actor */
    struct traveller *home;     /* where the instance began */
    struct waypoint *finish;    /* the last one of the instance, if that is a flow */
    const struct actor *closer; /* who ended the instance, if anyone was seen to */
};

/* Also collects the instance's fields. */
void waypoints_read(struct waypoints *waypoints, struct inquiry *inquiry, struct finding *finding);
void waypoints_free(struct waypoints *waypoints);

#endif
