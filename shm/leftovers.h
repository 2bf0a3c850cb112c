/*
 * The regions of dead processes wait in /dev/shm until they are stored. Past a cap, those that
 * died first are evicted: their events are counted on the bus, and their memory is freed.
 */
#ifndef SHM_LEFTOVERS_H
#define SHM_LEFTOVERS_H

#include "shm/memory.h"

struct tbus_leftover_cap {
    uint64_t bytes;
    uint64_t regions;
};

/* For a process that is about to make its region. It evicts if the bus is short of memory. */
void tbus_sweep_leftovers(const struct tbus_bus *bus, const struct tbus_cgroup *cgroup);

/*
 * Evicts down to the cap, among the regions on which nobody holds TBUS_LOCK_READING. The caller
 * holds TBUS_LOCK_SWEEP through `control_fd`.
 */
void tbus_evict_leftovers(const struct tbus_bus *bus, int control_fd, struct tbus_leftover_cap cap);

/* Frees the spare part of a dead region's heap, and notes when the region was first found dead. */
void tbus_trim_leftover(int fd);

#endif
