#include "shm/survey.h"

#include <sys/param.h>

struct tbus_entry *tbus_next_entry(uint8_t *table, uint64_t table_size, uint64_t *offset)
{
    if (*offset == 0)
        *offset = TBUS_FIRST_SITE * TBUS_ENTRY_UNIT;
    if (*offset + sizeof(struct tbus_entry) > table_size)
        return NULL;
    struct tbus_entry *entry = (struct tbus_entry *)(table + *offset);
    uint32_t size = atomic_load(&entry->size);
    if (size < sizeof *entry || size % TBUS_ENTRY_UNIT || size > table_size - *offset)
        return NULL;
    *offset += size;
    return entry;
}

/* Sequentially consistent, as is the recheck in set_gate(): one of the two sees the other. */
void tbus_reset_gates(uint8_t *table, uint64_t table_size)
{
    uint64_t offset = 0;
    for (struct tbus_entry *entry; (entry = tbus_next_entry(table, table_size, &offset));)
        atomic_store(&entry->gate, 0);
}

bool tbus_ring_at(struct tbus_ring_map *map, uint8_t *heap, uint64_t heap_size, uint64_t offset)
{
    if (offset % TBUS_HEAP_UNIT || offset > heap_size || heap_size - offset < TBUS_HEAP_UNIT ||
        (uintptr_t)heap % TBUS_HEAP_UNIT)
        return false;
    struct tbus_ring *ring = (struct tbus_ring *)(heap + offset);
    uint64_t records = __atomic_load_n(&ring->capacity, __ATOMIC_RELAXED);
    *map = (struct tbus_ring_map){ring, records, heap_size - offset};
    return records >= TBUS_MIN_RING_SIZE / sizeof(struct tbus_record) && powerof2(records) &&
           records <= TBUS_MAX_RING_SIZE / sizeof(struct tbus_record);
}

uint64_t tbus_ring_next(const struct tbus_ring_map *map, uint64_t offset)
{
    uint64_t distance = atomic_load_explicit(&map->ring->next, memory_order_relaxed);
    return distance > 0 && distance < map->reach ? offset + distance : UINT64_MAX;
}

const struct tbus_record *tbus_ring_block(const struct tbus_ring_map *map, uint64_t position,
                                          uint64_t *records)
{
    uint64_t chunk = tbus_chunk_records(map->capacity);
    /* Relaxed: it was stored before the head that led the caller to this position. */
    uint32_t block = atomic_load_explicit(&map->ring->blocks[position / chunk % TBUS_RING_SLOTS],
                                          memory_order_relaxed);
    uint64_t distance = tbus_block_distance(block), length = tbus_block_records(block);
    bool sound = distance > 0 && length <= chunk &&
                 distance + length * sizeof(struct tbus_record) <= map->reach;
    *records = sound ? length : 0;
    return sound ? (const struct tbus_record *)((const uint8_t *)map->ring + distance) : NULL;
}

uint64_t tbus_ring_records_between(const struct tbus_ring_map *map, uint64_t from, uint64_t to)
{
    uint64_t chunk = tbus_chunk_records(map->capacity), sum = 0, records;
    uint64_t start = from - from % chunk;
    for (int slot = 0; slot < TBUS_RING_SLOTS && start < to; slot++, start += chunk) {
        tbus_ring_block(map, start, &records);
        uint64_t first = MAX(from, start), end = MIN(to, start + records);
        sum += end > first ? end - first : 0;
    }
    return sum;
}

uint64_t tbus_ring_written(const struct tbus_ring_map *map)
{
    /* Acquire: the partner is the release in tbus_publish(). */
    uint64_t head = atomic_load_explicit(&map->ring->head, memory_order_acquire);
    if (head == 0)
        return 0;
    uint64_t length, written = 0;
    const struct tbus_record *records = tbus_ring_block(map, head - 1, &length);
    uint64_t end = MIN(length, (head - 1) % tbus_chunk_records(map->capacity) + 1);
    for (uint64_t at = 0; at < end;) {
        uint64_t tag = records[at].tag;
        if (tag == TBUS_SHAPE_PAD)
            break;
        if (tag == TBUS_SHAPE_SYNC && at + TBUS_SYNC_RECORDS <= length) {
            written = ((const struct tbus_sync *)&records[at])->written;
            at += TBUS_SYNC_RECORDS;
        } else {
            written++;
            at += tbus_event_records(tbus_shape_words((uint32_t)tag), (uint32_t)(tag >> 48));
        }
    }
    return written;
}
