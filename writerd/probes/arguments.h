/* A probe's arguments: how the kernel is told to fetch them, and how they become fields. */
#ifndef WRITERD_PROBES_ARGUMENTS_H
#define WRITERD_PROBES_ARGUMENTS_H

#include "common/kinds.h"
#include "writerd/probes/points.h"

enum {
    PROBE_STRING_SIZE = 512, /* the most that the kernel copies as one array */
};

struct probe_argument {
    unsigned number;
    unsigned size; /* in bytes */
};

/* The fields of a span's begin or end. */
struct probe_arguments {
    uint32_t count;
    struct probe_argument arguments[SPEC_MAX_FIELDS];
    struct tbus_field fields[SPEC_MAX_FIELDS];
};

/* What the kernel fetched at one hit. */
struct probe_values {
    uint64_t stack_pointer, return_address; /* for a function, as they were at its entry */
    bool is_stepped;
    bool meets_condition;
    uint64_t words[SPEC_MAX_FIELDS];
    uint32_t blob_size;
    char blob[SPEC_MAX_STRINGS * PROBE_STRING_SIZE];
};

/*
 * Takes the arguments that were asked for; or if none were, all of a USDT probe's that can be
 * fetched at each of its points. Returns -1, or the number of one that was asked for in vain.
 */
int arguments_choose(struct probe_arguments *chosen, const struct span_spec *spec,
                     enum span_side side, const struct probe_points *points);

/*
 * The arguments of a line in uprobe_events, of which the first is named "base"; or NULL. Free it.
 */
char *arguments_fetch_text(const struct probe_arguments *chosen, const struct probe_point *point);

/* `raw` starts at "base". False if it is too short. */
bool arguments_read(const struct probe_arguments *chosen, const uint8_t *raw, size_t size,
                    struct probe_values *values);

#endif
