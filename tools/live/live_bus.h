/* A running bus as the live commands see it: it is read, and nothing is taken away. */
#ifndef TOOLS_LIVE_LIVE_BUS_H
#define TOOLS_LIVE_LIVE_BUS_H

#include "common/alloc.h"
#include "common/map.h"
#include "common/options.h"
#include "libcontrol/cursor.h"
#include "libcontrol/view.h"

/* --bus, into a `const char *`. */
extern const struct option_spec bus_options[];

struct live_region {
    struct view view;
    struct source source;
    ARRAY(struct ring_cursor) rings; /* each starts at its ring's beginning */
    bool dead, wrecked;
};

struct live_bus {
    struct tbus_bus bus; /* its `control` is NULL while the bus does not exist */
    int fd;
    ARRAY(struct live_region *) regions; /* ordered by pid */
    struct map seen;                     /* the ids of those, and of the forgotten ones */
};

/* Exits with a message if the bus exists and cannot be opened. */
void live_open(struct live_bus *live, const char *bus, bool create);
void live_close(struct live_bus *live);

/* Finds new processes, threads and deaths, and the bus itself if it has been made or replaced. */
void live_update(struct live_bus *live);

/* Lets go of a region for good. The last one takes its place. */
void live_forget(struct live_bus *live, size_t index);

bool live_has_writerd(const struct live_bus *live);
bool live_is_flight(const struct live_bus *live);

/* "running", "closed", "ended" or "wrecked". */
const char *live_state(const struct live_region *region);

/* How many of its events had no ring. */
uint64_t live_ringless(const struct live_region *region);

/* The share of the ring that holds events which are in no segment, from 0 to 1. */
double live_fill(const struct ring_cursor *cursor);

struct live_site {
    char *name, *file;
    uint32_t line;
    enum tbus_kind kind;
    uint32_t processes, enabled;     /* how many have run it, and how many of those have it on */
    uint64_t last_run, last_enabled; /* the latest process in each count */
};

struct live_sites {
    ARRAY(struct live_site) list; /* by name, then by place */
};

/* The sites that living processes have run at least once, enabled or not. */
struct live_sites live_sites(const struct live_bus *live);
void live_sites_free(struct live_sites *sites);

/* Warns of each glob that matches none of them. */
void live_warn_of_misses(struct live_bus *live, const char *globs);

/*
 * Why nothing is recorded, and the remedy, to free; or NULL. Without `sites`, only writerd counts.
 */
char *live_obstacle(const struct live_bus *live, const struct live_sites *sites);

#endif
