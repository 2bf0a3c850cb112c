/* writerd's side of the live commands: it passes their changes on, and says how it is doing. */
#ifndef WRITERD_RELAY_H
#define WRITERD_RELAY_H

#include "writerd/host.h"
#include "writerd/notices.h"

/* Ready once its first five members are set. */
struct relay {
    const struct host *host;
    struct producer_set *producers;
    const struct segment_writer *output;
    struct notices *notices;
    bool releases_rings; /* then each change of the filter is stored once, by whichever writerd */

    struct tbus_control *control; /* the one that the rest refers to */
    uint32_t filter_generation;
    uint64_t changes_seen;
    uint64_t bytes_written;
};

void relay_step(struct relay *relay);

#endif
