/* Reads the input, and pairs each thread's nested spans. */
#include "libanalysis/spans.h"

#include "libanalysis/coverage.h"
#include "libanalysis/pairing.h"

enum {
    BACKDATED_REACH = 64 /* open spans that a backdated one is set against, from the innermost */
};

struct frame {
    struct span span;
    struct frame *below;
    int64_t steady;
    int64_t within;  /* the time of the spans inside it, so far */
    int64_t off_cpu; /* this and the next two: the running totals when it began */
    uint64_t losses;
    uint64_t filter_changes;
    uint64_t unseen_below; /* spans between it and `below`, whose begins were lost */
    bool selected;
    bool indexed;
};

struct track {
    const struct timeline_thread *thread; /* NULL if the slot is free */
    struct frame *top;
    const struct span *inside; /* the innermost span that the filters select */
    uint64_t unseen;           /* spans above `top`, whose begins were lost */
    uint32_t depth;
    int64_t last_event;
    int64_t last_edge; /* no span may start before this, or it would not nest */
    uint64_t losses;
    int64_t last_loss;
    int64_t off_cpu;
    int64_t off_since;
    bool off;
    struct coverage in_spans, switched_out;
};

struct spans {
    struct pairing pairing;
    struct keyed_spans *keyed;
    bool selects_all;
    ARRAY(struct track) tracks; /* by slot */
    struct frame *spare;
    size_t open_count;
    struct map open_names;   /* by slot and name: the count of `indexed` frames */
    ARRAY(bool) scheduled;   /* by process: its switches are being recorded */
    int64_t switches_missed; /* when the kernel last dropped any */
};

static bool selects(const struct spans *spans, const struct tbus_event *event)
{
    return spans->selects_all || input_selects(spans->pairing.input, event->site);
}

static bool knows_switches(const struct spans *spans, const struct span *span)
{
    uint32_t process = ((const struct timeline_process *)span->thread->info.process)->index;
    return process < spans->scheduled.count && spans->scheduled.items[process] &&
           spans->switches_missed < span->start;
}

static int64_t clamp(int64_t value, int64_t most)
{
    return at_least(0, value < most ? value : most);
}

static void count_name(struct spans *spans, const struct span *span, int change)
{
    uint32_t slot = span->thread->slot, name = span->site->name_index;
    intptr_t count = (intptr_t)map_get(&spans->open_names, slot, name) + change;
    if (count > 0)
        map_put(&spans->open_names, slot, name, (void *)count);
    else
        map_remove(&spans->open_names, slot, name);
}

/* Frames are indexed only once an end fails to match, so that sound input pays nothing. */
static bool name_is_open(struct spans *spans, struct track *track, uint32_t name)
{
    for (struct frame *frame = track->top; frame && !frame->indexed; frame = frame->below) {
        frame->indexed = true;
        count_name(spans, &frame->span, 1);
    }
    return map_get(&spans->open_names, track->thread->slot, name);
}

static inline void start_span(struct span *span, enum span_type type,
                              const struct tbus_event *event, const struct span *parent)
{
    span->type = type;
    span->site = timeline_site(event);
    span->thread = timeline_thread(event);
    span->id = 0;
    span->start = event->ts;
    span->depth = parent ? parent->depth + 1 : 0;
    span->parent = parent;
    span->user = NULL;
    span->flaws = 0;
}

static inline void pop_frame(struct spans *spans, struct track *track, int64_t ts,
                             const struct tbus_event *end, unsigned flaws)
{
    struct frame *frame = track->top;
    struct span *span = &frame->span;
    span->flaws |= flaws;
    span->end = at_least(span->start, ts);
    span->duration = span->flaws ? span->end - span->start
                                 : at_least(0, timeline_event(end)->steady - frame->steady);
    span->self = at_least(0, span->duration - frame->within);
    span->holds_loss = track->losses != frame->losses;
    span->off_cpu =
        knows_switches(spans, span) ? clamp(track->off_cpu - frame->off_cpu, span->duration) : -1;

    coverage_append(&track->in_spans, span->start, span->end);
    if (frame->below)
        frame->below->within += span->duration;
    if (frame->indexed)
        count_name(spans, span, -1);
    track->top = frame->below;
    track->inside = span->parent;
    track->unseen = frame->unseen_below;
    track->last_edge = span->end;
    track->depth--;
    if (frame->selected && !spans->pairing.early)
        pairing_report(&spans->pairing, span, end);
    frame->below = spans->spare;
    spans->spare = frame;
    spans->open_count--;
}

static void cut_frame(struct spans *spans, struct track *track, int64_t ts, unsigned flaw)
{
    pop_frame(spans, track, at_least(track->last_edge, ts), NULL, flaw);
}

static void cut_all(struct spans *spans, struct track *track, int64_t ts, unsigned flaw)
{
    while (track->top)
        cut_frame(spans, track, ts, flaw);
    track->unseen = 0;
}

static void cut_deepest_track(struct spans *spans)
{
    struct track *deepest = spans->tracks.items;
    for (size_t slot = 1; slot < spans->tracks.count; slot++)
        if (spans->tracks.items[slot].depth > deepest->depth)
            deepest = &spans->tracks.items[slot];
    cut_all(spans, deepest, deepest->last_event, SPAN_NO_END);
}

static inline struct frame *push_frame(struct spans *spans, struct track *track,
                                       const struct tbus_event *event)
{
    if (spans->open_count == SPANS_MAX_NESTED)
        cut_deepest_track(spans);
    struct frame *frame = spans->spare;
    if (frame)
        spans->spare = frame->below;
    else
        frame = xcalloc(1, sizeof *frame);
    spans->open_count++;

    start_span(&frame->span, SPAN_NESTED, event, track->inside);
    frame->below = track->top;
    frame->steady = timeline_event(event)->steady;
    frame->within = 0;
    frame->off_cpu = track->off_cpu;
    frame->losses = track->losses;
    frame->filter_changes = spans->pairing.filter_changes;
    frame->unseen_below = track->unseen;
    frame->selected = selects(spans, event);
    frame->indexed = false;
    track->top = frame;
    track->inside = frame->selected ? &frame->span : track->inside;
    track->unseen = 0;
    track->depth++;
    return frame;
}

static inline void begin_span(struct spans *spans, struct track *track,
                              const struct tbus_event *begin)
{
    struct frame *frame = push_frame(spans, track, begin);
    track->last_edge = begin->ts;
    if (frame->selected && !spans->pairing.early)
        pairing_announce(&spans->pairing, &frame->span, begin);
}

static void end_without_begin(struct spans *spans, struct track *track,
                              const struct tbus_event *end)
{
    struct frame *frame = push_frame(spans, track, end);
    frame->span.start = track->last_edge < end->ts ? track->last_edge : end->ts;
    if (frame->selected && !spans->pairing.early)
        pairing_announce(&spans->pairing, &frame->span, NULL);
    pop_frame(spans, track, end->ts, end, SPAN_NO_BEGIN);
}

/* Cuts the spans above the one that `end` closes. Returns false if it closes none. */
static bool uncover_begin(struct spans *spans, struct track *track, const struct tbus_event *end)
{
    uint32_t name = timeline_site(end)->name_index;
    if (timeline_site(end)->stray)
        return false;
    if (track->unseen > 0) {
        track->unseen--;
        return false;
    }
    if (!name_is_open(spans, track, name))
        return false;

    bool passed_unseen = false; /* any of those may be the true begin */
    while (track->top && track->top->span.site->name_index != name) {
        cut_frame(spans, track, end->ts, SPAN_NO_END);
        passed_unseen |= track->unseen > 0;
    }
    if (track->top && passed_unseen)
        track->top->span.flaws |= SPAN_DOUBTFUL;
    return track->top;
}

static inline void end_span(struct spans *spans, struct track *track, const struct tbus_event *end)
{
    const struct timeline_site *site = timeline_site(end);
    bool matches = track->top && track->top->span.site->name_index == site->name_index &&
                   !track->unseen && !site->stray;
    if (!matches && !uncover_begin(spans, track, end)) {
        end_without_begin(spans, track, end);
        return;
    }
    bool doubtful =
        pairing_filter_flickered(&spans->pairing, track->top->filter_changes) && !site->scoped;
    pop_frame(spans, track, end->ts, end, doubtful ? SPAN_DOUBTFUL : 0);
}

/*
 * Takes a backdated span's time out of the self time of the open spans that it overlaps. Returns
 * the time of the spans within it.
 */
static int64_t cover_backdated(struct track *track, int64_t start, int64_t end)
{
    int64_t within = 0;
    struct frame *frame = track->top;
    for (int reach = 0; end > start; reach++) {
        frame = reach < BACKDATED_REACH ? frame : NULL;
        int64_t from = frame ? at_least(start, frame->span.start) : start;
        struct coverage_change change = coverage_add(&track->in_spans, from, end);
        within += change.within;
        end = from < end ? from : end;
        if (frame) {
            frame->within += change.gained;
            frame = frame->below;
        }
    }
    return within;
}

static void add_backdated(struct spans *spans, struct track *track, const struct tbus_event *event)
{
    struct pairing *pairing = &spans->pairing;
    struct timeline_event at_edge;
    if (pairing->cut_short && event->ts > pairing->to) {
        at_edge = *timeline_event(event);
        at_edge.info.ts = pairing->to; /* consumers know of no later time */
        event = &at_edge.info;
    }
    struct span span;
    start_span(&span, SPAN_BACKDATED, event, track->inside);
    span.start = event->as.span.start;
    span.duration = at_least(0, event->as.span.duration);
    if (__builtin_add_overflow(span.start, span.duration, &span.end))
        span.end = INT64_MAX;
    bool runs_on = pairing->cut_short && span.end > pairing->to;
    if (span.start < pairing->from || runs_on) {
        span.flaws = SPAN_CUT_BY_WINDOW;
        span.start = at_least(pairing->from, span.start);
        span.end = at_least(span.start, runs_on ? pairing->to : span.end);
        span.duration = span.end - span.start;
    }
    int64_t seen_until = span.end < event->ts ? span.end : event->ts;
    span.self = at_least(0, span.duration - cover_backdated(track, span.start, seen_until));
    if (pairing->early || !selects(spans, event))
        return;

    span.holds_loss = track->losses > 0 && track->last_loss >= span.start;
    span.off_cpu = knows_switches(spans, &span)
                       ? coverage_between(&track->switched_out, span.start, span.end)
                       : -1;
    pairing_announce(pairing, &span, event);
    pairing_report(pairing, &span, NULL);
}

/* Makes the stack what it was when the ring had room again. */
static void repair_after_loss(struct spans *spans, struct track *track,
                              const struct timeline_event *next)
{
    for (uint64_t ends = next->lost_ends; ends > 0;) {
        uint64_t unseen = track->unseen < ends ? track->unseen : ends;
        track->unseen -= unseen;
        ends -= unseen;
        if (ends == 0 || !track->top)
            break;
        cut_frame(spans, track, track->last_event, SPAN_NO_END);
        ends--;
    }
    track->unseen += next->lost_begins;
}

static void note_loss(struct spans *spans, struct track *track, const struct tbus_event *loss)
{
    if (loss->as.lost.reason == TBUS_LOSS_KERNEL) {
        spans->switches_missed = loss->ts;
        return;
    }
    keyed_spans_note_loss(spans->keyed, loss);
    track->losses++;
    track->last_loss = loss->ts;
    if (loss->as.lost.reason != TBUS_LOSS_FULL) {
        cut_all(spans, track, track->last_event, SPAN_NO_END);
        track->last_edge = at_least(track->last_edge, loss->ts);
    }
}

static void note_switch(struct spans *spans, struct track *track, const struct tbus_event *event)
{
    *array_at(&spans->scheduled, timeline_process(event)->index) = true;
    if (event->kind == TBUS_KIND_SWITCH_IN && track->off && track->off_since < event->ts) {
        track->off_cpu += event->ts - track->off_since;
        coverage_append(&track->switched_out, track->off_since, event->ts);
    }
    track->off = event->kind == TBUS_KIND_SWITCH_OUT;
    track->off_since = event->ts;
}

static void add_other(struct spans *spans, struct track *track, const struct tbus_event *event)
{
    const struct span_consumer *consumer = &spans->pairing.consumer;
    if (event->kind == TBUS_KIND_LOST)
        note_loss(spans, track, event);
    else if (event->kind == TBUS_KIND_SWITCH_IN || event->kind == TBUS_KIND_SWITCH_OUT)
        note_switch(spans, track, event);
    else if (is_filter_notice(event))
        spans->pairing.filter_changes++;

    if (consumer->event && !spans->pairing.early &&
        (event->kind == TBUS_KIND_LOST || selects(spans, event)))
        consumer->event(consumer->context, event, track->inside);
}

static void announce_open_frames(struct spans *spans, struct track *track)
{
    struct frame **outermost_first = xcalloc(track->depth, sizeof(struct frame *));
    struct frame *frame = track->top;
    for (uint32_t i = track->depth; i-- > 0; frame = frame->below)
        outermost_first[i] = frame;
    for (uint32_t i = 0; i < track->depth; i++) {
        frame = outermost_first[i];
        frame->span.start = spans->pairing.from;
        frame->span.flaws |= SPAN_CUT_BY_WINDOW;
        frame->within = 0;
        if (frame->selected)
            pairing_announce(&spans->pairing, &frame->span, NULL);
    }
    free(outermost_first);
}

static void enter_window(struct spans *spans)
{
    spans->pairing.early = false;
    for (size_t slot = 0; slot < spans->tracks.count; slot++) {
        struct track *track = &spans->tracks.items[slot];
        track->last_event = track->last_edge = spans->pairing.from;
        coverage_free(&track->in_spans);
        announce_open_frames(spans, track);
    }
    keyed_spans_enter_window(spans->keyed);
}

static void end_thread(void *context, const struct timeline_thread *thread)
{
    struct spans *spans = context;
    struct pairing *pairing = &spans->pairing;
    struct track *track = array_at(&spans->tracks, thread->slot);
    if (!track->thread)
        return; /* the filters passed none of its events */
    if (!thread->exited && pairing->early && pairing->from <= pairing->to)
        enter_window(spans);
    cut_all(spans, track, thread->exited ? track->last_event : pairing->to,
            !thread->exited && pairing->cut_short ? SPAN_CUT_BY_WINDOW : SPAN_NO_END);
    if (pairing->consumer.thread_ended && !pairing->early)
        pairing->consumer.thread_ended(pairing->consumer.context, thread);
    coverage_free(&track->in_spans);
    coverage_free(&track->switched_out);
    *track = (struct track){0};
}

static inline struct track *track_of(struct spans *spans, const struct tbus_event *event)
{
    const struct timeline_thread *thread = timeline_thread(event);
    struct track *track = array_at(&spans->tracks, thread->slot);
    if (!track->thread) {
        bool windowed = spans->pairing.from > INT64_MIN;
        track->thread = thread;
        track->last_event = event->ts;
        track->last_edge = windowed ? spans->pairing.from : event->ts;
    }
    return track;
}

static inline void add_event(struct spans *spans, const struct tbus_event *event)
{
    if (spans->pairing.early && event->ts >= spans->pairing.from)
        enter_window(spans);
    struct track *track = track_of(spans, event);
    if (timeline_event(event)->lost_ends | timeline_event(event)->lost_begins)
        repair_after_loss(spans, track, timeline_event(event));

    if (event->kind == TBUS_KIND_BEGIN)
        begin_span(spans, track, event);
    else if (event->kind == TBUS_KIND_END)
        end_span(spans, track, event);
    else if (event->kind == TBUS_KIND_SPAN)
        add_backdated(spans, track, event);
    else if (event->kind < TBUS_KIND_ASYNC_BEGIN || event->kind > TBUS_KIND_FLOW_END)
        add_other(spans, track, event);
    else if (selects(spans, event))
        keyed_spans_add(spans->keyed, event);
    track->last_event = event->ts;
}

static struct pairing start_pairing(struct input *input, const struct span_consumer *consumer)
{
    const struct tbus_reader_totals *totals = tbus_reader_totals(input_reader(input));
    struct pairing pairing = {.input = input, .consumer = *consumer};
    input_window(input, &pairing.from, &pairing.to);
    pairing.early = pairing.from > totals->first;
    pairing.cut_short = pairing.to < totals->last;
    if (!pairing.early)
        pairing.from = INT64_MIN; /* a backdated span may well start before the first event */
    return pairing;
}

void spans_run(struct input *input, const struct span_consumer *consumer)
{
    struct spans spans = {
        .pairing = start_pairing(input, consumer),
        .selects_all = input_selects_all(input),
        .switches_missed = INT64_MIN,
    };
    spans.keyed = keyed_spans_new(&spans.pairing);
    timeline_on_thread_end(input_reader(input), end_thread, &spans);
    for (const struct tbus_event *event; (event = input_next(input));)
        add_event(&spans, event);
    timeline_on_thread_end(input_reader(input), NULL, NULL);
    if (spans.pairing.early && spans.pairing.from <= spans.pairing.to)
        enter_window(&spans);
    keyed_spans_finish(spans.keyed);

    for (struct frame *frame = spans.spare, *next; frame; frame = next) {
        next = frame->below;
        free(frame);
    }
    free(spans.tracks.items);
    free(spans.scheduled.items);
    map_free(&spans.open_names);
}
