/* Holding a struct tbus_lease. Only the main thread may, as it takes over its robust futex list. */
#ifndef SHM_LEASE_H
#define SHM_LEASE_H

#include "shm/layout.h"

/* The caller holds the lock that goes with the lease, and keeps it mapped until
 * tbus_lease_drop_all().
 */
void tbus_lease_take(struct tbus_lease *lease);

void tbus_lease_drop_all(void);

#endif
