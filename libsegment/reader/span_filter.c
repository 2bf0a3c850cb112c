/*
 * A span is left out if its begin and its end are in one group, and nothing lies between them but
 * marks, counters, stacks and other spans that are left out. Pairing is then the same without it.
 * This looks only at the group's ticks and slots, so an event that is left out is never built.
 *
 * The thread's first begin or end in a gap stays, and so does its last event there. They are what
 * tells the caller of the thread's state at the gap's edges.
 */
#include "libsegment/reader/span_filter.h"

enum nesting {
    NESTING_KEPT, /* and so are the spans round it */
    NESTING_INSTANT,
    NESTING_END,
    NESTING_BEGIN,          /* its span may be left out in a gap */
    NESTING_UNNEEDED_BEGIN, /* anywhere */
};

enum {
    MOST_OPEN = 64 /* at once; with more, begins are probably being left open */
};

static const struct timeline_span_filter *filter_of(const struct batch_cursor *cursor)
{
    return &pending_batch_reading(cursor->found)->span_filter;
}

bool span_filter_applies(const struct batch_cursor *cursor)
{
    return cursor->zone == ZONE_WITHIN && (filter_of(cursor)->gap || filter_of(cursor)->needs);
}

uint8_t span_filter_classify(const struct batch_cursor *cursor, const struct known_site *site)
{
    const struct timeline_span_filter *filter = filter_of(cursor);
    enum tbus_kind kind = site->site.kind;
    if (!site->site.counted)
        return NESTING_KEPT;
    if (kind == TBUS_KIND_END)
        return site->site.stray || site->site.function ? NESTING_KEPT : NESTING_END;
    if (kind == TBUS_KIND_MARK || kind == TBUS_KIND_COUNTER || kind == TBUS_KIND_STACK) {
        bool is_kept = filter->keeps && filter->keeps(filter->context, &site->site);
        return is_kept ? NESTING_KEPT : NESTING_INSTANT;
    }
    if (kind != TBUS_KIND_BEGIN)
        return NESTING_KEPT;
    bool is_needed = !filter->needs || filter->needs(filter->context, &site->site);
    return is_needed ? NESTING_BEGIN : NESTING_UNNEEDED_BEGIN;
}

static inline int64_t time_at(const struct batch_cursor *cursor, size_t index)
{
    return time_max(cursor->group_floor,
                    batch_cursor_time(cursor, cursor->columns.events[index].ticks));
}

/* The index of the group's first event that is not before `ts`, from `low` on. */
static size_t first_from(const struct batch_cursor *cursor, size_t low, int64_t ts)
{
    size_t high = cursor->columns.event_count;
    if (low == high || time_at(cursor, low) >= ts)
        return low;
    if (time_at(cursor, high - 1) < ts)
        return high;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        bool is_before = time_at(cursor, middle) < ts;
        low = is_before ? middle + 1 : low;
        high = is_before ? high : middle;
    }
    return low;
}

/* A function's name is not known yet, so only the end of a scope is sure to match it. */
static inline bool is_pair(const struct timeline_site *begin, const struct timeline_site *end)
{
    return begin->name_index == end->name_index && (end->scoped || !begin->function);
}

/*
 * Notes the spans among these events whose begins are of the class `least` or a later one. Returns
 * false if too many are open.
 */
static bool pair_events(struct batch_cursor *cursor, size_t from, size_t to, enum nesting least)
{
    const struct unpack_event *events = cursor->columns.events;
    const struct unpack_slot *slots = cursor->columns.slots;
    uint16_t *left_out_to = cursor->left_out_to;
    struct {
        const struct timeline_site *site;
        size_t index;
    } open[MOST_OPEN];
    for (bool had_edge = false; from < to && !had_edge; from++) {
        enum nesting nesting = slots[events[from].slot].nesting;
        had_edge = nesting != NESTING_KEPT && nesting != NESTING_INSTANT;
    }
    for (size_t i = from, depth = 0; i < to; i++) {
        const struct unpack_slot *slot = &slots[events[i].slot];
        if (slot->nesting >= least) {
            if (depth == MOST_OPEN)
                return false;
            open[depth].site = slot->user;
            open[depth++].index = i;
        } else if (slot->nesting == NESTING_END && depth > 0 &&
                   is_pair(open[depth - 1].site, slot->user)) {
            left_out_to[open[--depth].index] = (uint16_t)i;
        } else if (slot->nesting != NESTING_INSTANT) {
            depth = 0;
        }
    }
    return true;
}

/* Returns whether any spans may have been noted. */
static bool pair_group(struct batch_cursor *cursor)
{
    const struct timeline_span_filter *filter = filter_of(cursor);
    size_t count = cursor->columns.event_count;
    if (!filter->gap)
        return pair_events(cursor, 0, count - 1, NESTING_UNNEEDED_BEGIN);
    bool any = false;
    for (size_t at = 0; at < count;) {
        struct timeline_gap gap = filter->gap(filter->context, cursor->thread, time_at(cursor, at));
        size_t from = gap.after == INT64_MAX ? count : first_from(cursor, at, gap.after + 1);
        size_t to = first_from(cursor, from, gap.before);
        bool thins_before = filter->needs && from > at;
        if ((thins_before && !pair_events(cursor, at, from - 1, NESTING_UNNEEDED_BEGIN)) ||
            (to > from && !pair_events(cursor, from, to - 1, NESTING_BEGIN)))
            return false;
        any |= thins_before || to > from;
        at = to > at ? to : at + 1;
    }
    return any;
}

void span_filter_choose_slots(struct batch_cursor *cursor)
{
    const struct timeline_span_filter *filter = filter_of(cursor);
    struct unpacker *group = &cursor->columns;
    cursor->group_floor = cursor->time;
    if (!filter->drops_instants)
        return;
    int64_t first = time_at(cursor, 0), last = time_at(cursor, group->event_count - 1);
    struct timeline_gap gap = filter->gap(filter->context, cursor->thread, first);
    for (uint32_t i = 0; i < group->slot_count; i++)
        if (group->slots[i].nesting == NESTING_INSTANT)
            group->slots[i].wanted = first <= gap.after || last >= gap.before;
}

static struct known_thread *thread_of(const struct batch_cursor *cursor)
{
    return (struct known_thread *)cursor->thread;
}

void span_filter_group(struct batch_cursor *cursor)
{
    const struct batch *batch = &cursor->found->batch;
    uint64_t most = batch->to.written - batch->from.written;
    if (!cursor->left_out_to)
        cursor->left_out_to = xrealloc(NULL, most < GROUP_MAX_EVENTS ? most : GROUP_MAX_EVENTS,
                                       sizeof *cursor->left_out_to);
    memset(cursor->left_out_to, 0, cursor->columns.event_count * sizeof *cursor->left_out_to);
    cursor->is_thinned = pair_group(cursor);
}

bool span_filter_skip(struct batch_cursor *cursor, struct timeline_left_out *sum)
{
    const struct unpack_event *events = cursor->columns.events;
    struct unpack_slot *slots = cursor->columns.slots;
    bool accounts = filter_of(cursor)->accounts;
    bool adds_up = accounts && !filter_of(cursor)->ignores_self;
    size_t first = cursor->next_in_group, at = first;
    struct timeline_left_out left_out = {0};
    for (size_t end; (end = cursor->left_out_to[at]); at = end + 1)
        if (adds_up)
            left_out.duration += time_max(0, time_at(cursor, end) - time_at(cursor, at));
    for (size_t i = first; i < at; i++)
        slots[events[i].slot].row += slots[events[i].slot].row_words;
    pending_batch_reading(cursor->found)->totals.events += at - first;
    cursor->undecoded -= at - first;
    cursor->next_in_group = (uint32_t)at;
    if (accounts) {
        left_out.end = time_at(cursor, at - 1);
        thread_of(cursor)->thinned = cursor;
    }
    *sum = left_out;
    return accounts;
}

int64_t span_filter_last_before(const struct batch_cursor *cursor, const struct decoded *other)
{
    size_t count = first_from(cursor, 0, other->time + (cursor->tie < other->tie));
    return count > 0 ? time_at(cursor, count - 1) : INT64_MIN;
}

void span_filter_free(struct batch_cursor *cursor)
{
    if (cursor->left_out_to && thread_of(cursor)->thinned == cursor)
        thread_of(cursor)->thinned = NULL;
    free(cursor->left_out_to);
}
