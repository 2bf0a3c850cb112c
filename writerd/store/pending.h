/* Which segments --on-rotate has yet to hand over: each has an empty .NAME.pending beside it. */
#ifndef WRITERD_STORE_PENDING_H
#define WRITERD_STORE_PENDING_H

#include <stdbool.h>

#include "writerd/store/folder.h"

/* Takes the path that a segment is about to be sealed under. Says so if it fails. */
void pending_add(const char *segment);

/* Returns whether the segment was pending. */
bool pending_remove(const char *segment);

/* The path and number of each sealed segment that is pending. Forgets those that have gone. */
struct segment_listing pending_list(const struct folder *folder);

#endif
