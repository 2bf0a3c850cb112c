/* Leaves whole nested spans out of a cursor's events, as timeline_filter_spans() describes. */
#ifndef LIBSEGMENT_READER_SPAN_FILTER_H
#define LIBSEGMENT_READER_SPAN_FILTER_H

#include "libsegment/reader/batch_cursor.h"

/* Thins out the events from `cursor->ahead` to `end`, and returns their new end. One remains. */
struct decoded *span_filter_apply(struct batch_cursor *cursor, struct decoded *end);

#endif
