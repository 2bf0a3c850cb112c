/* The producers on the bus: finds them, notices their death, and frees what they leave. */
#ifndef WRITERD_ROSTER_H
#define WRITERD_ROSTER_H

#include "common/alloc.h"
#include "libcontrol/clocks.h"
#include "shm/leftovers.h"
#include "writerd/producer.h"

typedef ARRAY(struct producer *) producer_list;

struct roster {
    const struct tbus_bus *bus;
    struct clocks *clocks;
    producer_list producers;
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

void roster_start(struct roster *roster, const struct tbus_bus *bus, struct clocks *clocks);

void roster_add(struct roster *roster, struct producer *producer);

enum roster_reach {
    ROSTER_ACTIVE, /* those that have been writing, and the young and the dead */
    ROSTER_ALL,
    ROSTER_THOROUGH, /* and probes them, whether due or not */
};

/*
 * Finds new regions, and lists those within reach in `active`. Finds their new rings, and probes
 * those that are due. Returns whether a new ring has appeared.
 */
bool roster_update(struct roster *roster, int64_t now, enum roster_reach reach);

/* Removes the dead producers whose every event is stored. */
void roster_reclaim(struct roster *roster);

/* Removes a producer and its region, whatever is left in it. It must have no receipt outstanding.
 */
void roster_discard(struct roster *roster, size_t index);

/* Keeps the dead within the cap. No receipt may be out. Returns false if it must be tried again. */
bool roster_evict(struct roster *roster, int control_fd, struct tbus_leftover_cap cap);

/* After a recovery: it is now known what became of every write. */
void roster_forget_writes(struct roster *roster, enum tbus_write write);

/* For a batch that recovery has found: moves its stream past it, or notes it as copied. */
void roster_note_stored(struct roster *roster, const struct batch *batch, enum tbus_write write);

/* Sends every stream back to what is stored. */
void roster_rewind(struct roster *roster, bool stored_has_vanished);

void roster_free(struct roster *roster);

#endif
