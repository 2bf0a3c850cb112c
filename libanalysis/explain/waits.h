/* Who waited for whom, and when, by the kernel's evidence alone. */
#ifndef LIBANALYSIS_EXPLAIN_WAITS_H
#define LIBANALYSIS_EXPLAIN_WAITS_H

#include "common/map.h"
#include "libanalysis/explain/intervals.h"
#include "libanalysis/input.h"

/* A blocked state, and a thread that held its lock or ended it. */
struct wait_edge {
    struct time_window time;
    uint32_t pid, tid;
};

struct waiting_thread {
    ARRAY(struct wait_edge) edges;
    size_t ended;  /* the edges before this one have their end */
    int64_t since; /* its current wait began no earlier */
};

/* Empty when zeroed. */
struct wait_graph {
    struct map threads; /* by pid and tid */
    size_t edge_count;
};

/* Finds the waits that overlap the windows. Returns false if it fails, or they are too many. */
bool wait_graph_read(struct wait_graph *graph, const struct input_config *config,
                     struct window_list *windows);
void wait_graph_free(struct wait_graph *graph);

#endif
