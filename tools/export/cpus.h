/* Turns the switches of the traced threads, some of them missing, into a sound history a CPU. */
#ifndef TOOLS_EXPORT_CPUS_H
#define TOOLS_EXPORT_CPUS_H

#include "common/map.h"
#include "tools/export/viewer.h"

/* A thread. Its owner sets the first three members and keeps `last_seen` current. */
struct runner {
    int64_t first_seen;
    int64_t last_seen;
    uint32_t tid;
    bool has_switched;
    struct cpu *on; /* NULL while it is off every CPU */
};

/* Ready when zeroed but for `viewer`. */
struct cpus {
    struct viewer *viewer;
    int64_t window_end;  /* if the window stops short of the input's end */
    struct map by_place; /* by host and real number */
    struct map by_number;
    ARRAY(const char *) hosts;
};

void cpus_switch(struct cpus *cpus, struct runner *runner, const struct tbus_event *event);

/* Takes a thread that will not be seen again off its CPU: no switch marks an exit. */
void cpus_release(struct cpus *cpus, struct runner *runner, bool exited);

void cpus_free(struct cpus *cpus);

#endif
