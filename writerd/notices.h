/* writerd's own marks on the timeline, named tracebus.*, such as a break in the clocks. */
#ifndef WRITERD_NOTICES_H
#define WRITERD_NOTICES_H

#include "writerd/drain.h"

enum {
    NOTICES_KEPT = 256,
    NOTICE_TEXT_SIZE = 512,
};

enum notice_type {
    NOTICE_CLOCK_BREAK,
    NOTICE_FILTER,
    NOTICE_SNAPSHOT,
};

struct notice {
    enum notice_type type;
    int64_t at; /* CLOCK_MONOTONIC */
    uint64_t number;
    char text[NOTICE_TEXT_SIZE];
};

/* The latest are kept, so that they can be written again, like a ring's events. */
struct notices {
    struct source source;
    uint64_t added, drained;
    struct notice kept[NOTICES_KEPT];
};

void notices_start(struct notices *notices);

/* `text` is the type's first field, and `number` its second if it has one. */
void notices_add(struct notices *notices, enum notice_type type, int64_t at, const char *text,
                 uint64_t number);

void notices_drain(struct notices *notices, struct drainer *drainer);

/* Writes the earlier ones into a snapshot, except those about other snapshots. */
void notices_repeat(const struct notices *notices, struct drainer *drainer);

/* Writes all that are kept once more. Readers drop the duplicates. */
void notices_rewind(struct notices *notices);

#endif
