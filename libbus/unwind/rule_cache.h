/*
 * Remembers a word for each of many code addresses, because finding a frame's rule in .eh_frame
 * takes some hundred nanoseconds. Threads and signal handlers share it with no lock and no
 * ordering: an entry stores its key mixed with its value, so one that is half written matches no
 * key. A key has two entries to choose from, and a new key displaces the older one.
 */
#ifndef LIBBUS_UNWIND_RULE_CACHE_H
#define LIBBUS_UNWIND_RULE_CACHE_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#define TBUS_CACHE_INLINE static inline __attribute__((always_inline))
#define TBUS_CACHE_MIX UINT64_C(0x9e3779b97f4a7c15)

struct tbus_cache_set {
    _Alignas(32) struct tbus_cache_entry {
        _Atomic uint64_t check, value;
    } newer, older;
};

/* Calls that lie close together in the code get sets that do, which saves cache lines and pages. */
TBUS_CACHE_INLINE size_t tbus_cache_index(uint64_t address, size_t sets)
{
    return address / 8 % sets;
}

TBUS_CACHE_INLINE uint64_t tbus_cache_entry_get(const struct tbus_cache_entry *entry, uint64_t key)
{
    uint64_t value = atomic_load_explicit(&entry->value, memory_order_relaxed);
    uint64_t check = atomic_load_explicit(&entry->check, memory_order_relaxed);
    return __builtin_expect(check == (key ^ value * TBUS_CACHE_MIX), 1) ? value : 0;
}

/* Returns 0 if the key is not there. */
TBUS_CACHE_INLINE uint64_t tbus_cache_get(const struct tbus_cache_set *set, uint64_t key)
{
    uint64_t value = tbus_cache_entry_get(&set->newer, key);
    return __builtin_expect(value != 0, 1) ? value : tbus_cache_entry_get(&set->older, key);
}

static inline void tbus_cache_put(struct tbus_cache_set *set, uint64_t key, uint64_t value)
{
    uint64_t check = key ^ value * TBUS_CACHE_MIX;
    check = atomic_exchange_explicit(&set->newer.check, check, memory_order_relaxed);
    value = atomic_exchange_explicit(&set->newer.value, value, memory_order_relaxed);
    atomic_store_explicit(&set->older.check, check, memory_order_relaxed);
    atomic_store_explicit(&set->older.value, value, memory_order_relaxed);
}

#endif
