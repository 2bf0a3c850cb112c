/*
 * Which stretches of one thread's recent time are covered, in bounded memory. Empty when zeroed.
 *
 * It is exact until it holds COVERAGE_MAX_PIECES stretches. Then it merges neighbours that are
 * short beside their age, and takes a merged piece to be covered evenly.
 */
#ifndef LIBANALYSIS_COVERAGE_H
#define LIBANALYSIS_COVERAGE_H

#include <stdint.h>

#include "common/alloc.h"

enum {
    COVERAGE_MAX_PIECES = 4096,
    COVERAGE_FULL_SETS = 64, /* that can be that large at once; any more each remember less */
};

struct coverage_piece {
    int64_t start, end;
    int64_t covered;
};

struct coverage {
    ARRAY(struct coverage_piece) pieces; /* in order, and apart */
};

struct coverage_change {
    int64_t within; /* covered already, by stretches that lie wholly inside the new one */
    int64_t gained; /* not covered before */
};

struct coverage_change coverage_add(struct coverage *coverage, int64_t start, int64_t end);

/* How much of that time is covered. */
int64_t coverage_between(const struct coverage *coverage, int64_t start, int64_t end);

/* Ensures room for one more piece. */
void coverage_make_room(struct coverage *coverage);

void coverage_free(struct coverage *coverage);

/* The quick form of coverage_add(), for a stretch that ends after all the others. */
static inline void coverage_append(struct coverage *coverage, int64_t start, int64_t end)
{
    if (coverage->pieces.count == coverage->pieces.capacity)
        coverage_make_room(coverage);
    struct coverage_piece *pieces = coverage->pieces.items;
    size_t count = coverage->pieces.count;
    while (count > 0 && pieces[count - 1].start >= start)
        count--;
    if (count > 0 && pieces[count - 1].end > start) {
        coverage_add(coverage, start, end);
        return;
    }
    pieces[count] = (struct coverage_piece){start, end, end - start};
    coverage->pieces.count = count + 1;
}

#endif
