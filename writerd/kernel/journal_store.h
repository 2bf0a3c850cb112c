/* Packs the journal's events into batches, on the main thread. */
#ifndef WRITERD_KERNEL_JOURNAL_STORE_H
#define WRITERD_KERNEL_JOURNAL_STORE_H

#include "writerd/kernel/journal.h"
#include "writerd/source.h"
#include "writerd/store/segment_writer.h"

struct journal_store {
    struct journal *journal;
    struct segment_writer *output;
    const struct time_filter *filter;
    int64_t filtered_until;
    ZSTD_CCtx *zstd; /* NULL for no compression */
    struct buffer block;
    struct packer packer;
};

void journal_store_start(struct journal_store *store, struct journal *journal);

/*
 * Stores the events of watched processes. Without `everything`, those that a ring may yet claim
 * stay behind. `filter` may be NULL. Returns the time until which the switches of threads with
 * rings are stored.
 */
int64_t journal_store(struct journal_store *store, struct segment_writer *output,
                      const struct time_filter *filter, bool everything);

/* Has all that is kept stored once more. Readers drop the duplicates, and count the rest lost. */
void journal_rewind(struct journal *journal);

void journal_store_free(struct journal_store *store);

#endif
