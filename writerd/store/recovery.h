/* Finishes the segments that a killed writerd, or a failed write, left open. */
#ifndef WRITERD_STORE_RECOVERY_H
#define WRITERD_STORE_RECOVERY_H

#include "libcontrol/clocks.h"
#include "writerd/store/folder.h"

/*
 * Cuts each one's torn tail, tells `stored` of every batch before it, and only then seals it: death
 * at any point leaves work that can be done again. Returns 0 or the last -errno.
 */
int recover_folder(const struct folder *folder, struct clocks *clocks,
                   void (*stored)(void *context, const struct batch *batch), void *context);

#endif
