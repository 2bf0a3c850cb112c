/* Adds to the region's table and finds things in it, with no lock and no system call. */
#include "libbus/state.h"
#include "shm/survey.h"

uint64_t tbus_hash(uint64_t hash, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3U;
    return tbus_mix(hash + size + 1);
}

static _Atomic uint32_t *bucket_of(struct tbus_presence *process, uint64_t hash)
{
    return &process->buckets[hash % TBUS_TABLE_BUCKETS];
}

/* The links lie in memory that the program may have wrecked, so each one is checked. */
struct tbus_entry *tbus_table_find(uint64_t hash)
{
    struct tbus_presence *process = tbus_ready_process();
    if (!process)
        return NULL;
    /* Acquire: the partner is the release in tbus_table_publish(). */
    uint32_t offset = atomic_load_explicit(bucket_of(process, hash), memory_order_acquire);
    uint32_t reserved = atomic_load(&process->table_reserved);
    for (uint32_t steps = reserved / sizeof(struct tbus_entry); offset && steps; steps--) {
        if (offset % TBUS_ENTRY_UNIT || offset > reserved - sizeof(struct tbus_entry))
            break;
        struct tbus_entry *entry = (struct tbus_entry *)(process->table + offset);
        if (entry->hash == hash)
            return entry;
        offset = entry->chain;
    }
    return NULL;
}

struct tbus_entry *tbus_table_claim(uint64_t hash, size_t payload_size)
{
    struct tbus_presence *process = tbus_ready_process();
    if (!process)
        return NULL;
    uint8_t *table = process->table;
    uint32_t size = (uint32_t)(sizeof(struct tbus_entry) + payload_size + TBUS_ENTRY_UNIT - 1) &
                    ~(TBUS_ENTRY_UNIT - 1U);
    /* Whoever walks the table reads the header after the last entry: that must be backed too. */
    uint32_t room = atomic_load(&process->table_reserved) - (uint32_t)sizeof(struct tbus_entry);
    uint64_t offset = atomic_load(&process->table_used);
    for (;;) {
        while (tbus_next_entry(table, room, &offset))
            continue;
        if (payload_size > TBUS_MAX_PAYLOAD || offset + size > room)
            return NULL;
        struct tbus_entry *entry = (struct tbus_entry *)(table + offset);
        if (atomic_compare_exchange_strong(&entry->size, &(uint32_t){0}, size)) {
            atomic_store(&process->table_used, (uint32_t)offset + size);
            entry->hash = hash;
            entry->payload_size = (uint32_t)payload_size;
            return entry;
        }
        /* Another thread was faster, unless what stands here is no entry at all. */
        if (!tbus_next_entry(table, room, &offset))
            return NULL;
    }
}

void tbus_table_publish(struct tbus_entry *entry, uint32_t type)
{
    /* Release: the partners are the acquires in view_read_entry() and tbus_table_find(). */
    atomic_store_explicit(&entry->type, type, memory_order_release);
    struct tbus_presence *process = tbus_ready_process();
    uintptr_t offset = process ? (uintptr_t)entry - (uintptr_t)process->table : 0;
    if (!process || offset >= process->table_size)
        return;
    _Atomic uint32_t *bucket = bucket_of(process, entry->hash);
    uint32_t first = atomic_load_explicit(bucket, memory_order_relaxed);
    do {
        entry->chain = first;
    } while (!atomic_compare_exchange_weak_explicit(bucket, &first, (uint32_t)offset,
                                                    memory_order_release, memory_order_relaxed));
}
