/* A binary min-heap, ordered by key and then by tie. Empty when zeroed; free its `items`. */
#ifndef COMMON_HEAP_H
#define COMMON_HEAP_H

#include <stdbool.h>
#include <stdint.h>

#include "common/alloc.h"

struct heap_entry {
    int64_t key;
    uint64_t tie;
    void *item;
};

struct heap {
    struct heap_entry *items;
    size_t count, capacity;
};

/* One wide comparison has no branch to mispredict. */
static inline bool heap_precedes(const struct heap_entry *a, const struct heap_entry *b)
{
    return (__int128)((unsigned __int128)a->key << 64 | a->tie) <
           (__int128)((unsigned __int128)b->key << 64 | b->tie);
}

static inline int64_t heap_top_key(const struct heap *heap)
{
    return heap->count ? heap->items[0].key : INT64_MAX;
}

static inline void *heap_top(const struct heap *heap)
{
    return heap->count ? heap->items[0].item : NULL;
}

static inline void heap_push(struct heap *heap, struct heap_entry entry)
{
    (void)array_push(heap);
    size_t at = heap->count - 1;
    for (; at > 0 && heap_precedes(&entry, &heap->items[(at - 1) / 2]); at = (at - 1) / 2)
        heap->items[at] = heap->items[(at - 1) / 2];
    heap->items[at] = entry;
}

static inline void heap_replace_top(struct heap *heap, struct heap_entry entry)
{
    struct heap_entry *items = heap->items;
    size_t at = 0;
    for (size_t child = 1, count = heap->count; child < count; child = 2 * at + 1) {
        if (child + 1 < count)
            child += heap_precedes(&items[child + 1], &items[child]);
        if (!heap_precedes(&items[child], &entry))
            break;
        items[at] = items[child];
        at = child;
    }
    items[at] = entry;
}

static inline void *heap_pop(struct heap *heap)
{
    void *item = heap_top(heap);
    if (item)
        heap_replace_top(heap, heap->items[--heap->count]);
    return item;
}

#endif
