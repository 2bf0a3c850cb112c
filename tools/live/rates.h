/* Counts a running bus's events by process and by name, for `tracebus top`. */
#ifndef TOOLS_LIVE_RATES_H
#define TOOLS_LIVE_RATES_H

#include "common/buffer.h"
#include "tools/live/live_bus.h"

struct name_count {
    char *name;
    double events;
};

/* Since the last rates_reset(), except for the total. */
struct process_count {
    uint64_t id; /* copies of libbus in one process have a region each, and share this */
    uint32_t pid;
    char name[sizeof((struct tbus_region *)0)->name];
    uint64_t events, lost, lost_in_all;
    size_t threads;
    double fill; /* of its fullest ring */
    bool ended;
    uint64_t poll;     /* the latest that saw it */
    struct map sites;  /* its names, by site id and region */
    struct map losses; /* each region's part of `lost_in_all` */
};

/* Empty when zeroed. */
struct rates {
    ARRAY(struct process_count *) processes;
    ARRAY(struct name_count *) names;
    struct map by_id, by_name;
    uint64_t polls;
    bool sampled; /* rings lapped us, so the counts by name are estimates */
};

/* Reads what is new in every ring. The first call only finds the present. */
void rates_poll(struct rates *rates, struct live_bus *live);

/* Puts the busiest first. */
void rates_sort(struct rates *rates);

/* Starts the next interval, without the processes that have ended. */
void rates_reset(struct rates *rates);

void rates_free(struct rates *rates);

#endif
