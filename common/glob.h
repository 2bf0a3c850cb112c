/* Filters: globs with `*` and `?`, parted by commas. A leading `-` excludes, and the last match
 * wins. */
#ifndef COMMON_GLOB_H
#define COMMON_GLOB_H

#include <stdbool.h>
#include <stddef.h>

struct tbus_glob {
    const char *text;
    size_t size;
    bool excludes;
};

/* Takes the next glob off `*filter`, without the spaces round it. False when none is left. */
bool tbus_glob_next(const char **filter, struct tbus_glob *glob);

bool tbus_glob_matches(const struct tbus_glob *glob, const char *name);

/* What the last glob that matches `name` says, or `otherwise` if none does. */
bool tbus_filter_amend(const char *filter, const char *name, bool otherwise);

/* A whole filter: it starts from nothing if its first glob includes, else from everything. */
bool tbus_filter_allows(const char *filter, const char *name);

#endif
