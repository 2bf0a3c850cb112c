/* Learns what an input holds from its catalogs, without reading an event. */
#ifndef LIBSEGMENT_READER_SURVEY_H
#define LIBSEGMENT_READER_SURVEY_H

#include "libsegment/reader/inventory.h"

/* See timeline_survey(). */
void survey_inventory(struct inventory *inventory, struct timeline_survey *survey);

#endif
