/*
 * Draws spans as slices. Slices on one track must nest, so a span goes on its thread's track only
 * while it does. Async spans, tasks and backdated spans that overlap others go on lanes. When a
 * span ends beneath others, their slices are cut there. If such a span does end later, it is drawn
 * again, whole, on a lane.
 *
 * Until a span closes, its `user` is its slice_stack or its lane. Its first user number is the CPU
 * that it began on plus one, or one of the values below.
 */
#include "tools/export/layout.h"

enum {
    ON_LANE = -1,
    CUT_OFF = -2,
};

/* The track for the span that lies within `depth` others. */
static const struct viewer_track *tier_at(struct layout *layout, struct slice_stack *slices,
                                          size_t depth)
{
    if (depth / TRACK_DEPTH == slices->tiers.count) {
        char *name = xasprintf("from depth %zu", depth);
        struct viewer_track tier = lane_track(&layout->tracks, slices->tiers.items, name);
        *array_push(&slices->tiers) = tier;
        free(name);
    }
    return &slices->tiers.items[depth / TRACK_DEPTH];
}

static void draw_begin(struct layout *layout, const struct viewer_track *track, int64_t ts,
                       const struct span *span, const struct tbus_event *begin)
{
    const struct tbus_site_info *site = &span->site->info;
    if (begin)
        arguments_add_fields(&layout->arguments, begin);
    layout_draw(layout, &(struct figure){FIGURE_BEGIN, ts, track, site->name, source_of(site)});
}

static void draw_end(struct layout *layout, const struct viewer_track *track, int64_t ts,
                     const struct span *span)
{
    layout_draw(layout, &(struct figure){FIGURE_END, ts, track, span->site->info.name});
}

static struct viewer_track *take_process_lane(struct layout *layout, const struct span *span,
                                              int64_t from)
{
    struct tracks *tracks = &layout->tracks;
    const struct tbus_process *process = span->thread->info.process;
    return lane_take(tracks, process_lanes(tracks, process), process_track(tracks, process),
                     span->site->info.name, from);
}

static struct slice_stack *task_slices(struct layout *layout, const struct span *span)
{
    return map_get(&layout->tasks, (uintptr_t)span->thread->info.process, span->task);
}

static struct slice_stack *slices_for(struct layout *layout, const struct span *span)
{
    if (!span->task)
        return &layout_thread(layout, span->thread)->slices;
    struct slice_stack *slices = task_slices(layout, span);
    if (!slices) {
        slices = xcalloc(1, sizeof *slices);
        slices->lane = take_process_lane(layout, span, span->start);
        *array_push(&slices->tiers) = *slices->lane;
        map_put(&layout->tasks, (uintptr_t)span->thread->info.process, span->task, slices);
        arguments_add_number(&layout->arguments, "tracebus.task", TBUS_TYPE_U64, span->task);
    }
    return slices;
}

void slice_stack_free(struct slice_stack *slices)
{
    nesting_free(&slices->nesting);
    free(slices->tiers.items);
    free(slices->open.items);
}

static void open_nested(struct layout *layout, struct span *span, const struct tbus_event *begin)
{
    struct slice_stack *slices = span->user = slices_for(layout, span);
    const struct viewer_track *track = tier_at(layout, slices, slices->open.count);
    *array_push(&slices->open) = span;
    span->user_numbers[0] = begin ? begin->cpu + 1 : 0;
    draw_begin(layout, track, nesting_begin(&slices->nesting, span->start), span, begin);
}

/* Ends the innermost slice, and returns the time at which that is drawn. */
static int64_t pop_slice(struct layout *layout, struct slice_stack *slices, int64_t ts)
{
    const struct span *span = slices->open.items[--slices->open.count];
    ts = nesting_end(&slices->nesting, ts);
    draw_end(layout, tier_at(layout, slices, slices->open.count), ts, span);
    return ts;
}

static void cut_off_slice(struct layout *layout, struct slice_stack *slices, int64_t ts)
{
    slices->open.items[slices->open.count - 1]->user_numbers[0] = CUT_OFF;
    arguments_add_text(&layout->arguments, "tracebus.incomplete", "no end");
    pop_slice(layout, slices, ts);
}

static void close_nested(struct layout *layout, struct span *span, const struct tbus_event *end)
{
    struct slice_stack *slices = span->user;
    while (slices->open.items[slices->open.count - 1] != span)
        cut_off_slice(layout, slices, span->end);
    int64_t first_cpu = span->user_numbers[0] - 1;
    if (end && end->cpu != first_cpu && end->cpu >= 0 && first_cpu >= 0) {
        arguments_add_number(&layout->arguments, "tracebus.began_on_cpu", TBUS_TYPE_I64,
                             (uint64_t)first_cpu);
        arguments_add_number(&layout->arguments, "tracebus.ended_on_cpu", TBUS_TYPE_I64,
                             (uint64_t)end->cpu);
    }
    arguments_add_ending(&layout->arguments, span, end);
    int64_t ts = pop_slice(layout, slices, span->end);
    if (slices->lane && slices->open.count == 0) {
        lane_give_back(slices->lane, ts);
        slice_stack_free(slices);
        free(map_remove(&layout->tasks, (uintptr_t)span->thread->info.process, span->task));
    }
}

static void close_on_lane(struct layout *layout, struct span *span, const struct tbus_event *end)
{
    arguments_add_ending(&layout->arguments, span, end);
    draw_end(layout, span->user, span->end, span);
    lane_give_back(span->user, span->end);
}

static void draw_backdated(struct layout *layout, struct span *span, const struct tbus_event *event)
{
    struct thread_tracks *thread = layout_thread(layout, span->thread);
    struct slice_stack *slices = span->task ? task_slices(layout, span) : NULL;
    slices = slices ? slices : &thread->slices;
    bool nests = span->end <= event->ts && nesting_insert(&slices->nesting, span->start, span->end);
    struct viewer_track *track = slices->tiers.items;
    if (!nests)
        track = lane_take(&layout->tracks, &thread->lanes, thread->slices.tiers.items,
                          span->site->info.name, span->start);
    draw_begin(layout, track, span->start, span, event);
    arguments_add_ending(&layout->arguments, span, NULL);
    draw_end(layout, track, span->end, span);
    if (!nests)
        lane_give_back(track, span->end);
}

void slices_draw_period(struct layout *layout, const struct timeline_thread *thread,
                        const struct named_period *period)
{
    struct thread_tracks *own = layout_thread(layout, thread);
    struct viewer_track *lane = lane_take(&layout->tracks, &own->lanes, own->slices.tiers.items,
                                          period->lane, period->start);
    layout_draw(layout, &(struct figure){FIGURE_BEGIN, period->start, lane, period->name});
    layout_draw(layout, &(struct figure){FIGURE_END, period->end, lane, period->name});
    lane_give_back(lane, period->end);
}

void slices_open(struct layout *layout, struct span *span, const struct tbus_event *begin)
{
    if (span->interleaved) {
        span->user_numbers[0] = CUT_OFF;
    } else if (span->type == SPAN_NESTED) {
        open_nested(layout, span, begin);
    } else if (span->type == SPAN_BACKDATED) {
        draw_backdated(layout, span, begin);
    } else {
        span->user = take_process_lane(layout, span, span->start);
        span->user_numbers[0] = ON_LANE;
        arguments_add_number(&layout->arguments, "tracebus.async_id", TBUS_TYPE_U64, span->id);
        draw_begin(layout, span->user, span->start, span, begin);
    }
}

void slices_close(struct layout *layout, struct span *span, const struct tbus_event *end)
{
    if (span->user_numbers[0] == CUT_OFF && end) {
        span->user = take_process_lane(layout, span, span->start);
        span->user_numbers[0] = ON_LANE;
        arguments_add_number(&layout->arguments, "tracebus.interleaved", TBUS_TYPE_BOOL, true);
        draw_begin(layout, span->user, span->start, span, NULL);
    }
    if (span->user_numbers[0] == ON_LANE)
        close_on_lane(layout, span, end);
    else if (span->type == SPAN_NESTED && span->user_numbers[0] != CUT_OFF)
        close_nested(layout, span, end);
}
