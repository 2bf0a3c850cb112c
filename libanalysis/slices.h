/*
 * Runs the model on several cores, for a caller that needs its spans in order. The input is cut
 * into short slices of time, which are dealt out in turn. Every reader goes through the whole
 * input, so that it knows all that is open in its own slices, but it skims those of the others.
 */
#ifndef LIBANALYSIS_SLICES_H
#define LIBANALYSIS_SLICES_H

#include "libanalysis/shares.h"
#include "libanalysis/spans.h"

/*
 * One reader's, called from a thread of its own. In its own slices it hears just what a single pass
 * would. In the others it hears of every span that is still open afterwards, and of some more.
 */
struct slice_consumer {
    struct span_consumer spans;
    /* Before and after each of its own slices. Those of all readers are numbered from 0. */
    void (*entered)(void *context, const struct input *input, size_t slice);
    void (*left)(void *context);
};

/*
 * Reads all of an input that was opened with `pairs` set, for its spans alone: see
 * timeline_select_spans(). It may use fewer than `count` consumers, which is MOST_SHARES at most.
 */
void slices_run(struct input *input, const struct slice_consumer *consumers, size_t count);

#endif
