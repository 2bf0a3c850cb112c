/* The history of clock samples from which every segment takes the ones it needs. */
#ifndef LIBCONTROL_CLOCKS_H
#define LIBCONTROL_CLOCKS_H

#include "libsegment/clockmap.h"
#include "libsegment/format.h"

/* A stretch in which the counter ran evenly. Adding `shift` joins its ticks to those before. */
struct epoch {
    int64_t first, last;
    int64_t shift;
};

struct clocks {
    struct clockmap history;
    struct clock_sample started;
    struct clock_sample latest;
    double ticks_per_raw_nanosecond;
    int64_t time_offset;      /* of our time namespace */
    bool latest_is_used;      /* by a segment, so it stays in the history */
    double bend[CLOCK_COUNT]; /* of the samples left out just before the latest, in nanoseconds */
    ARRAY(struct epoch) epochs;
};

/* Takes a few milliseconds, to measure the counter's rate. */
void clocks_start(struct clocks *clocks);

/* Adds a sample, normally tbus_clock_sample(). Returns what broke since the last one, or NULL. */
const char *clocks_observe(struct clocks *clocks, struct clock_sample sample);

/* Adds another process's sample from before we started, if it is believable. */
void clocks_adopt(struct clocks *clocks, const struct clock_sample *sample);

/*
 * Moves a batch's ticks into the history's. Returns false if they lie in the future. `time_offset`
 * is that of the batch's region.
 */
bool clocks_place(const struct clocks *clocks, struct batch *batch, int64_t time_offset);

void clocks_free(struct clocks *clocks);

#endif
