/* The private buses of `tracebus record` jobs that were killed. No writerd will come for them. */
#ifndef LIBCONTROL_ABANDONED_H
#define LIBCONTROL_ABANDONED_H

#include <stdint.h>

/*
 * Removes this user's oldest ones until the rest are within a cap; those stay for `writerd --once`.
 * Returns how many events went with them that no segment reports.
 */
uint64_t abandoned_buses_trim(void);

#endif
