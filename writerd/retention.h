/* --keep-size and --keep-age. */
#ifndef WRITERD_RETENTION_H
#define WRITERD_RETENTION_H

#include "writerd/folder.h"
#include "writerd/settings.h"

/* Deletes sealed segments, oldest first. Returns the monotonic time at which to look again. */
int64_t retention_apply(const struct folder *folder, const struct settings *settings);

#endif
