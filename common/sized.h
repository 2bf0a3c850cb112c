/* Public structs that lead with their size, so that they can grow. */
#ifndef COMMON_SIZED_H
#define COMMON_SIZED_H

#include <errno.h>
#include <string.h>

/*
 * Accepts NULL, the shorter struct of an older caller, and the zeroed extra members of a newer one.
 * Returns 0 or -errno.
 */
static inline int tbus_copy_sized(void *copy, size_t size, const size_t *given)
{
    memset(copy, 0, size);
    if (!given)
        return 0;
    if (*given < sizeof *given)
        return -EINVAL;
    for (size_t i = size; i < *given; i++)
        if (((const char *)given)[i])
            return -E2BIG;
    memcpy(copy, given, *given < size ? *given : size);
    return 0;
}

#endif
