/*
 * Finds the spans that are open when a window starts, without decoding all that went before.
 *
 * The last few megabytes before the window are decoded in full. For all that is older, the
 * segments' nesting summaries name the few batches whose begins are still open. As many megabytes
 * after the window are decoded too, for the spans that were reported after the fact.
 */
#ifndef LIBSEGMENT_READER_LOOKBACK_H
#define LIBSEGMENT_READER_LOOKBACK_H

#include "libsegment/reader/inventory.h"

/* Widens the reading's `from` and `to`, and gives the boots those older batches. */
void look_back(struct inventory *inventory);

#endif
