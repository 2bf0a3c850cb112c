/* Chooses the journal's switches and evidence that bear on the requests that --keep-slow keeps. */
#ifndef WRITERD_KERNEL_JOURNAL_FILTER_H
#define WRITERD_KERNEL_JOURNAL_FILTER_H

#include "writerd/kernel/journal.h"
#include "writerd/source.h"

struct journal_sink {
    /* Stores a log's pending loss, its events up to a time and its end. It may drop the lock. */
    void (*store)(void *context, struct journal_thread *thread, enum journal_track track,
                  int64_t until);
    void *context;
};

/* Stores or lets go the events of a time that follows that of the last call. Hold both locks. */
void journal_filter(struct journal *journal, const struct time_filter *filter,
                    struct time_range time, struct journal_sink sink);

#endif
