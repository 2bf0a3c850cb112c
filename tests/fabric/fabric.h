/*
 * Writes segments directly, for inputs that no real run gives on demand: any time, host or fault.
 */
#ifndef TESTS_FABRIC_FABRIC_H
#define TESTS_FABRIC_FABRIC_H

#include <stdio.h>

#include "libsegment/composer.h"
#include "libsegment/pack.h"

/* Every source has these sites. The first ones have the number of their kind. */
enum fabric_site {
    SITE_EVERY_TYPE = TBUS_KIND_LOST,
    SITE_REAL_COUNTER,
    SITE_FUNCTION_BEGIN,
    SITE_FUNCTION_END,
    SITE_NOTICE,
    SITE_TASK,
    SITE_COUNT
};

#define FABRIC_WALL (INT64_C(1700000000) * SECOND) /* the wall clock when the host booted */

/* Zero it, and then set the members before `packer` as need be. */
struct fabric {
    struct origin origin;
    struct clockmap clock;
    bool compress;

    struct packer packer;
    struct composer composer;
    struct buffer block;
    FILE *file;
};

/* A fabric whose clock has two ticks a nanosecond, from zero. */
struct fabric *fabric_new(const char *host);
void fabric_free(struct fabric *fabric);

/* Adds a sample of that clock. */
void fabric_sample(struct fabric *fabric, int64_t monotonic, int64_t wall_at_boot);

void fabric_open(struct fabric *fabric, const char *path_format, ...)
    __attribute__((format(printf, 2, 3)));
void fabric_close(struct fabric *fabric, bool seal);

/* Seals it with a trailer that says no more than one of version 1. */
void fabric_close_without_outline(struct fabric *fabric);

uint32_t fabric_shape(uint32_t site);
uint32_t fabric_scope_end(uint32_t site);
uint32_t fabric_named_end(uint32_t site);

/* The header of a stream's first batch. The source is its own process, with its id as its pid. */
struct batch fabric_stream(uint64_t source, uint32_t stream, uint32_t thread);

/* These write batches that start at `batch->from`, and move that past them. */
void fabric_events(struct fabric *fabric, struct batch *batch, const struct pack_event *events,
                   size_t count);
void fabric_loss(struct fabric *fabric, struct batch *batch, uint64_t ticks, enum tbus_loss reason,
                 struct stream_place size);
void fabric_loss_between(struct fabric *fabric, struct batch *batch, uint64_t first_ticks,
                         uint64_t last_ticks, enum tbus_loss reason, struct stream_place size);
void fabric_exit(struct fabric *fabric, struct batch *batch, uint64_t ticks);

/* One event whose words all have this value. */
void fabric_event(struct fabric *fabric, struct batch *batch, uint64_t ticks, uint32_t shape,
                  uint64_t value);

/* Calls `each` for every event of a body that is not compressed. False if it is malformed. */
bool fabric_unpack(const struct batch *batch, const uint8_t *body,
                   void (*each)(void *context, const struct pack_event *event), void *context);

/* Writes a batch just as it is given. */
void fabric_raw(struct fabric *fabric, const struct batch *batch, const uint8_t *body);

#endif
