/* The CPUs that are online. */
#ifndef WRITERD_KERNEL_CPUS_H
#define WRITERD_KERNEL_CPUS_H

#include <stdbool.h>
#include <stdint.h>

#include "common/alloc.h"

struct online_cpu {
    uint32_t number;
    uint64_t generation; /* changes when it goes offline and comes back */
};

struct cpu_list {
    ARRAY(struct online_cpu) online;
};

/* Free its `online.items`. */
struct cpu_list cpus_online(void);

/*
 * Whether a CPU has come online since the list was made, perhaps after going offline as it does in
 * a suspend. The kernel then has no perf event on that CPU, and does not say so.
 */
bool cpus_have_arrived(const struct cpu_list *known);

#endif
