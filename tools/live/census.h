/* A running bus as the live commands see it: it is read, and nothing is taken away. */
#ifndef TOOLS_LIVE_CENSUS_H
#define TOOLS_LIVE_CENSUS_H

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
    ARRAY(struct cursor) rings; /* each starts at its ring's beginning */
    bool dead, wrecked;
};

struct census {
    struct tbus_bus bus; /* its `control` is NULL while the bus does not exist */
    int fd;
    ARRAY(struct live_region *) regions; /* ordered by pid */
    struct map seen;                     /* the ids of those, and of the forgotten ones */
};

/* Exits with a message if the bus exists and cannot be opened. */
void census_open(struct census *census, const char *bus, bool create);
void census_close(struct census *census);

/* Finds new processes, threads and deaths, and the bus itself if it has been made or replaced. */
void census_update(struct census *census);

/* Lets go of a region for good. The last one takes its place. */
void census_forget(struct census *census, size_t index);

bool census_has_writerd(const struct census *census);
bool census_is_flight(const struct census *census);

/* "running", "closed", "ended" or "wrecked". */
const char *census_state(const struct live_region *region);

/* How many of its events had no ring. */
uint64_t census_ringless(const struct live_region *region);

/* The share of the ring that holds events which are in no segment, from 0 to 1. */
double census_fill(const struct cursor *cursor);

struct census_site {
    char *name, *file;
    uint32_t line;
    enum tbus_kind kind;
    uint32_t processes, enabled;     /* how many have run it, and how many of those have it on */
    uint64_t last_run, last_enabled; /* the latest process in each count */
};

struct census_sites {
    ARRAY(struct census_site) list; /* by name, then by place */
};

/* The sites that living processes have run at least once, enabled or not. */
struct census_sites census_sites(const struct census *census);
void census_sites_free(struct census_sites *sites);

/* Warns of each glob that matches none of them. */
void census_warn_of_misses(struct census *census, const char *globs);

/* Why nothing is recorded, and the remedy, to free; or NULL. Without `sites`, only writerd counts.
 */
char *census_obstacle(const struct census *census, const struct census_sites *sites);

#endif
