/* What `tracebus explain` says of each slow span in an input, for an export to attach. */
#ifndef TOOLS_EXPORT_CAUSES_H
#define TOOLS_EXPORT_CAUSES_H

#include "common/map.h"
#include "libanalysis/spans.h"

/* Empty when zeroed. */
struct slow_spans {
    struct map sentences;
};

/* Reads the input's files twice more, and leaves the input itself unread. */
void slow_spans_explain(struct slow_spans *slow, const struct input *input);

/* The sentence for a span that has closed, or NULL. */
const char *slow_spans_find(const struct slow_spans *slow, const struct span *span);

void slow_spans_free(struct slow_spans *slow);

#endif
