/* Leaves whole nested spans out of a cursor's groups, as timeline_filter_spans() describes. */
#ifndef LIBSEGMENT_READER_SPAN_FILTER_H
#define LIBSEGMENT_READER_SPAN_FILTER_H

#include "libsegment/reader/batch_cursor.h"

bool span_filter_applies(const struct batch_cursor *cursor);

/* Returns the `nesting` for a wanted slot of that site. That of any other is 0. */
uint8_t span_filter_classify(const struct batch_cursor *cursor, const struct known_site *site);

/* Call it for each group, before its words are read. */
void span_filter_choose_slots(struct batch_cursor *cursor);

/* After that, finds the spans to leave out of the group. Its last event stays. */
void span_filter_group(struct batch_cursor *cursor);

/* Moves past the spans that are left out at `next_in_group`. Returns whether it has set `sum`. */
bool span_filter_skip(struct batch_cursor *cursor, struct timeline_left_out *sum);

/* The time of the group's last event before one of another cursor, or INT64_MIN. */
int64_t span_filter_last_before(const struct batch_cursor *cursor, const struct decoded *other);

void span_filter_free(struct batch_cursor *cursor);

#endif
