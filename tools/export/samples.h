/* A CPU sample as a stack of names. */
#ifndef TOOLS_EXPORT_SAMPLES_H
#define TOOLS_EXPORT_SAMPLES_H

#include "common/map.h"
#include "libanalysis/input.h"

/* Empty when zeroed. */
struct sample_reader {
    struct stack stack;
    struct map names; /* that it has made, by their hash */
};

/*
 * The program's frames and, if the thread was in the kernel, one more that says where. The stack is
 * valid until the next call, and its names until sample_reader_free().
 */
const struct stack *sample_stack(struct sample_reader *reader, struct input *input,
                                 const struct tbus_event *sample);

/* "[WHAT: DETAIL]", or "[WHAT]" for an empty detail. It lasts until sample_reader_free(). */
const char *bracketed_name(struct sample_reader *reader, const char *what, const char *detail,
                           size_t detail_size);

void sample_reader_free(struct sample_reader *reader);

#endif
