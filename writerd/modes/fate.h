/* How a process ended, as far as the kernel tells someone who is not its parent. */
#ifndef WRITERD_MODES_FATE_H
#define WRITERD_MODES_FATE_H

#include "shm/layout.h"

enum fate_kind {
    FATE_UNKNOWN,
    FATE_EXEC, /* it lives on as another program */
    FATE_EXIT,
    FATE_SIGNAL,
};

struct fate {
    enum fate_kind kind;
    int number; /* the exit status or the signal */
};

/* Returns a pidfd for the region's process, or -1 if it is gone or out of our sight. */
int fate_watch(const struct tbus_region *header);

/* For a region whose lock is free. `pidfd` may be -1. */
struct fate fate_of(const struct tbus_region *header, int pidfd);

#endif
