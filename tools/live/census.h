/* A running bus as the live commands see it: through writerd's roster, but taking nothing away. */
#ifndef TOOLS_LIVE_CENSUS_H
#define TOOLS_LIVE_CENSUS_H

#include "common/options.h"
#include "libcontrol/roster.h"

/* --bus, into a `const char *`. */
extern const struct option_spec bus_options[];

struct census {
    struct tbus_bus bus; /* its `control` is NULL while the bus does not exist */
    int fd;
    struct roster roster; /* ordered by pid */
    struct clocks no_clocks;
    struct packer *scratch;
};

/* Exits with a message if the bus exists and cannot be opened. */
void census_open(struct census *census, const char *bus, bool create);
void census_close(struct census *census);

/* Finds new processes, threads and deaths, and the bus itself if it has been made or replaced. */
void census_update(struct census *census);

bool census_has_writerd(const struct census *census);
bool census_is_flight(const struct census *census);

/* "running", "closed", "ended" or "wrecked". */
const char *census_state(const struct producer *producer);

/* The share of the ring that holds events which are in no segment, from 0 to 1. */
double census_fill(const struct stream *stream);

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
