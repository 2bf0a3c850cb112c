/*
 * The private bus of `tracebus record` is named after that process. A descendant that was started
 * without TRACEBUS_BUS, as by `env -i`, can therefore still find it.
 */
#ifndef SHM_RECORDER_H
#define SHM_RECORDER_H

#include "shm/shm.h"

#define TBUS_RECORDER_PREFIX "record-"

/* Names the bus on which the calling process records. Without /proc, the name is random. */
void tbus_recorder_name(struct tbus_bus *bus);

/* Names the bus of the nearest ancestor that records as this user. False if there is none. */
bool tbus_recorder_find(struct tbus_bus *bus);

#endif
