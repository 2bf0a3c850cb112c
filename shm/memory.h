/*
 * How much memory a bus may take. Two things bound it: /dev/shm, which it shares with other
 * programs, and the memory limit of the caller's cgroup, past which the kernel kills instead of
 * failing a call. Nothing is booked in advance, so no death can leave a wrong balance: each caller
 * measures what is in use, and then takes a small step.
 */
#ifndef SHM_MEMORY_H
#define SHM_MEMORY_H

#include "shm/shm.h"

/* The cgroup, at or above the caller's, that has the lowest memory limit. */
struct tbus_cgroup {
    uint64_t limit; /* 0 if there is none */
    char stat_path[384];
};

void tbus_cgroup_find(struct tbus_cgroup *cgroup);

/* What memory is wanted for. The more it is needed, the fuller the bus may be. */
enum tbus_purpose {
    TBUS_FOR_IDLE,     /* spare blocks for a process that has not been busy yet */
    TBUS_FOR_OPENING,  /* the same, within tbus_open() */
    TBUS_FOR_LEFTOVER, /* keeping the regions of dead processes */
    TBUS_FOR_GROWTH,   /* a busy ring, or one of a size that the user chose */
    TBUS_FOR_JOINING,  /* the least that a process or a thread can work with */
};

/* How many of the `wanted` bytes the bus may take now. Negative if it holds too much already. */
int64_t tbus_memory_room(const struct tbus_bus *bus, const struct tbus_cgroup *cgroup,
                         enum tbus_purpose purpose, uint64_t wanted);

/* The most that a bus could hold for this purpose, if nobody else used any memory. */
uint64_t tbus_memory_cap(const struct tbus_cgroup *cgroup, enum tbus_purpose purpose);

/* Backs a part of a writable mapping, so that touching it can never raise SIGBUS. */
bool tbus_populate(void *mapping, uint64_t from, uint64_t to);

/* One side's mapping of a region's heap, with bounds that it keeps in private memory. */
struct tbus_heap_map {
    const struct tbus_bus *bus;
    const struct tbus_cgroup *cgroup;
    struct tbus_region *region;
    uint64_t start, end; /* offsets in the region */
};

/* How many bytes of the heap are backed and unused. */
uint64_t tbus_heap_spare(const struct tbus_region *region);

/*
 * Backs more of the heap, until `spare` bytes are unused or it ends. The producer and writerd may
 * both do so at once. Returns false if the memory was refused.
 */
bool tbus_heap_refill(const struct tbus_heap_map *heap, enum tbus_purpose purpose, uint64_t spare);

/* The spare that a process has earned by how fast its rings have grown; 0 if they never did. */
uint64_t tbus_heap_demand(const struct tbus_region *region);

#endif
