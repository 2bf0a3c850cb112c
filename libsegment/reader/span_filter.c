/*
 * A span is left out if its begin and its end were decoded together, and nothing lies between them
 * but marks, counters, stacks and other spans that are left out. Pairing is then the same without
 * it.
 *
 * The thread's first begin or end in a gap stays, and so does its last event there. They are what
 * tells the caller of the thread's state at the gap's edges.
 */
#include "libsegment/reader/span_filter.h"

_Static_assert(MAX_AHEAD < 64, "a bit stands for each event");

static const struct timeline_site *site_at(const struct decoded *decoded)
{
    return timeline_site(&decoded->event.info);
}

/* A function's name is not known yet, so only the end of a scope is sure to match it. */
static bool is_pair(const struct timeline_site *begin, const struct timeline_site *end)
{
    return begin->name_index == end->name_index && !end->stray && !end->function &&
           (end->scoped || !begin->function);
}

static bool is_instant(const struct timeline_site *site)
{
    return site->counted && (site->kind == TBUS_KIND_MARK || site->kind == TBUS_KIND_COUNTER ||
                             site->kind == TBUS_KIND_STACK);
}

static struct timeline_gap next_gap(const struct timeline_span_filter *filter,
                                    const struct tbus_thread *thread, int64_t ts)
{
    if (!filter->gap)
        return (struct timeline_gap){-TIME_LIMIT, INT64_MAX};
    return filter->gap(filter->context, thread, ts);
}

/* Returns a bit for each event to leave out. The last of them is not looked at. */
static uint64_t find_unwanted(struct batch_cursor *cursor, size_t count)
{
    const struct timeline_span_filter *filter = &pending_batch_reading(cursor->found)->span_filter;
    const struct decoded *events = cursor->ahead;
    uint8_t begins[MAX_AHEAD]; /* of the open spans that may yet be left out */
    size_t depth = 0;
    uint64_t unwanted = 0;
    for (size_t i = 0; i + 1 < count; i++) {
        const struct timeline_site *site = site_at(&events[i]);
        if (events[i].time >= cursor->gap.before) {
            cursor->gap = next_gap(filter, cursor->thread, events[i].time);
            depth = 0;
        }
        if (site->kind == TBUS_KIND_BEGIN) {
            bool may_go = cursor->last_edge > cursor->gap.after &&
                          !(filter->keeps && filter->keeps(filter->context, site));
            begins[depth] = (uint8_t)i;
            depth = may_go ? depth + 1 : 0;
            cursor->last_edge = events[i].time;
        } else if (site->kind == TBUS_KIND_END) {
            if (depth > 0 && events[i + 1].time < cursor->gap.before &&
                is_pair(site_at(&events[begins[depth - 1]]), site))
                unwanted |= (UINT64_C(2) << i) - (UINT64_C(1) << begins[--depth]);
            else
                depth = 0;
            cursor->last_edge = events[i].time;
        } else if (!is_instant(site)) {
            depth = 0;
        }
    }
    return unwanted;
}

struct decoded *span_filter_apply(struct batch_cursor *cursor, struct decoded *end)
{
    size_t count = (size_t)(end - cursor->ahead);
    uint64_t unwanted = find_unwanted(cursor, count);
    if (!unwanted)
        return end;
    pending_batch_reading(cursor->found)->totals.events += (uint64_t)__builtin_popcountll(unwanted);
    int first = __builtin_ctzll(unwanted);
    struct decoded *out = cursor->ahead + first;
    uint64_t moving = ~unwanted & ((UINT64_C(1) << count) - (UINT64_C(1) << first));
    for (; moving; moving &= moving - 1)
        *out++ = cursor->ahead[__builtin_ctzll(moving)];
    return out;
}
