#include "libsymbols/ranges.h"

#include "common/compare.h"

static int compare_ranges(const void *first, const void *second)
{
    const struct range *a = first, *b = second;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return COMPARE(a->rank, b->rank);
}

void ranges_sort(range_list *ranges)
{
    if (ranges->count > 0)
        qsort(ranges->items, ranges->count, sizeof *ranges->items, compare_ranges);
}

const struct range *ranges_find(const range_list *ranges, uint64_t address)
{
    size_t low = 0;
    for (size_t high = ranges->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (ranges->items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 && address < ranges->items[low - 1].end ? &ranges->items[low - 1] : NULL;
}
