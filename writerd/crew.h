/* The drain threads. The caller of crew_drain() is one of them. */
#ifndef WRITERD_CREW_H
#define WRITERD_CREW_H

#include "writerd/drain.h"

struct crew;

struct crew *crew_start(struct output *output, struct event_source *source, size_t size);

/* Drains each of these streams, on whichever thread is free, and returns when all are done. */
void crew_drain(struct crew *crew, struct stream *const *streams, size_t count, bool consume,
                bool everything);

/* The main thread's. */
struct drainer *crew_drainer(const struct crew *crew);

void crew_stop(struct crew *crew);

#endif
