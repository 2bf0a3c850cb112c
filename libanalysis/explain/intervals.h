/*
 * Lists of stretches of time that can be searched by time, whether or not they overlap.
 *
 * Items are added in any order. The first search after a change sorts them by start, and links each
 * to the latest earlier item that had not ended when it began. Every item that covers a moment is
 * then on the chain of links from the last item that starts by that moment.
 */
#ifndef LIBANALYSIS_EXPLAIN_INTERVALS_H
#define LIBANALYSIS_EXPLAIN_INTERVALS_H

#include <stdbool.h>
#include <stdint.h>

#include "common/alloc.h"

#define STILL_OPEN INT64_MAX

struct time_window {
    int64_t from, to;
};

/* Empty when zeroed. */
struct window_list {
    ARRAY(struct time_window) all; /* in order and apart, once they are joined */
    size_t at;                     /* the one that was last looked at */
};

void windows_join(struct window_list *windows);

/* Moves `at` to the last window that starts by `to`, or else to the first. There must be one. */
static inline bool windows_overlap(struct window_list *list, int64_t from, int64_t to)
{
    const struct time_window *windows = list->all.items;
    size_t at = list->at;
    while (at + 1 < list->all.count && windows[at + 1].from <= to)
        at++;
    while (at > 0 && windows[at].from > to)
        at--;
    list->at = at;
    return windows[at].from <= to && windows[at].to >= from;
}

/* How many of the windows start by `ts`. */
size_t windows_begun_by(const struct window_list *windows, int64_t ts);

/* The first member of whatever a list holds. An instant has start == end. */
struct interval {
    int64_t start, end;
    uint64_t order; /* decides between equal intervals: the lower is the outer or earlier one */
    size_t index;   /* in its list, once that is sorted */
    const struct interval *outer;
};

typedef ARRAY(struct interval *) interval_array;

/* Empty when zeroed. */
struct interval_list {
    interval_array all;
    bool sorted;
};

static inline int64_t time_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t time_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* How much of an interval lies between two moments. */
static inline int64_t interval_overlap(const struct interval *interval, int64_t from, int64_t to)
{
    return time_max(0, time_min(interval->end, to) - time_max(interval->start, from));
}

static inline void intervals_add(struct interval_list *list, struct interval *interval)
{
    *array_push(&list->all) = interval;
    list->sorted = false;
}

/* The item at an index, or NULL outside the list. The index before 0 is outside too. */
static inline void *intervals_item(const struct interval_list *list, size_t index)
{
    return index < list->all.count ? list->all.items[index] : NULL;
}

/* The item after or before this one, or NULL. */
void *intervals_next(struct interval_list *list, const struct interval *interval);
void *intervals_previous(struct interval_list *list, const struct interval *interval);

/* The first item that starts at or after `ts`, and the last that starts before it; or NULL. */
void *intervals_first_from(struct interval_list *list, int64_t ts);
void *intervals_last_before(struct interval_list *list, int64_t ts);

/* The item that began last of those with start <= ts < end, or NULL. */
void *intervals_innermost(struct interval_list *list, int64_t ts);

/* The next item outwards that also covers `ts`, or NULL. */
void *intervals_enclosing(const struct interval *inner, int64_t ts);

/* For a list without overlaps: the item that covers `ts`, or else the next one; or NULL. */
void *intervals_reaching(struct interval_list *list, int64_t ts);

/* Appends the items that overlap from <= ts < to, in order. */
void intervals_gather(struct interval_list *list, int64_t from, int64_t to, interval_array *found);

/* Takes out the items for which `drop` is true. It may free them. */
void intervals_remove_if(struct interval_list *list,
                         bool (*drop)(void *context, struct interval *interval), void *context);

#endif
