/* The key is a hash of 128 bits, which is taken to be unique. */
#include "libsegment/intern.h"

#include <string.h>
#include <xxhash.h>

#include "common/alloc.h"

void *intern_find(const struct map *objects, const void *bytes, size_t size)
{
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    return map_get(objects, hash.low64, hash.high64);
}

void intern_add(struct map *objects, const void *bytes, size_t size, void *object)
{
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    map_put(objects, hash.low64, hash.high64, object);
}

const void *intern_copy(struct map *objects, const void *bytes, size_t size)
{
    void *copy = intern_find(objects, bytes, size);
    if (!copy) {
        copy = xcalloc(1, size + 1);
        if (size > 0)
            memcpy(copy, bytes, size);
        intern_add(objects, bytes, size, copy);
    }
    return copy;
}

void intern_free(struct map *objects)
{
    map_for_each (entry, objects)
        free(entry->value);
    map_free(objects);
}
