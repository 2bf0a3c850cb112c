/* The export formats. Each reads all of an input that was opened with `pairs` set, if it shows
 * spans. */
#ifndef TOOLS_EXPORT_FORMATS_H
#define TOOLS_EXPORT_FORMATS_H

#include "tools/input.h"
#include "tools/output.h"

#define LOSS_EVENT_NAME "tracebus.lost"

/* Where the window starts, or 0 if the input covers no time. */
static inline int64_t export_start(const struct input *input)
{
    int64_t from, to;
    input_window(input, &from, &to);
    return from > 0 && from <= to ? from : 0;
}

void export_perfetto(struct input *input, struct output *out);
void export_chrome(struct input *input, struct output *out);
void export_folded(struct input *input, struct output *out);
void export_folded_stacks(struct input *input, struct output *out);

/* Fills the draft folder of tools/export/draft.h. */
void export_ctf(struct input *input);

/* Whether export_ctf() could have made a file of that name. */
bool is_ctf_file_name(const char *name);

#endif
