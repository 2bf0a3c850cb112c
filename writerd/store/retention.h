/* --keep-size and --keep-age. */
#ifndef WRITERD_STORE_RETENTION_H
#define WRITERD_STORE_RETENTION_H

#include "writerd/settings.h"
#include "writerd/store/folder.h"

/* Deletes sealed segments, oldest first. Returns the monotonic time at which to look again. */
int64_t retention_apply(const struct folder *folder, const struct settings *settings);

#endif
