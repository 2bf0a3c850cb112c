/* The drain threads. The caller of drain_pool_run() is one of them. */
#ifndef WRITERD_DRAIN_POOL_H
#define WRITERD_DRAIN_POOL_H

#include "writerd/drain.h"

struct drain_pool;

struct drain_pool *drain_pool_start(struct segment_writer *output, struct event_source *source,
                                    size_t size);

/* Drains each of these streams, on whichever thread is free, and returns when all are done. */
void drain_pool_run(struct drain_pool *pool, struct producer_stream *const *streams, size_t count,
                    struct drain_request request);

/* The main thread's. */
struct drainer *drain_pool_drainer(const struct drain_pool *pool);

void drain_pool_stop(struct drain_pool *pool);

#endif
