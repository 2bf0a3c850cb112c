/* The value of --span, taken apart. docs/probes.md has the grammar. */
#ifndef WRITERD_PROBES_SPEC_H
#define WRITERD_PROBES_SPEC_H

#include <stdbool.h>

enum {
    SPEC_MAX_FIELDS = 12, /* on a begin, and on an end; a USDT probe has at most that many */
    SPEC_MAX_STRINGS = 3, /* the kernel limits the size of a record */
    SPEC_FUNCTION_ARGUMENTS = 6,
};

enum argument_type {
    ARGUMENT_DEFAULT,
    ARGUMENT_STR,
    ARGUMENT_INT,
    ARGUMENT_UINT,
    ARGUMENT_LONG,
    ARGUMENT_ULONG,
    ARGUMENT_PTR,
};

enum span_side {
    SIDE_BEGIN,
    SIDE_END,
    SIDE_COUNT,
};

struct field_request {
    char *name; /* NULL if this argument was not asked for */
    enum argument_type type;
};

struct span_spec {
    char *name;
    char *function;           /* NULL for a pair of USDT probes */
    char *probes[SIDE_COUNT]; /* each as PROVIDER:PROBE */
    bool has_fields;
    /* By the argument's number. The first of a function's end is its result. */
    struct field_request fields[SIDE_COUNT][SPEC_MAX_FIELDS];
};

/* Returns NULL, or what is wrong and how to mend it. span_spec_free() is due either way. */
const char *span_spec_parse(struct span_spec *spec, const char *text);
void span_spec_free(struct span_spec *spec);

#endif
