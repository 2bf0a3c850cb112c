/*
 * Address ranges that do not overlap, or only by starting at the same address. Empty when zeroed.
 */
#ifndef LIBSYMBOLS_RANGES_H
#define LIBSYMBOLS_RANGES_H

#include <elfutils/libdw.h>

#include "common/alloc.h"

struct range {
    uint64_t start, end;
    uint32_t rank; /* of those with one start, the highest counts */
    union {
        struct {
            const char *name, *file;
        } symbol;
        struct {
            size_t first, count;
        } rows; /* of a line table */
        Dwarf_Die entry;
    };
};

typedef ARRAY(struct range) range_list;

void ranges_sort(range_list *ranges);

/* The range that holds the address, or NULL. They must be sorted. */
const struct range *ranges_find(const range_list *ranges, uint64_t address);

#endif
