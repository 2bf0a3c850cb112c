/*
 * An output that appears whole or not at all. It grows under a hidden name beside its place, and
 * is removed if the program fails or is interrupted. A program has one draft at most.
 */
#ifndef TOOLS_EXPORT_DRAFT_H
#define TOOLS_EXPORT_DRAFT_H

#include "tools/output.h"

enum {
    DRAFT_MAX_FILES = 256
};

/* `path` must outlive the draft. If it is a symbolic link, what it points to is replaced. */
void draft_start_file(const char *path, struct output *out);
void draft_start_folder(const char *path);

/* Opens a new file in the draft folder. */
void draft_add_file(const char *name, struct output *out);

/* Once every output is closed, replaces what was at the path, a folder with all of its files. */
void draft_publish(void);

#endif
