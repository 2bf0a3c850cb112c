/* A map that is keyed by bytes, so that equal values are one object and compare by address. */
#ifndef LIBSEGMENT_INTERN_H
#define LIBSEGMENT_INTERN_H

#include "common/map.h"

/* The object that stands for these bytes, or NULL. */
void *intern_find(const struct map *objects, const void *bytes, size_t size);
void intern_add(struct map *objects, const void *bytes, size_t size, void *object);

/* The map's one copy of these bytes, with a NUL after it. */
const void *intern_copy(struct map *objects, const void *bytes, size_t size);

/* Frees the map, and each of its objects. */
void intern_free(struct map *objects);

#endif
