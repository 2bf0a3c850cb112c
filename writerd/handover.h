/* --on-rotate: a thread that runs the user's command on each sealed segment until it succeeds. */
#ifndef WRITERD_HANDOVER_H
#define WRITERD_HANDOVER_H

#include <signal.h>

#include "writerd/store/folder.h"

struct handover;

/* Call it before any segment is sealed. Returns NULL if there is no command. */
struct handover *handover_start(struct folder *folder, const char *command);

/*
 * Tries each pending segment once more, but for a few seconds only once `*hurry` is set. Returns
 * false, having said so, if some are left.
 */
bool handover_stop(struct handover *handover, const volatile sig_atomic_t *hurry);

#endif
