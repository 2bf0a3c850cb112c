#include "libsegment/clockmap.h"

#include <string.h>

size_t clockmap_rank(const struct clockmap *map, enum clock_column column, int64_t value)
{
    size_t low = 0, high = map->samples.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (map->samples.items[middle].at[column] <= value)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool precedes(const struct clock_sample *a, const struct clock_sample *b)
{
    return a->at[COLUMN_TICKS] < b->at[COLUMN_TICKS] &&
           a->at[COLUMN_MONOTONIC] < b->at[COLUMN_MONOTONIC];
}

bool clockmap_add(struct clockmap *map, const struct clock_sample *sample)
{
    size_t count = map->samples.count;
    size_t place = clockmap_rank(map, COLUMN_TICKS, sample->at[COLUMN_TICKS]);
    if ((place > 0 && !precedes(&map->samples.items[place - 1], sample)) ||
        (place < count && !precedes(sample, &map->samples.items[place])))
        return false;
    (void)array_push(&map->samples);
    struct clock_sample *slot = &map->samples.items[place];
    memmove(slot + 1, slot, (count - place) * sizeof *slot);
    *slot = *sample;
    return true;
}

static uint64_t slope_of(uint64_t rise, uint64_t run)
{
    unsigned __int128 slope = ((unsigned __int128)rise << CLOCK_SLOPE_BITS) / run;
    return slope > INT64_MAX ? INT64_MAX : (uint64_t)slope;
}

static uint64_t rate_of(const struct clockmap *map, enum clock_column column)
{
    return column == COLUMN_TICKS && map->ticks_per_second ? map->ticks_per_second : SECOND;
}

static uint64_t distance(const struct clock_sample *before, enum clock_column column)
{
    return (uint64_t)before[1].at[column] - (uint64_t)before[0].at[column];
}

const struct clock_sample *clockmap_around(const struct clockmap *map, enum clock_column column,
                                           uint64_t first, uint64_t last, size_t *count)
{
    size_t start = clockmap_rank(map, column, (int64_t)first),
           end = clockmap_rank(map, column, (int64_t)last);
    start -= start > 0;
    end += end < map->samples.count;
    *count = end > start ? end - start : 0;
    return *count ? &map->samples.items[start] : NULL;
}

struct clock_line clockmap_line(const struct clockmap *map, enum clock_column from,
                                enum clock_column to, int64_t value)
{
    struct clock_line line = {INT64_MIN, INT64_MAX, 0, 0,
                              slope_of(rate_of(map, to), rate_of(map, from))};
    size_t count = map->samples.count;
    if (count == 0 || from == to)
        return line;

    size_t rank = clockmap_rank(map, from, value);
    const struct clock_sample *base = &map->samples.items[rank ? rank - 1 : 0];
    line.from = base->at[from];
    line.to = base->at[to];
    if (rank > 0)
        line.first = line.from;
    if (rank < count)
        line.last = map->samples.items[rank].at[from] - 1;
    if (rank > 0 && rank < count) {
        /* A step of the wall clock, or a suspend, shows at the next sample and is not smeared. */
        uint64_t steady = distance(base, COLUMN_MONOTONIC), rise = distance(base, to);
        bool stepped = to >= COLUMN_BOOT && rise - steady + MILLISECOND > 2 * MILLISECOND;
        line.slope = slope_of(stepped ? steady : rise, distance(base, from));
    }
    return line;
}

int64_t clockmap_convert(const struct clockmap *map, enum clock_column from, enum clock_column to,
                         int64_t value)
{
    struct clock_line line = clockmap_line(map, from, to, value);
    return clock_line_at(&line, value);
}

void clockmap_free(struct clockmap *map)
{
    free(map->samples.items);
    *map = (struct clockmap){0};
}
