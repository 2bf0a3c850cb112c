/* When the requests that --keep-slow has lately kept were under way, and on which threads. */
#ifndef WRITERD_MODES_KEPT_RANGES_H
#define WRITERD_MODES_KEPT_RANGES_H

#include "common/alloc.h"
#include "writerd/source.h"

/* Empty when zeroed. */
struct kept_ranges {
    ARRAY(struct time_range) requests; /* sorted and disjoint */
    ARRAY(struct thread_range) threads;
    uint64_t threads_gone;
};

void kept_ranges_add_request(struct kept_ranges *kept, struct time_range range);
bool kept_ranges_overlap_request(const struct kept_ranges *kept, int64_t from, int64_t to);

/* `last` belongs to that thread, and starts as zero. It finds the range that this may extend. */
void kept_ranges_add_thread(struct kept_ranges *kept, uint64_t *last, struct thread_range range);

/* Forgets those that ended well before that time. */
void kept_ranges_forget(struct kept_ranges *kept, int64_t until);

void kept_ranges_free(struct kept_ranges *kept);

#endif
