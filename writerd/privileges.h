/* The systemd unit grants the capabilities for watching other processes, needed or not. */
#ifndef WRITERD_PRIVILEGES_H
#define WRITERD_PRIVILEGES_H

#include "writerd/settings.h"

/*
 * Keeps those capabilities from the --on-rotate command, and gives them up altogether if nothing is
 * to be watched. Root keeps what it has. Call it before any thread starts.
 */
void privileges_limit(const struct settings *settings);

#endif
