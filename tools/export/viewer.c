/* Decides which track each span and event goes on. */
#include "tools/export/viewer.h"

#include "tools/export/formats.h"
#include "tools/export/layout.h"
#include "tools/values.h"

struct thread_tracks *layout_thread(struct layout *layout, const struct timeline_thread *thread)
{
    struct thread_tracks **own = array_at(&layout->threads, thread->slot);
    if (!*own) {
        struct viewer_track track = thread_track(&layout->tracks, &thread->info);
        *own = xcalloc(1, sizeof **own);
        *array_push(&(*own)->slices.tiers) = track;
        kernel_note_thread(layout, &thread->info, *own);
    }
    return *own;
}

/* The track of an event's thread. Every thread that emits gets one. */
static const struct viewer_track *track_of(struct layout *layout, const struct tbus_event *event)
{
    layout->now = event->ts;
    struct thread_tracks *own = layout_thread(layout, timeline_thread(event));
    if (!own->emits && !event->site->evidence) {
        own->emits = true;
        tracks_note_emitter(&layout->tracks, event->thread->process);
    }
    return own->slices.tiers.items;
}

static void warn_of_size(struct layout *layout)
{
    int64_t start = export_start(layout->input);
    say("the export has passed %s, and a browser may run out of memory on it; narrow it with "
        "--from, --to, --last, --pid or --name (the first %s made this much)",
        size_text(layout->viewer->browser_limit).text, duration_text(layout->now - start).text);
    layout->warned = true;
}

void layout_draw(struct layout *layout, struct figure *figure)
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

static struct figure instant_of(struct layout *layout, const struct tbus_event *event)
{
    return (struct figure){FIGURE_INSTANT, event->ts, track_of(layout, event), event->site->name,
                           source_of(event->site)};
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
    layout_draw(layout, &figure);
}

static void opened(void *context, struct span *span, const struct tbus_event *begin)
{
    if (begin)
        track_of(context, begin);
    if (span->type != SPAN_FLOW)
        slices_open(context, span, begin);
    else if (begin)
        draw_flow(context, span, begin);
}

static void closed(void *context, struct span *span, const struct tbus_event *end)
{
    if (end)
        track_of(context, end);
    if (span->type != SPAN_FLOW)
        slices_close(context, span, end);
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
    layout_draw(layout, &figure);
}

static void draw_counter(struct layout *layout, const struct tbus_event *event)
{
    struct tbus_field_value level = {"value", event->as.counter.type,
                                     .number = event->as.counter.value};
    track_of(layout, event);
    const struct viewer_track *track = counter_track(&layout->tracks, event);
    arguments_add_fields(&layout->arguments, event);
    layout_draw(layout, &(struct figure){FIGURE_COUNTER, event->ts, track, event->site->name,
                                         .level = &level});
}

static void draw_loss(struct layout *layout, const struct tbus_event *loss)
{
    if (loss->as.lost.count != TBUS_COUNT_UNKNOWN)
        arguments_add_number(&layout->arguments, "count", TBUS_TYPE_U64, loss->as.lost.count);
    arguments_add_text(&layout->arguments, "reason", loss_name(loss->as.lost.reason));
    draw_mark(layout, loss, LOSS_EVENT_NAME);
    const char *name = timeline_loses_evidence(loss) ? "switches lost" : "events left out";
    name = loses_events(loss) ? "events lost" : name;
    slices_draw_period(layout, timeline_thread(loss),
                       &(struct named_period){.name = name,
                                              .lane = name,
                                              .start = loss_start_in_window(layout->input, loss),
                                              .end = loss->ts});
}

static void draw_cpu_change(void *context, const struct cpu_change *change)
{
    struct layout *layout = context;
    cpus_draw(&layout->cpus, change,
              layout_thread(layout, change->thread)->slices.tiers.items->tid);
    layout->tracks.just_left = change->type == CPU_ENTERED ? NULL : change->thread->info.process;
}

/* It is not known for how long the other task ran, so the CPU's track cannot show it. */
static void draw_preemption(struct layout *layout, const struct tbus_event *event)
{
    if (layout->viewer->switched && event->kind == TBUS_KIND_SWITCH_OUT && event->as.preempted &&
        evidence_site_of(event) == EVIDENCE_SWITCH_OUT_BY)
        draw_mark(layout, event, "tracebus.preempted");
}

static void draw_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    struct layout *layout = context;
    switch (tbus_kind_traits(event->kind)->family) {
    case TBUS_FAMILY_COUNTER:
        draw_counter(layout, event);
        break;
    case TBUS_FAMILY_LOSS:
        draw_loss(layout, event);
        break;
    case TBUS_FAMILY_SWITCH:
        draw_preemption(layout, event);
        break;
    case TBUS_FAMILY_TASK:
        arguments_add_number(&layout->arguments, "tracebus.task", TBUS_TYPE_U64, event->as.id);
        draw_mark(layout, event, event->site->name);
        break;
    case TBUS_FAMILY_MARK:
    case TBUS_FAMILY_STACK:
        if (!event->site->evidence || !kernel_draw_event(layout, event))
            draw_mark(layout, event, event->site->name);
        break;
    case TBUS_FAMILY_NESTED:
    case TBUS_FAMILY_BACKDATED:
    case TBUS_FAMILY_ASYNC:
    case TBUS_FAMILY_FLOW:
    case TBUS_FAMILY_NONE:
        break;
    }
}

static void thread_ended(void *context, const struct timeline_thread *thread)
{
    struct layout *layout = context;
    struct thread_tracks **slot = array_at(&layout->threads, thread->slot), *own = *slot;
    if (!own)
        return;
    name_thread_track(&layout->tracks, own->slices.tiers.items, &thread->info);
    kernel_forget_thread(layout, &thread->info, own);
    slice_stack_free(&own->slices);
    lanes_free(&own->lanes);
    free(own);
    *slot = NULL;
}

void viewer_run(struct viewer *viewer, struct input *input)
{
    struct layout layout = {viewer, input, .tracks.viewer = viewer, .cpus.viewer = viewer};
    spans_run(input, &(struct span_consumer){
                         .context = &layout,
                         .opened = opened,
                         .stepped = draw_flow,
                         .closed = closed,
                         .event = draw_event,
                         .thread_ended = thread_ended,
                         .interval = kernel_shows_waits(input) ? kernel_draw_interval : NULL,
                         .wants_only_waits = true,
                         .cpu_changed = viewer->switched ? draw_cpu_change : NULL,
                     });

    cpus_free(&layout.cpus);
    tracks_finish(&layout.tracks);
    arguments_free(&layout.arguments);
    map_free(&layout.tasks);
    map_free(&layout.by_tid);
    sample_reader_free(&layout.sample);
    for (size_t i = 0; i < WAIT_COUNT; i++)
        free(layout.wait_names[i]);
    free(layout.threads.items);
}
