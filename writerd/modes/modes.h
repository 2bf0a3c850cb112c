/* The modes. A process runs one, once, so each keeps its state in static memory. */
#ifndef WRITERD_MODES_MODES_H
#define WRITERD_MODES_MODES_H

#include "writerd/mode.h"

/* Stores every event as it comes, and frees its room in the ring. */
struct mode *drain_mode(void);

/* --flight: lets the rings overwrite, and stores their history at each trigger. */
struct mode *flight_mode(void);

/* --collect: reads from now on, beside any writerd, and takes nothing away. */
struct mode *collect_mode(void);

#endif
