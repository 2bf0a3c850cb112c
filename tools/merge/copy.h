/* Copies the selected events into new batches, with their ticks and their places in each stream. */
#ifndef TOOLS_MERGE_COPY_H
#define TOOLS_MERGE_COPY_H

#include "tools/input.h"
#include "tools/merge/files.h"

/*
 * Reads all of the input, and returns the count of what it copied. If the filters leave holes in
 * streams, pass a `renumbering` other than 0: sources then get ids derived from it, and events are
 * numbered afresh, so that no hole reads as a loss.
 */
struct tbus_reader_totals merge_copy(struct input *input, struct merge_folder *folder,
                                     uint64_t renumbering);

#endif
