/* Walks a region's table and rings. Its contents may be anything: every step is bounded. */
#ifndef SHM_SURVEY_H
#define SHM_SURVEY_H

#include "shm/layout.h"

/* Returns the entry at `*offset` and moves past it, or NULL at the end. Start at 0. */
struct tbus_entry *tbus_next_entry(uint8_t *table, uint64_t table_size, uint64_t *offset);

/* Makes every site ask libbus again at its next event. */
void tbus_reset_gates(uint8_t *table, uint64_t table_size);

/* A ring, with bounds that were checked once and are kept in private memory. */
struct tbus_ring_map {
    struct tbus_ring *ring;
    uint64_t capacity;
    uint64_t reach; /* bytes from the ring to the end of the mapping */
};

/* Finds the ring at this offset of a heap, or returns false. The first one is at 0. */
bool tbus_ring_at(struct tbus_ring_map *map, uint8_t *heap, uint64_t heap_size, uint64_t offset);

/* The offset of the ring after the one at `offset`, once the region's count announces it. */
uint64_t tbus_ring_next(const struct tbus_ring_map *map, uint64_t offset);

/* The block that holds this position's chunk, and its length in records; or NULL. */
const struct tbus_record *tbus_ring_block(const struct tbus_ring_map *map, uint64_t position,
                                          uint64_t *records);

/* How many records the blocks hold between two positions. */
uint64_t tbus_ring_records_between(const struct tbus_ring_map *map, uint64_t from, uint64_t to);

/* How many events the ring has ever taken. Exact only while its producer stands still. */
uint64_t tbus_ring_written(const struct tbus_ring_map *map);

#endif
