/* Turns one thread's probe hits into begins and ends that belong together. */
#ifndef WRITERD_PROBES_CALLS_H
#define WRITERD_PROBES_CALLS_H

#include "writerd/kernel/extension.h"
#include "writerd/probes/arguments.h"

/* A span's sites, counted from its first. */
enum {
    SPAN_SITE_BEGIN = SIDE_BEGIN,
    SPAN_SITE_END = SIDE_END,
    SPAN_SITE_CUT_SHORT,
    SPAN_SITES,
};

struct probe_hit {
    struct task_id task;
    int64_t time;
    uint32_t cpu;
    uint32_t first_site; /* of its span */
    bool is_usdt;
    enum probe_role role;
    struct probe_values values;
};

/* The spans that are open on a thread, outermost first. Empty when zeroed; free its `items`. */
struct open_calls {
    ARRAY(struct open_call) stack;
};

void calls_take(struct open_calls *calls, const struct probe_hit *hit, struct observer *observer);

/* Ends them all as cut short, at the hit's time. */
void calls_abandon(struct open_calls *calls, const struct probe_hit *hit,
                   struct observer *observer);

#endif
