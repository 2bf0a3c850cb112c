/* A mode of writerd: a few traits, and callbacks that drive the engine. See modes/. */
#ifndef WRITERD_MODE_H
#define WRITERD_MODE_H

#include "writerd/drain.h"

struct engine;

/* The first member of the mode's own state. Every callback runs on the main thread. */
struct mode {
    bool owns_bus; /* it sets the bus's defaults and frees regions; otherwise it only reads */
    enum ring_use ring_use;
    bool watches_exits;          /* each process takes a second descriptor */
    struct drain_holder *holder; /* if not NULL, events wait there on their way to the output */

    /* Once the engine has recovered what the last writerd left. May be NULL. */
    void (*start)(struct mode *mode, struct engine *engine);

    /* After each look at the bus's processes, and before any of them is freed. */
    void (*step)(struct mode *mode, struct engine *engine, int64_t now);

    /* Before the last drain. */
    void (*stop)(struct mode *mode, struct engine *engine);
};

#endif
