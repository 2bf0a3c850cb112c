/*
 * While nothing stores them, dead processes' regions wait in /dev/shm. They are kept within a
 * quarter of it: the oldest go, and their events are counted on the bus.
 */
#ifndef SHM_LEFTOVERS_H
#define SHM_LEFTOVERS_H

#include "shm/shm.h"

/* For a new process. It evicts only if there is no writerd. */
void tbus_sweep_leftovers(const struct tbus_bus *bus);

/* For a writerd that cannot write, or under TBUS_LOCK_SWEEP. `gone`, unless NULL, hears of each. */
void tbus_evict_leftovers(const struct tbus_bus *bus, int control_fd,
                          void (*gone)(void *context, uint64_t id), void *context);

#endif
