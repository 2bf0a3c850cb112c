/* writerd's side of the live commands: it passes their changes on, and says how it is doing. */
#ifndef WRITERD_RELAY_H
#define WRITERD_RELAY_H

#include "shm/layout.h"

struct engine;

struct relay {
    struct tbus_control *control; /* the one that the rest refers to */
    uint32_t filter_generation;
    uint64_t changes_seen;
    uint64_t bytes_written;
};

void relay_step(struct engine *engine);

#endif
