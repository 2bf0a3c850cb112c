#include "writerd/modes/kept_ranges.h"

#include <string.h>
#include <sys/param.h>

#include "common/ticks.h"

#define RANGE_LIFE (2 * SECOND)
#define RANGE_GAP (200 * MICROSECOND) /* a thread's ranges that are closer are joined */

void kept_ranges_add_request(struct kept_ranges *kept, struct time_range range)
{
    *array_push(&kept->requests) = range;
    struct time_range *ranges = kept->requests.items;
    size_t count = kept->requests.count - 1, after = count;
    while (after > 0 && ranges[after - 1].from > range.to)
        after--;
    size_t place = after;
    for (; place > 0 && ranges[place - 1].to >= range.from; place--)
        range = (struct time_range){MIN(range.from, ranges[place - 1].from),
                                    MAX(range.to, ranges[place - 1].to)};
    memmove(ranges + place + 1, ranges + after, (count - after) * sizeof *ranges);
    ranges[place] = range;
    kept->requests.count = place + 1 + count - after;
}

bool kept_ranges_overlap_request(const struct kept_ranges *kept, int64_t from, int64_t to)
{
    size_t i = kept->requests.count;
    while (i > 0 && kept->requests.items[i - 1].from > to)
        i--;
    return i > 0 && kept->requests.items[i - 1].to >= from;
}

void kept_ranges_add_thread(struct kept_ranges *kept, uint64_t *last, struct thread_range range)
{
    uint64_t index = *last - 1 - kept->threads_gone;
    struct thread_range *before = index < kept->threads.count ? &kept->threads.items[index] : NULL;
    /* A range that grew for ever would keep all later ones from being freed. */
    if (before && before->tid == range.tid && range.time.from >= before->time.from &&
        range.time.from <= MIN(before->time.to + RANGE_GAP, before->time.from + RANGE_LIFE)) {
        before->time.to = MAX(before->time.to, range.time.to);
        return;
    }
    *array_push(&kept->threads) = range;
    *last = kept->threads_gone + kept->threads.count;
}

void kept_ranges_forget(struct kept_ranges *kept, int64_t until)
{
    struct time_range *requests = kept->requests.items;
    size_t old = 0;
    while (old < kept->requests.count && requests[old].to < until - RANGE_LIFE)
        old++;
    kept->requests.count -= old;
    if (old > 0)
        memmove(requests, requests + old, kept->requests.count * sizeof *requests);

    struct thread_range *threads = kept->threads.items;
    for (old = 0; old < kept->threads.count && threads[old].time.to < until - RANGE_LIFE;)
        old++;
    kept->threads.count -= old;
    kept->threads_gone += old;
    if (old > 0)
        memmove(threads, threads + old, kept->threads.count * sizeof *threads);
}

void kept_ranges_free(struct kept_ranges *kept)
{
    free(kept->requests.items);
    free(kept->threads.items);
}
