/* How a process ended, as far as the kernel tells someone who is not its parent. */
#ifndef WRITERD_MODES_EXIT_REASON_H
#define WRITERD_MODES_EXIT_REASON_H

#include "shm/layout.h"

enum exit_kind {
    EXIT_UNKNOWN,
    EXIT_BY_EXEC, /* it lives on as another program */
    EXIT_BY_STATUS,
    EXIT_BY_SIGNAL,
};

struct exit_reason {
    enum exit_kind kind;
    int number; /* the exit status or the signal */
};

/* Returns a pidfd for the region's process, or -1 if it is gone or out of our sight. */
int exit_reason_watch(const struct tbus_region *header);

/* For a region whose lock is free. `pidfd` may be -1. */
struct exit_reason exit_reason_of(const struct tbus_region *header, int pidfd);

#endif
