#include "libanalysis/explain/intervals.h"

#include "common/compare.h"

enum {
    MOST_MOVES = 16 /* for each item on average, before qsort() is quicker than insertion */
};

static inline int compare(const struct interval *left, const struct interval *right)
{
    if (left->start != right->start)
        return left->start < right->start ? -1 : 1;
    if (left->end != right->end)
        return left->end > right->end ? -1 : 1;
    return COMPARE(left->order, right->order);
}

static int outer_first(const void *a, const void *b)
{
    return compare(*(struct interval *const *)a, *(struct interval *const *)b);
}

/* Spans are added as they end, so each only has to move before those that it holds. */
static void sort_items(struct interval **items, size_t count)
{
    size_t moves = 0;
    for (size_t i = 1; i < count; i++) {
        struct interval *item = items[i];
        size_t at = i;
        for (; at > 0 && compare(items[at - 1], item) > 0; at--)
            items[at] = items[at - 1];
        items[at] = item;
        moves += i - at;
        if (moves > MOST_MOVES * count) {
            qsort(items, count, sizeof(struct interval *), outer_first);
            return;
        }
    }
}

static void sort(struct interval_list *list)
{
    if (list->sorted)
        return;
    struct interval **items = list->all.items;
    sort_items(items, list->all.count);
    for (size_t i = 0; i < list->all.count; i++) {
        const struct interval *outer = i > 0 ? items[i - 1] : NULL;
        while (outer && outer->end <= items[i]->start)
            outer = outer->outer;
        items[i]->index = i;
        items[i]->outer = outer;
    }
    list->sorted = true;
}

/* The number of items that start before `ts`. */
static size_t count_before(struct interval_list *list, int64_t ts)
{
    sort(list);
    size_t low = 0, high = list->all.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (list->all.items[middle]->start < ts)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void *intervals_next(struct interval_list *list, const struct interval *interval)
{
    sort(list);
    return intervals_item(list, interval->index + 1);
}

void *intervals_previous(struct interval_list *list, const struct interval *interval)
{
    sort(list);
    return intervals_item(list, interval->index - 1);
}

void *intervals_first_from(struct interval_list *list, int64_t ts)
{
    return intervals_item(list, count_before(list, ts));
}

void *intervals_last_before(struct interval_list *list, int64_t ts)
{
    return intervals_item(list, count_before(list, ts) - 1);
}

static void *first_covering(const struct interval *interval, int64_t ts)
{
    while (interval && interval->end <= ts)
        interval = interval->outer;
    return (void *)interval;
}

void *intervals_innermost(struct interval_list *list, int64_t ts)
{
    return first_covering(intervals_last_before(list, ts + 1), ts);
}

void *intervals_enclosing(const struct interval *inner, int64_t ts)
{
    return first_covering(inner->outer, ts);
}

void *intervals_reaching(struct interval_list *list, int64_t ts)
{
    size_t next = count_before(list, ts + 1);
    const struct interval *last = intervals_item(list, next - 1);
    return intervals_item(list, last && last->end > ts ? next - 1 : next);
}

void intervals_gather(struct interval_list *list, int64_t from, int64_t to, interval_array *found)
{
    size_t first = found->count, next = count_before(list, from + 1);
    for (struct interval *open = first_covering(intervals_item(list, next - 1), from); open;
         open = intervals_enclosing(open, from))
        *array_push(found) = open;
    for (size_t low = first, high = found->count; low + 1 < high; low++, high--) {
        struct interval *inner = found->items[low];
        found->items[low] = found->items[high - 1];
        found->items[high - 1] = inner;
    }
    for (; next < list->all.count && list->all.items[next]->start < to; next++)
        *array_push(found) = list->all.items[next];
}

void intervals_remove_if(struct interval_list *list,
                         bool (*drop)(void *context, struct interval *interval), void *context)
{
    size_t kept = 0;
    for (size_t i = 0; i < list->all.count; i++)
        if (!drop(context, list->all.items[i]))
            list->all.items[kept++] = list->all.items[i];
    list->all.count = kept;
    list->sorted = false;
}

static int earlier_window_first(const void *a, const void *b)
{
    int64_t left = ((const struct time_window *)a)->from;
    int64_t right = ((const struct time_window *)b)->from;
    return COMPARE(left, right);
}

void windows_join(struct window_list *windows)
{
    struct time_window *all = windows->all.items;
    if (windows->all.count == 0)
        return;
    qsort(all, windows->all.count, sizeof *all, earlier_window_first);
    size_t last = 0;
    for (size_t i = 1; i < windows->all.count; i++) {
        if (all[i].from <= all[last].to)
            all[last].to = time_max(all[last].to, all[i].to);
        else
            all[++last] = all[i];
    }
    windows->all.count = last + 1;
    windows->at = 0;
}

size_t windows_begun_by(const struct window_list *windows, int64_t ts)
{
    size_t low = 0, high = windows->all.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (windows->all.items[middle].from <= ts)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
