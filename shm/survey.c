#include "shm/survey.h"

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

struct tbus_ring *tbus_next_ring(struct tbus_region *region, uint64_t region_size, uint64_t *offset,
                                 uint64_t *capacity)
{
    if (*offset % _Alignof(struct tbus_ring) || *offset > region_size ||
        region_size - *offset < sizeof(struct tbus_ring))
        return NULL;
    struct tbus_ring *ring = (struct tbus_ring *)((uint8_t *)region + *offset);
    uint64_t records = __atomic_load_n(&ring->capacity, __ATOMIC_RELAXED);
    uint64_t room = (region_size - *offset - sizeof *ring) / sizeof(struct tbus_record);
    if (records < TBUS_MIN_RING_SIZE / sizeof(struct tbus_record) || records & (records - 1) ||
        records > TBUS_MAX_RING_SIZE / sizeof(struct tbus_record) || records > room)
        return NULL;
    *offset += sizeof *ring + records * sizeof(struct tbus_record);
    *capacity = records;
    return ring;
}

uint64_t tbus_ring_written(const struct tbus_ring *ring, uint64_t capacity)
{
    /* Acquire: the partner is the release in tbus_publish(). */
    uint64_t head = atomic_load_explicit(&ring->head, memory_order_acquire);
    if (head == 0)
        return 0;
    uint64_t chunk = tbus_chunk_records(capacity);
    const struct tbus_record *records = &ring->records[(head - 1) & ~(chunk - 1) & (capacity - 1)];
    uint64_t written = 0;
    for (uint64_t at = 0; at <= (head - 1) % chunk;) {
        uint64_t tag = records[at].tag;
        if (tag == TBUS_SHAPE_PAD)
            break;
        if (tag == TBUS_SHAPE_SYNC && at + TBUS_SYNC_RECORDS <= chunk) {
            written = ((const struct tbus_sync *)&records[at])->written;
            at += TBUS_SYNC_RECORDS;
        } else {
            written++;
            at += tbus_event_records(tbus_shape_words((uint32_t)tag), (uint32_t)(tag >> 48));
        }
    }
    return written;
}
