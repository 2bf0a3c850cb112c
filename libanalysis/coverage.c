#include "libanalysis/coverage.h"

#include <stdbool.h>
#include <string.h>

enum {
    MIN_PIECES = 64,
    SHARED_PIECES = COVERAGE_FULL_SETS * COVERAGE_MAX_PIECES,
    ROUNDING = 2, /* nanoseconds by which two conversions of one tick may differ */
};

static _Thread_local size_t pieces_allocated;

/* Merges neighbours whose joint length is at most their age >> `fineness`. */
static void merge_old_pieces(struct coverage *coverage, int fineness)
{
    struct coverage_piece *pieces = coverage->pieces.items;
    const struct coverage_piece *end = pieces + coverage->pieces.count;
    int64_t now = end[-1].end;
    struct coverage_piece *kept = pieces;
    for (const struct coverage_piece *next = pieces + 1; next < end; next++) {
        if (fineness < 0 || next->end - kept->start <= (now - next->end) >> fineness) {
            kept->end = next->end;
            kept->covered += next->covered;
        } else {
            *++kept = *next;
        }
    }
    coverage->pieces.count = (size_t)(kept + 1 - pieces);
}

void coverage_make_room(struct coverage *coverage)
{
    size_t capacity = coverage->pieces.capacity;
    if (coverage->pieces.count < capacity)
        return;
    if (capacity < MIN_PIECES ||
        (capacity < COVERAGE_MAX_PIECES && pieces_allocated < SHARED_PIECES)) {
        coverage->pieces.items = array_reserve(coverage->pieces.items, &coverage->pieces.capacity,
                                               capacity + 1, sizeof(struct coverage_piece));
        pieces_allocated += coverage->pieces.capacity - capacity;
        return;
    }
    for (int fineness = __builtin_ctzl(capacity / MIN_PIECES);
         coverage->pieces.count > capacity / 4 * 3; fineness--)
        merge_old_pieces(coverage, fineness);
}

/* The number of pieces that start before `moment`. */
static size_t count_before(const struct coverage *coverage, int64_t moment)
{
    size_t low = 0, high = coverage->pieces.count;
    if (high > 0 && coverage->pieces.items[high - 1].start < moment)
        return high;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (coverage->pieces.items[middle].start < moment)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int64_t share_of(const struct coverage_piece *piece, int64_t start, int64_t end)
{
    if (piece->start >= start && piece->end <= end)
        return piece->covered;
    int64_t overlap =
        (piece->end < end ? piece->end : end) - (piece->start > start ? piece->start : start);
    return (int64_t)((__int128)piece->covered * overlap / (piece->end - piece->start));
}

int64_t coverage_between(const struct coverage *coverage, int64_t start, int64_t end)
{
    const struct coverage_piece *pieces = coverage->pieces.items;
    int64_t covered = 0;
    if (start >= end)
        return 0;
    for (size_t i = count_before(coverage, end); i > 0 && pieces[i - 1].end > start; i--)
        covered += share_of(&pieces[i - 1], start, end);
    return covered;
}

struct coverage_change coverage_add(struct coverage *coverage, int64_t start, int64_t end)
{
    struct coverage_change change = {0, end - start};
    if (start >= end)
        return (struct coverage_change){0};
    coverage_make_room(coverage);

    struct coverage_piece *pieces = coverage->pieces.items;
    size_t after = count_before(coverage, end), first = after;
    struct coverage_piece *left = NULL, *right = NULL; /* those that stick out */
    for (; first > 0 && pieces[first - 1].end > start; first--) {
        struct coverage_piece *piece = &pieces[first - 1];
        int64_t share = share_of(piece, start, end);
        bool merged = piece->covered < piece->end - piece->start;
        bool early = piece->start<start - ROUNDING, late = piece->end> end + ROUNDING;
        change.gained -= share;
        change.within += merged || !(early || late) ? share : 0;
        left = piece->start < start ? piece : left;
        right = piece->end > end ? piece : right;
    }
    if (left && left == right) {
        left->covered += change.gained;
        return change;
    }
    if (left) {
        left->covered -= share_of(left, start, end);
        left->end = start;
        first++;
    }
    if (right) {
        right->covered -= share_of(right, start, end);
        right->start = end;
        after--;
    }
    if (after < coverage->pieces.count)
        memmove(pieces + first + 1, pieces + after,
                (coverage->pieces.count - after) * sizeof *pieces);
    coverage->pieces.count += first + 1 - after;
    pieces[first] = (struct coverage_piece){start, end, end - start};
    return change;
}

void coverage_free(struct coverage *coverage)
{
    pieces_allocated -= coverage->pieces.capacity;
    free(coverage->pieces.items);
    *coverage = (struct coverage){0};
}
