#include "common/map.h"

#include "common/alloc.h"

static size_t home_of(const struct map *map, uint64_t a, uint64_t b)
{
    uint64_t hash = (a ^ (a >> 32)) * 0x9e3779b97f4a7c15U + b;
    hash = (hash ^ (hash >> 29)) * 0xbf58476d1ce4e5b9U;
    return (hash ^ (hash >> 32)) & (map->capacity - 1);
}

/* The entry that holds the key, or the free one where it belongs. */
static struct map_entry *probe(const struct map *map, uint64_t a, uint64_t b)
{
    for (size_t at = home_of(map, a, b);; at = (at + 1) & (map->capacity - 1)) {
        struct map_entry *entry = &map->entries[at];
        if (!entry->value || (entry->key[0] == a && entry->key[1] == b))
            return entry;
    }
}

static void grow(struct map *map)
{
    struct map old = *map;
    map->capacity = old.capacity ? old.capacity * 2 : 8;
    map->entries = xcalloc(map->capacity, sizeof *map->entries);
    map_for_each (entry, &old)
        *probe(map, entry->key[0], entry->key[1]) = *entry;
    free(old.entries);
}

void *map_get(const struct map *map, uint64_t a, uint64_t b)
{
    return map->count ? probe(map, a, b)->value : NULL;
}

void map_put(struct map *map, uint64_t a, uint64_t b, void *value)
{
    if (map->count * 2 >= map->capacity)
        grow(map);
    struct map_entry *entry = probe(map, a, b);
    map->count += !entry->value;
    *entry = (struct map_entry){{a, b}, value};
}

void *map_remove(struct map *map, uint64_t a, uint64_t b)
{
    struct map_entry *entry = map->count ? probe(map, a, b) : NULL;
    if (!entry || !entry->value)
        return NULL;
    void *value = entry->value;

    /* Pull later entries back over the hole, so that probing needs no tombstones. */
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(entry - map->entries);
    for (size_t at = (hole + 1) & mask; map->entries[at].value; at = (at + 1) & mask) {
        size_t home = home_of(map, map->entries[at].key[0], map->entries[at].key[1]);
        if (((at - home) & mask) >= ((at - hole) & mask)) {
            map->entries[hole] = map->entries[at];
            hole = at;
        }
    }
    map->entries[hole].value = NULL;
    map->count--;
    return value;
}

void map_free(struct map *map)
{
    free(map->entries);
    *map = (struct map){0};
}

struct map_entry *map_next(const struct map *map, struct map_entry *from)
{
    for (size_t at = from ? (size_t)(from - map->entries) : 0; at < map->capacity; at++)
        if (map->entries[at].value)
            return &map->entries[at];
    return NULL;
}
