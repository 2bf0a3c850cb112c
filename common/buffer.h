/* A growable run of bytes, empty when zeroed. */
#ifndef COMMON_BUFFER_H
#define COMMON_BUFFER_H

#include <stdint.h>
#include <string.h>

#include "common/alloc.h"

struct buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
};

/* Returns room for `size` more bytes. The caller adds what it uses to `buffer->size`. */
static inline uint8_t *buffer_room(struct buffer *buffer, size_t size)
{
    if (!buffer->data || buffer->capacity - buffer->size < size)
        buffer->data = array_reserve(buffer->data, &buffer->capacity, buffer->size + size, 1);
    return buffer->data + buffer->size;
}

static inline void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    if (size > 0)
        memcpy(buffer_room(buffer, size), data, size);
    buffer->size += size;
}

static inline void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

#endif
