/* Finds the files under the paths that a user gave. */
#ifndef LIBSEGMENT_READER_PATHS_H
#define LIBSEGMENT_READER_PATHS_H

#include "libsegment/reader/reading.h"

struct path_walk {
    struct reading *reading;
    /* `given` if the user named the file itself. Returns false to hear of it in the next walk. */
    bool (*found)(void *context, const char *path, bool given);
    void *context;
    struct map known; /* files that need no second look */
    bool repeated;    /* an earlier walk has said what cannot be read */
};

/* Calls `found` for each new regular file at or under `path`. Returns 0 or -errno. */
int paths_walk(struct path_walk *walk, const char *path);

#endif
