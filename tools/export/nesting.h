/* The outline of the slices on a thread's track: enough to tell whether a backdated one nests. */
#ifndef TOOLS_EXPORT_NESTING_H
#define TOOLS_EXPORT_NESTING_H

#include <stdbool.h>
#include <stdint.h>

#include "common/alloc.h"

enum {
    TRACK_DEPTH = 250 /* slices on one track; Perfetto goes wrong at 255 or 512, by its version */
};

/* Empty when zeroed. */
struct nesting {
    ARRAY(struct open_slice) open;
    ARRAY(struct closed_slice) closed; /* the children of each open slice in turn, in time order */
    int64_t edge;                      /* the latest begin or end */
};

/* Each of these returns the time to draw: `ts`, unless that is before the edge. */
int64_t nesting_begin(struct nesting *nesting, int64_t ts);
int64_t nesting_end(struct nesting *nesting, int64_t ts);

/* Adds a slice that has ended, and may hold earlier ones. False if a viewer would misread it. */
bool nesting_insert(struct nesting *nesting, int64_t start, int64_t end);

void nesting_free(struct nesting *nesting);

#endif
