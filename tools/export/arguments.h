/*
 * What a viewer lists beside a figure: the event's fields, and what else tracebus knows of it.
 * Wherever the two can meet, our names start with "tracebus.".
 */
#ifndef TOOLS_EXPORT_ARGUMENTS_H
#define TOOLS_EXPORT_ARGUMENTS_H

#include "common/buffer.h"
#include "common/map.h"
#include "libanalysis/spans.h"

enum {
    MAX_ARGUMENTS = TBUS_MAX_WORDS + 6 /* the fields, and a few of our own */
};

/* Empty when zeroed, or when `count` is set to 0. */
struct arguments {
    struct tbus_field_value items[MAX_ARGUMENTS];
    size_t count;
    struct map end_names; /* by the address of a field's name */
    struct buffer frames;
};

void arguments_add_number(struct arguments *list, const char *name, enum tbus_type type,
                          uint64_t bits);
void arguments_add_text(struct arguments *list, const char *name, const char *text);
void arguments_add_fields(struct arguments *list, const struct tbus_event *event);

/* As text, with a line for each frame. */
void arguments_add_stack(struct arguments *list, const struct stack *stack);

/* The fields of `end`, which may be NULL, and the span's flaws. */
void arguments_add_ending(struct arguments *list, const struct span *span,
                          const struct tbus_event *end);

void arguments_free(struct arguments *list);

#endif
