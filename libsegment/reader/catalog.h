/* A segment's definitions and index, from its trailer or, failing that, from a scan. */
#ifndef LIBSEGMENT_READER_CATALOG_H
#define LIBSEGMENT_READER_CATALOG_H

#include "libsegment/clockmap.h"
#include "libsegment/reader/segment.h"

/* Whole blocks, from the end of the extent before. */
struct extent {
    uint64_t end;
    struct period covers; /* CLOCK_MONOTONIC */
    struct period ticks;  /* during a scan: what is yet to be converted */
    int64_t due;          /* the earliest time in it and after it */
};

struct catalog {
    struct segment *segment;
    size_t users;
    struct clockmap clock;
    struct map processes; /* by source */
    struct map sites;     /* by source and id */
    struct map contents;  /* by source: those of its sites */
    bool has_named_ends;
    struct buffer outline; /* batch headers */
    bool has_outline;
    ARRAY(struct extent) extents;
    size_t next;       /* the first extent that has not been read */
    bool lacks_footer; /* it ends after a sound block, but too soon */
    bool skips_names;
};

/* Loads the segment's catalog if nobody holds it yet. The last to release it frees it. */
struct catalog *catalog_hold(struct segment *segment);
void catalog_release(struct catalog *catalog);

/* Scans a segment that has no footer, to learn what a footer would have said. */
void catalog_survey(struct segment *segment);

/* Takes in what has been written to an unsealed segment since. */
void catalog_extend(struct catalog *catalog);

uint64_t catalog_extent_start(const struct catalog *catalog, size_t index);

/* These give placeholders for what the segment does not define. */
struct known_process *catalog_process(struct catalog *catalog, uint64_t source);
struct known_site *catalog_site(struct catalog *catalog, uint64_t source, uint32_t shape);

unsigned catalog_source_contents(const struct catalog *catalog, uint64_t source);

/* Whether the reader's selection takes the thread of this batch. */
bool catalog_wants_thread(struct catalog *catalog, const struct batch *batch);

/* The headers of its outline, for decode_batch_header(). */
struct decoder catalog_outline(const struct catalog *catalog);

/* The CLOCK_MONOTONIC time in which a loss happened. If it does not know its start, that is
 * `earliest`. */
struct period catalog_loss_period(const struct catalog *catalog, const struct batch *loss,
                                  int64_t earliest);

/* The CLOCK_MONOTONIC time in which a batch is yielded. */
struct period catalog_batch_period(const struct catalog *catalog, const struct batch *batch);

/* A CLOCK_MONOTONIC period on the reader's clock. */
struct period catalog_reader_period(const struct catalog *catalog, struct period monotonic);

#endif
