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

/* --keep-slow: stores the slow requests and a sample of the others. The rules must outlive it. */
struct mode *keep_slow_mode(const struct tbus_slow_rule rules[TBUS_MAX_SLOW_RULES]);

#endif
