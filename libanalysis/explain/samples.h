/* Names the code that CPU samples point to. */
#ifndef LIBANALYSIS_EXPLAIN_SAMPLES_H
#define LIBANALYSIS_EXPLAIN_SAMPLES_H

#include "libanalysis/explain/cause.h"

typedef ARRAY(const struct part *) part_list;

/* Fills in a link's evidence from the samples beneath some running parts. */
void samples_describe(struct cause_link *link, const part_list *running, bool compares);

#endif
