/* A range is filed in a cell no smaller than itself, so it reaches at most into the next one. */
#include "libsymbols/code_names.h"

#include "common/alloc.h"
#include "common/compare.h"

struct naming {
    struct tbus_code_name_annotation range;
    const char *name;
};

struct cell {
    ARRAY(struct naming) namings;
    bool unsorted; /* a forked child lists the names that it inherited newest first */
};

void code_names_add(struct code_names *names, const struct tbus_code_name_annotation *range,
                    const char *name)
{
    unsigned scale = 0;
    while (scale < 63 && UINT64_C(1) << scale < range->size)
        scale++;
    names->scales |= UINT64_C(1) << scale;
    struct cell *cell = map_get(&names->cells, scale, range->start >> scale);
    if (!cell) {
        cell = xcalloc(1, sizeof *cell);
        map_put(&names->cells, scale, range->start >> scale, cell);
    }
    size_t count = cell->namings.count;
    cell->unsorted |= count > 0 && cell->namings.items[count - 1].range.since > range->since;
    *array_push(&cell->namings) = (struct naming){*range, name};
}

static int compare_ages(const void *first, const void *second)
{
    const struct naming *a = first, *b = second;
    return COMPARE(a->range.since, b->range.since);
}

/* Returns the cell's naming of that address at that moment if it is later than `best`. */
static const struct naming *later_naming(const struct naming *best, struct cell *cell, uint64_t id,
                                         uint64_t ticks)
{
    if (!cell)
        return best;
    struct naming *namings = cell->namings.items;
    if (cell->unsorted)
        qsort(namings, cell->namings.count, sizeof *namings, compare_ages);
    cell->unsorted = false;

    size_t low = 0;
    for (size_t high = cell->namings.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (namings[middle].range.since <= ticks)
            low = middle + 1;
        else
            high = middle;
    }
    while (low-- > 0 && (!best || namings[low].range.since > best->range.since))
        if (id - namings[low].range.start < namings[low].range.size)
            return &namings[low];
    return best;
}

static const struct naming *find(struct code_names *names, uint64_t id, uint64_t ticks)
{
    const struct naming *best = NULL;
    for (uint64_t scales = names->scales; scales; scales &= scales - 1) {
        unsigned scale = (unsigned)__builtin_ctzll(scales);
        best = later_naming(best, map_get(&names->cells, scale, id >> scale), id, ticks);
        best = later_naming(best, map_get(&names->cells, scale, (id >> scale) - 1), id, ticks);
    }
    return best;
}

const char *code_names_find(struct code_names *names, uint64_t id, uint64_t ticks)
{
    const struct naming *naming = find(names, id, ticks);
    return naming && *naming->name ? naming->name : NULL;
}

bool code_names_cover(struct code_names *names, uint64_t id)
{
    return find(names, id, UINT64_MAX);
}

void code_names_free(struct code_names *names)
{
    map_for_each (entry, &names->cells) {
        free(((struct cell *)entry->value)->namings.items);
        free(entry->value);
    }
    map_free(&names->cells);
}
