/*
 * Finds the spans that are open when a window starts, without decoding all that went before.
 *
 * The last few megabytes before the window are decoded in full, and as many after it. For all that
 * is older, the segments' nesting summaries name the few batches whose begins are still open.
 *
 * Depth tells nothing of async spans, flows, tasks and named ends. From the first segment that has
 * any of those, the begins and ends of every segment are decoded.
 *
 * Older nested spans pair by depth, not by name. After a longjmp out of a span, or an end whose
 * begin was disabled, a span too many or too few may therefore be found. The search stops at
 * missing events, and at snapshots that overlap in part.
 */
#ifndef LIBSEGMENT_READER_LOOKBACK_H
#define LIBSEGMENT_READER_LOOKBACK_H

#include "libsegment/reader/inventory.h"

/* Widens the reading's `from` and `to`, and gives the boots those older batches. */
void look_back(struct inventory *inventory);

#endif
