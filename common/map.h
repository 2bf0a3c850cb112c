/* A hash map from a pair of integers to a non-null pointer, empty when zeroed. */
#ifndef COMMON_MAP_H
#define COMMON_MAP_H

#include <stddef.h>
#include <stdint.h>

struct map_entry {
    uint64_t key[2];
    void *value;
};

struct map {
    struct map_entry *entries;
    size_t capacity;
    size_t count;
};

void *map_get(const struct map *map, uint64_t a, uint64_t b);
void map_put(struct map *map, uint64_t a, uint64_t b, void *value);
/* Returns the value that was there, or NULL. */
void *map_remove(struct map *map, uint64_t a, uint64_t b);
/* Leaves the map empty. The values stay the caller's. */
void map_free(struct map *map);

/* The first entry in use at or after `from`, which is NULL for the start; NULL at the end. */
struct map_entry *map_next(const struct map *map, struct map_entry *from);

/* The body must not add or remove entries. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `entry` */
#define map_for_each(entry, map) \
    for (struct map_entry *entry = map_next(map, NULL); entry; entry = map_next(map, (entry) + 1))
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
