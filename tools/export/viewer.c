/* Decides which track each span and event goes on. */
#include "tools/export/viewer.h"

#include "tools/export/cpus.h"
#include "tools/export/formats.h"
#include "tools/export/nesting.h"
#include "tools/export/tracks.h"
#include "tools/values.h"

/* One thread. */
struct row {
    ARRAY(struct track) tiers; /* its own track, then one for each further TRACK_DEPTH spans */
    struct nesting nesting;
    struct lanes lanes;
    struct runner runner;
};

struct layout {
    struct viewer *viewer;
    struct input *input;
    struct tracks tracks;
    struct cpus cpus;
    ARRAY(struct row *) rows;   /* by slot */
    struct arguments arguments; /* of the next figure */
    int64_t now;
    bool warned;
};

static struct row *row_at(struct layout *layout, const struct timeline_thread *thread, int64_t ts)
{
    struct row **row = array_at(&layout->rows, thread->slot);
    if (!*row) {
        struct track track = thread_track(&layout->tracks, &thread->info);
        *row = xcalloc(1, sizeof **row);
        *array_push(&(*row)->tiers) = track;
        (*row)->runner = (struct runner){.tid = track.tid, .first_seen = ts};
    }
    return *row;
}

/* The row of a thread that has just shown itself to be running. */
static struct row *active_row(struct layout *layout, const struct tbus_event *event)
{
    struct row *row = row_at(layout, timeline_thread(event), event->ts);
    row->runner.last_seen = layout->now = event->ts;
    return row;
}

/* The track for the span that lies within `depth` others. */
static const struct track *tier_at(struct layout *layout, struct row *row, size_t depth)
{
    if (depth / TRACK_DEPTH == row->tiers.count) {
        char *name = xasprintf("from depth %zu", depth);
        struct track tier = lane_track(&layout->tracks, row->tiers.items, name);
        *array_push(&row->tiers) = tier;
        free(name);
    }
    return &row->tiers.items[depth / TRACK_DEPTH];
}

static const struct tbus_site_info *source_of(const struct tbus_site_info *site)
{
    return site->file && *site->file ? site : NULL;
}

static void warn_of_size(struct layout *layout)
{
    int64_t start = export_start(layout->input);
    say("the export has passed %s, and a browser may run out of memory on it; narrow it with "
        "--from, --to, --last, --pid or --name (the first %s made this much)",
        size_text(layout->viewer->browser_limit).text, duration_text(layout->now - start).text);
    layout->warned = true;
}

static inline void draw(struct layout *layout, struct figure *figure)
{
    /* Viewers drop what lies before their clock's zero. */
    figure->ts = figure->ts > 0 ? figure->ts : 0;
    figure->arguments = layout->arguments.items;
    figure->argument_count = layout->arguments.count;
    layout->viewer->draw(layout->viewer, figure);
    layout->arguments.count = 0;
    if (layout->viewer->out->written > layout->viewer->browser_limit && !layout->warned)
        warn_of_size(layout);
}

static void draw_begin(struct layout *layout, const struct track *track, int64_t ts,
                       const struct span *span, const struct tbus_event *begin)
{
    const struct tbus_site_info *site = &span->site->info;
    if (begin)
        arguments_add_fields(&layout->arguments, begin);
    draw(layout, &(struct figure){FIGURE_BEGIN, ts, track, site->name, source_of(site)});
}

static void draw_end(struct layout *layout, const struct track *track, int64_t ts,
                     const struct span *span, const struct tbus_event *end)
{
    arguments_add_ending(&layout->arguments, span, end);
    draw(layout, &(struct figure){FIGURE_END, ts, track, span->site->info.name});
}

static struct figure instant_of(struct layout *layout, const struct tbus_event *event)
{
    return (struct figure){FIGURE_INSTANT, event->ts, active_row(layout, event)->tiers.items,
                           event->site->name, source_of(event->site)};
}

/* Until it closes, a nested span's `user` is the CPU that it began on, plus one. */
static void open_nested(struct layout *layout, struct span *span, const struct tbus_event *begin)
{
    struct row *row = begin ? active_row(layout, begin) : row_at(layout, span->thread, span->start);
    const struct track *track = tier_at(layout, row, row->nesting.open.count);
    span->user = (void *)(intptr_t)(begin ? begin->cpu + 1 : 0);
    draw_begin(layout, track, nesting_begin(&row->nesting, span->start), span, begin);
}

static void close_nested(struct layout *layout, struct span *span, const struct tbus_event *end)
{
    struct row *row = end ? active_row(layout, end) : row_at(layout, span->thread, span->end);
    intptr_t first_cpu = (intptr_t)span->user - 1;
    if (end && end->cpu != first_cpu && end->cpu >= 0 && first_cpu >= 0) {
        arguments_add_number(&layout->arguments, "tracebus.began_on_cpu", TBUS_TYPE_I64,
                             (uint64_t)first_cpu);
        arguments_add_number(&layout->arguments, "tracebus.ended_on_cpu", TBUS_TYPE_I64,
                             (uint64_t)end->cpu);
    }
    int64_t ts = nesting_end(&row->nesting, span->end);
    draw_end(layout, tier_at(layout, row, row->nesting.open.count), ts, span, end);
}

static void draw_backdated(struct layout *layout, const struct span *span,
                           const struct tbus_event *event)
{
    struct row *row = active_row(layout, event);
    bool nests = span->end <= event->ts && nesting_insert(&row->nesting, span->start, span->end);
    struct track *track = row->tiers.items;
    if (!nests)
        track = lane_take(&layout->tracks, &row->lanes, track, span->site, span->start);
    draw_begin(layout, track, span->start, span, event);
    draw_end(layout, track, span->end, span, NULL);
    if (!nests)
        lane_give_back(track, span->end);
}

/* Until it closes, an async span's `user` is its lane. */
static void open_async(struct layout *layout, struct span *span, const struct tbus_event *begin)
{
    struct tracks *tracks = &layout->tracks;
    const struct tbus_process *process = span->thread->info.process;
    if (begin)
        active_row(layout, begin);
    span->user = lane_take(tracks, process_lanes(tracks, process), process_track(tracks, process),
                           span->site, span->start);
    arguments_add_number(&layout->arguments, "tracebus.async_id", TBUS_TYPE_U64, span->id);
    draw_begin(layout, span->user, span->start, span, begin);
}

static void close_async(struct layout *layout, struct span *span, const struct tbus_event *end)
{
    if (end)
        active_row(layout, end);
    draw_end(layout, span->user, span->end, span, end);
    lane_give_back(span->user, span->end);
}

/*
 * Each event of a flow is an instant for the arrows to join, so it needs no span round it.
 * A flow's `user` is set once it has been drawn.
 */
static void draw_flow(void *context, struct span *flow, const struct tbus_event *event)
{
    struct layout *layout = context;
    struct figure figure = instant_of(layout, event);
    if (event->kind == TBUS_KIND_FLOW_END)
        figure.role = flow->user ? FLOW_LAST : FLOW_NONE;
    else
        figure.role = flow->user ? FLOW_MIDDLE : FLOW_FIRST;
    figure.flow = flow->serial;
    flow->user = flow;
    arguments_add_number(&layout->arguments, "tracebus.flow_id", TBUS_TYPE_U64, flow->id);
    arguments_add_fields(&layout->arguments, event);
    draw(layout, &figure);
}

static void opened(void *context, struct span *span, const struct tbus_event *begin)
{
    if (span->type == SPAN_NESTED)
        open_nested(context, span, begin);
    else if (span->type == SPAN_BACKDATED)
        span->user = (void *)begin; /* it closes before the next event is read */
    else if (span->type == SPAN_ASYNC)
        open_async(context, span, begin);
    else if (begin)
        draw_flow(context, span, begin);
}

static void closed(void *context, struct span *span, const struct tbus_event *end)
{
    if (span->type == SPAN_NESTED)
        close_nested(context, span, end);
    else if (span->type == SPAN_BACKDATED)
        draw_backdated(context, span, span->user);
    else if (span->type == SPAN_ASYNC)
        close_async(context, span, end);
    else if (end)
        draw_flow(context, span, end);
}

static void draw_mark(struct layout *layout, const struct tbus_event *event, const char *name)
{
    struct figure figure = instant_of(layout, event);
    figure.name = name;
    if (event->kind == TBUS_KIND_STACK)
        arguments_add_stack(&layout->arguments, input_stack(layout->input, event));
    arguments_add_fields(&layout->arguments, event);
    draw(layout, &figure);
}

static void draw_counter(struct layout *layout, const struct tbus_event *event)
{
    struct tbus_field_value level = {"value", event->as.counter.type,
                                     .number = event->as.counter.value};
    active_row(layout, event);
    const struct track *track = counter_track(&layout->tracks, event);
    arguments_add_fields(&layout->arguments, event);
    draw(layout,
         &(struct figure){FIGURE_COUNTER, event->ts, track, event->site->name, .level = &level});
}

static void draw_loss(struct layout *layout, const struct tbus_event *loss)
{
    if (loss->as.lost.count != TBUS_COUNT_UNKNOWN)
        arguments_add_number(&layout->arguments, "count", TBUS_TYPE_U64, loss->as.lost.count);
    arguments_add_text(&layout->arguments, "reason", loss_name(loss->as.lost.reason));
    draw_mark(layout, loss, LOSS_EVENT_NAME);
}

static void draw_switch(struct layout *layout, const struct tbus_event *event)
{
    if (!layout->viewer->switched || event->thread->number == 0)
        return;
    cpus_switch(&layout->cpus, &row_at(layout, timeline_thread(event), event->ts)->runner, event);
    active_row(layout, event);
    /* It is not known for how long the other task ran, so the CPU's track cannot show it. */
    if (event->kind == TBUS_KIND_SWITCH_OUT && event->as.preempted && event->site->field_count > 0)
        draw_mark(layout, event, "tracebus.preempted");
}

static void draw_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    switch (event->kind) {
    case TBUS_KIND_COUNTER:
        draw_counter(context, event);
        break;
    case TBUS_KIND_LOST:
        draw_loss(context, event);
        break;
    case TBUS_KIND_SWITCH_IN:
    case TBUS_KIND_SWITCH_OUT:
        draw_switch(context, event);
        break;
    default:
        draw_mark(context, event, event->site->name);
    }
}

static void thread_ended(void *context, const struct timeline_thread *thread)
{
    struct layout *layout = context;
    struct row **slot = array_at(&layout->rows, thread->slot), *row = *slot;
    if (!row)
        return;
    name_thread_track(&layout->tracks, row->tiers.items, &thread->info);
    cpus_release(&layout->cpus, &row->runner, thread->exited);
    nesting_free(&row->nesting);
    lanes_free(&row->lanes);
    free(row->tiers.items);
    free(row);
    *slot = NULL;
}

void viewer_run(struct viewer *viewer, struct input *input)
{
    struct layout layout = {viewer, input, .tracks.viewer = viewer, .cpus.viewer = viewer};
    int64_t from, to;
    input_window(input, &from, &to);
    if (to < tbus_reader_totals(input_reader(input))->last)
        layout.cpus.window_end = to;
    spans_run(input, &(struct span_consumer){&layout, opened, draw_flow, closed, draw_event,
                                             thread_ended});

    cpus_free(&layout.cpus);
    tracks_finish(&layout.tracks);
    arguments_free(&layout.arguments);
    free(layout.rows.items);
}
