/* Gives the CPUs of all hosts their numbers in a viewer, and draws who runs on them. */
#ifndef TOOLS_EXPORT_CPUS_H
#define TOOLS_EXPORT_CPUS_H

#include "common/map.h"
#include "tools/export/viewer.h"

/* Ready when zeroed but for `viewer`. */
struct cpus {
    struct viewer *viewer;
    struct map by_place; /* by host and real number */
    struct map by_number;
    ARRAY(const char *) hosts;
};

/* `tid` is that of the thread's track. */
void cpus_draw(struct cpus *cpus, const struct cpu_change *change, uint32_t tid);

void cpus_free(struct cpus *cpus);

#endif
