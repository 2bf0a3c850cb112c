/* Walks a region's table and rings. Its contents may be anything: every step is bounded. */
#ifndef SHM_SURVEY_H
#define SHM_SURVEY_H

#include "shm/layout.h"

/* Returns the entry at `*offset` and moves past it, or NULL at the end. Start at 0. */
struct tbus_entry *tbus_next_entry(uint8_t *table, uint64_t table_size, uint64_t *offset);

/* Makes every site ask libbus again at its next event. */
void tbus_reset_gates(uint8_t *table, uint64_t table_size);

/* Returns the ring at `*offset`, with its checked capacity, and moves past it; or NULL. */
struct tbus_ring *tbus_next_ring(struct tbus_region *region, uint64_t region_size, uint64_t *offset,
                                 uint64_t *capacity);

/* How many events the ring has ever taken. Exact only while its producer stands still. */
uint64_t tbus_ring_written(const struct tbus_ring *ring, uint64_t capacity);

#endif
