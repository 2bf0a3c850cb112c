/*
 * Runs the model on several cores, where dealing out threads (shares.h) will not do: the spans are
 * needed in order, or one thread has most of them. The input is cut into slices of time, which are
 * dealt out in turn. Every reader goes through the whole input, so that it knows all that is open
 * in its own slices, but it skims those of the others.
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
    /* If set, the spans of a begin that it refuses may be left out of its own slices too. */
    bool (*needs)(void *context, const struct timeline_site *begin);
};

enum slices_purpose {
    SLICES_FOR_ROWS,      /* they are short, and have only what timeline_select_spans() leaves */
    SLICES_FOR_DURATIONS, /* the same, but they are long */
    SLICES_FOR_SUMS,      /* they are long, and the marks of the others' add no field to a span */
};

/*
 * Reads all of an input that was opened with `pairs` set. It may use fewer than `count` consumers,
 * which is MOST_SHARES at most.
 */
void slices_run(struct input *input, enum slices_purpose purpose,
                const struct slice_consumer *consumers, size_t count);

/* Whether one thread has most of the events, and all are of the sorts that are quick to skim. */
bool slices_beat_shares(const struct input *input);

#endif
