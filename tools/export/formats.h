/* The export formats. One that shows spans needs an input that was opened with `pairs` set. */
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

static inline int64_t loss_start_in_window(const struct input *input, const struct tbus_event *loss)
{
    int64_t start = export_start(input);
    start = loss->as.lost.start > start ? loss->as.lost.start : start;
    return start < loss->ts ? start : loss->ts;
}

/* The options that only some formats have. */
struct export_choices {
    bool stacks, on_cpu, off_cpu;
    bool no_causes;
};

void export_perfetto(struct input *input, struct output *out, const struct export_choices *choices);
void export_chrome(struct input *input, struct output *out, const struct export_choices *choices);
void export_folded(struct input *input, struct output *out, const struct export_choices *choices);
void export_otlp(struct input *input, struct output *out, const struct export_choices *choices);

/* Fills the draft folder of tools/export/draft.h. */
void export_ctf(struct input *input);

/* Whether export_ctf() could have made a file of that name. */
bool is_ctf_file_name(const char *name);

#endif
