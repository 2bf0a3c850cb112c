/* The producers on the bus: finds them, notices their death, and frees what they leave. */
#ifndef WRITERD_PRODUCER_SET_H
#define WRITERD_PRODUCER_SET_H

#include "common/alloc.h"
#include "libcontrol/clocks.h"
#include "shm/leftovers.h"
#include "writerd/producer.h"

typedef ARRAY(struct producer *) producer_list;

#define COLLECTOR_PATIENCE (5 * SECOND) /* for one that has been stopped */

struct producer_set {
    const struct tbus_bus *bus;
    struct clocks *clocks;
    producer_list all;
    producer_list active; /* as of the last update; empty once one has been discarded */
    struct map by_id;
    struct map
        refused; /* regions of another version, and those that a read-only reader has finished */
    size_t most; /* that our descriptors allow */
    uint32_t regions_made;
    int64_t scan_at;
    int64_t spared_from;    /* those that died at this time or later are not reclaimed yet */
    bool has_young_or_dead; /* some are young or dead, and so need looking at though they are not
                               active */
    bool read_only;         /* the regions are someone else's to remove: we only forget them */
};

void producer_set_start(struct producer_set *producers, const struct tbus_bus *bus,
                        struct clocks *clocks);

void producer_set_add(struct producer_set *producers, struct producer *producer);

enum scan_reach {
    SCAN_ACTIVE, /* those that have been writing, and the young and the dead */
    SCAN_ALL,
    SCAN_THOROUGH, /* and probes them, whether due or not */
};

/*
 * Finds new regions, and lists those within reach in `active`. Finds their new rings, and probes
 * those that are due. Returns whether a new ring has appeared.
 */
bool producer_set_update(struct producer_set *producers, int64_t now, enum scan_reach reach);

/* Removes the dead producers whose every event is stored. */
void producer_set_reclaim(struct producer_set *producers);

/*
 * Removes a producer and its region, whatever is left in it. It must have no receipt outstanding.
 */
void producer_set_discard(struct producer_set *producers, size_t index);

/* Keeps the dead within the cap. No receipt may be out. Returns false if it must be tried again. */
bool producer_set_evict(struct producer_set *producers, int control_fd,
                        struct tbus_leftover_cap cap);

/* After a recovery: it is now known what became of every write. */
void producer_set_forget_writes(struct producer_set *producers, enum tbus_write write);

/* For a batch that recovery has found: moves its stream past it, or notes it as copied. */
void producer_set_note_stored(struct producer_set *producers, const struct batch *batch,
                              enum tbus_write write);

/* Sends every stream back to what is stored. */
void producer_set_rewind(struct producer_set *producers, bool stored_has_vanished);

void producer_set_free(struct producer_set *producers);

#endif
