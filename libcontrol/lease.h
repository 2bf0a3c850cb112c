/* Holding a struct tbus_lease. Only the main thread may, as it takes over its robust futex list. */
#ifndef LIBCONTROL_LEASE_H
#define LIBCONTROL_LEASE_H

#include "shm/layout.h"

/* The caller holds the lock that goes with the lease, and keeps it mapped until lease_drop_all().
 */
void lease_take(struct tbus_lease *lease);

void lease_drop_all(void);

#endif
