#include "tools/export/nesting.h"

#include <string.h>

enum {
    MAX_SIBLINGS = 256 /* past this, the gaps between the older ones are forgotten */
};

struct open_slice {
    int64_t start;
    size_t first_child;
};

struct closed_slice {
    int64_t start, end;
    uint32_t height; /* of the slice with all that is in it */
};

static size_t first_sibling(const struct nesting *nesting)
{
    return nesting->open.count ? nesting->open.items[nesting->open.count - 1].first_child : 0;
}

static uint32_t tallest(const struct closed_slice *extents, size_t from, size_t to)
{
    uint32_t height = 0;
    for (size_t i = from; i < to; i++)
        height = extents[i].height > height ? extents[i].height : height;
    return height;
}

static void join_older_siblings(struct nesting *nesting)
{
    const size_t half = MAX_SIBLINGS / 2;
    struct closed_slice *oldest = &nesting->closed.items[first_sibling(nesting)];
    oldest->end = oldest[half - 1].end;
    oldest->height = tallest(oldest, 0, half);
    memmove(oldest + 1, oldest + half, half * sizeof *oldest);
    nesting->closed.count -= half - 1;
}

/* Replaces the closed slices from `first_child` on with the one that holds them. */
static void enclose(struct nesting *nesting, size_t first_child, int64_t start, int64_t end)
{
    uint32_t height = 1 + tallest(nesting->closed.items, first_child, nesting->closed.count);
    *array_at(&nesting->closed, first_child) = (struct closed_slice){start, end, height};
    nesting->closed.count = first_child + 1;
    if (nesting->closed.count - first_sibling(nesting) == MAX_SIBLINGS)
        join_older_siblings(nesting);
    nesting->edge = end;
}

int64_t nesting_begin(struct nesting *nesting, int64_t ts)
{
    nesting->edge = ts > nesting->edge ? ts : nesting->edge;
    size_t depth = nesting->open.count;
    *array_at(&nesting->open, depth) = (struct open_slice){nesting->edge, nesting->closed.count};
    return nesting->edge;
}

int64_t nesting_end(struct nesting *nesting, int64_t ts)
{
    struct open_slice slice = nesting->open.items[--nesting->open.count];
    enclose(nesting, slice.first_child, slice.start, ts > nesting->edge ? ts : nesting->edge);
    return nesting->edge;
}

bool nesting_insert(struct nesting *nesting, int64_t start, int64_t end)
{
    size_t depth = nesting->open.count;
    if (end < nesting->edge || (depth > 0 && start < nesting->open.items[depth - 1].start))
        return false;
    const struct closed_slice *closed = nesting->closed.items;
    size_t first_child = nesting->closed.count, floor = first_sibling(nesting);
    while (first_child > floor && closed[first_child - 1].end > start)
        first_child--;
    /* With equal starts a viewer would take the child, which it read first, for the parent. */
    if (first_child < nesting->closed.count && closed[first_child].start <= start)
        return false;
    if (depth + tallest(closed, first_child, nesting->closed.count) >= TRACK_DEPTH)
        return false;
    enclose(nesting, first_child, start, end);
    return true;
}

void nesting_free(struct nesting *nesting)
{
    free(nesting->open.items);
    free(nesting->closed.items);
}
