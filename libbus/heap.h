/* What region.c and heap.c share. All of it is set-up. */
#ifndef LIBBUS_HEAP_H
#define LIBBUS_HEAP_H

#include "libbus/state.h"

#pragma GCC visibility push(hidden)

enum {
    TBUS_LARGEST_PAGE = 64 << 10 /* mappings grow by multiples of this */
};

static inline const struct tbus_bus *tbus_own_bus(void)
{
    return &tbus_program.config.bus;
}

static inline uint64_t tbus_heap_start(const struct tbus_presence *process)
{
    return TBUS_TABLE_OFFSET + process->table_size;
}

bool tbus_has_room(enum tbus_purpose purpose, uint64_t size);

/* Extends the part that starts at `start` and is mapped up to `end`, so that it reaches `to`. */
bool tbus_extend_mapping(const struct tbus_presence *process, uint64_t start, uint64_t end,
                         uint64_t to);

/* Under a limit on address space, a region takes little of what the program may need. */
uint64_t tbus_address_space_share(void);

/* 0 unless rings are to be reserved whole. */
uint64_t tbus_chosen_ring_size(void);

#pragma GCC visibility pop

#endif
