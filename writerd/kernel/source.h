/* --sched, --causes and --span, as an event source. observer.h tells how they work. */
#ifndef WRITERD_KERNEL_SOURCE_H
#define WRITERD_KERNEL_SOURCE_H

#include "writerd/source.h"

struct producer_set;
struct settings;

/* Returns NULL if there is nothing to record, and no gap of an earlier writerd to mark. */
struct event_source *kernel_source_start(const struct settings *settings,
                                         struct producer_set *producers);

#endif
