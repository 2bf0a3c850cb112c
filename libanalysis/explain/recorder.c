/*
 * Whether a span overlaps a window is known only when it closes, so until then its begin is only
 * put aside, as it was stored, and most spans never get a record. A flow that has a hop in a window
 * keeps its next few hops too, to show where a call went that its caller had given up on.
 */
#include "libanalysis/explain/recorder.h"

#include "libanalysis/explain/states.h"

enum {
    LEAST_ROOTS = 256,
    RECORDS_FOR_A_ROOT = 32, /* bounds the work of looking through the history so often */
};

/* A span that has not closed yet. */
struct open_record {
    const struct span *span;
    struct span_record *record; /* NULL until it is listed */
    bool holds_flow;
    const struct tbus_site_info *begin_site; /* NULL once the begin's fields are in `fields` */
    uint64_t words[TBUS_MAX_WORDS];
    struct buffer blob;
    struct shared_fields *fields;
    LIST_ENTRY(open_record) peers;
};

static bool overlaps_window(struct recorder *recorder, int64_t from, int64_t to)
{
    return windows_overlap(&recorder->all_windows, from, to);
}

static inline bool is_wanted(struct recorder *recorder, const struct timeline_thread *thread,
                             int64_t from, int64_t to)
{
    if (!recorder->focus)
        return overlaps_window(recorder, from, to);
    struct recorded_thread *recorded = array_at(&recorder->threads, thread->slot);
    if (recorded->tid != thread->info.tid || recorded->pid != thread->info.process->pid) {
        recorded->pid = thread->info.process->pid;
        recorded->tid = thread->info.tid;
        recorded->windows = focus_windows(recorder->focus, recorded->pid, recorded->tid);
    }
    return recorded->windows && windows_overlap(recorded->windows, from, to);
}

static const struct recorded_name *name_of(struct recorder *recorder,
                                           const struct timeline_site *site)
{
    struct recorded_name *name = array_at(&recorder->names, site->name_index);
    if (!name->text) {
        name->text = intern_bytes(recorder->pool, site->info.name, strlen(site->info.name));
        name->is_pause = is_pause_name(name->text);
    }
    return name;
}

static struct track *track_of_live(struct recorder *recorder, const struct timeline_thread *thread)
{
    struct recorded_thread *recorded = array_at(&recorder->threads, thread->slot);
    struct track *track = recorded->track;
    if (track && strcmp(track->thread->thread_name, thread->info.name) == 0)
        return track;
    track = history_thread(&recorder->history, intern_thread(recorder->pool, &thread->info));
    track->live = thread;
    return recorded->track = track;
}

struct track *recorder_track_of(struct recorder *recorder, const struct span *span)
{
    const struct tbus_thread *began = &span->thread->info;
    struct recorded_thread *recorded = array_at(&recorder->threads, span->thread->slot);
    struct track *thread = recorded->track;
    if (!thread && recorded->thread && recorded->thread->info.process == began->process &&
        recorded->thread->info.number == began->number)
        thread = track_of_live(recorder, recorded->thread);
    if (!thread || thread->thread->number != began->number ||
        thread->thread->process != began->process->id)
        thread = history_thread(&recorder->history, intern_thread(recorder->pool, began));
    return span->task ? history_task(&recorder->history, thread, span->task) : thread;
}

static void add_fields(struct recorder *recorder, struct shared_fields **fields,
                       const struct tbus_event *event)
{
    if (!event || event->site->field_count == 0)
        return;
    field_list_clear(&recorder->scratch);
    if (*fields)
        field_list_merge(&recorder->scratch, &(*fields)->list);
    field_list_add(&recorder->scratch, event);
    shared_fields_release(*fields);
    *fields = shared_fields_new(&recorder->scratch);
}

static void put_begin_aside(struct open_record *open, const struct tbus_event *begin)
{
    const struct timeline_event *whole = timeline_event(begin);
    uint32_t count = timeline_word_count(begin);
    open->begin_site = begin->site;
    for (uint32_t i = 0; i < count; i++)
        open->words[i] = whole->words[i];
    open->blob.size = 0;
    buffer_append(&open->blob, whole->blob, whole->blob_size);
}

/* Adds the fields of the span's begin, if it has not yet, and then those of `event`, or NULL. */
static void add_span_fields(struct recorder *recorder, struct open_record *open,
                            const struct tbus_event *event)
{
    struct shared_fields **fields = open->record ? &open->record->fields : &open->fields;
    if (open->begin_site) {
        struct timeline_event begin = {
            .info.site = open->begin_site, .words = open->words, .blob = open->blob.data};
        add_fields(recorder, fields, &begin.info);
        open->begin_site = NULL;
    }
    add_fields(recorder, fields, event);
}

static void note_flow_inside(struct open_record *open)
{
    open->holds_flow = true;
    if (open->record)
        open->record->holds_flow = true;
}

static struct hop *record_hop(struct recorder *recorder, struct span *span,
                              const struct tbus_event *event, enum hop_phase phase)
{
    struct history *history = &recorder->history;
    const struct timeline_thread *thread = timeline_thread(event);
    bool async = span->type == SPAN_ASYNC;
    const struct span *inside =
        async || phase == HOP_BEGIN ? NULL : spans_inside(recorder->run, thread);
    if (inside && inside->user)
        note_flow_inside(inside->user);

    uint64_t scope =
        (uint64_t)(async ? timeline_process(event)->index + 1 : 0) << 32 | span->site->name_index;
    uint8_t late = 0;
    if (!overlaps_window(recorder, event->ts, event->ts)) {
        bool may_have_hops = span->user_numbers[0] || span->flaws;
        const struct hop *latest =
            !may_have_hops ? NULL : map_get(&history->flows, scope, span->id);
        if (!latest || latest->late == MOST_LATE_HOPS)
            return NULL;
        late = latest->late + 1;
    }
    if (history->hops >= HISTORY_MAX_HOPS) {
        history->hops_dropped = true;
        return NULL;
    }
    struct track *track = track_of_live(recorder, thread);
    uint64_t task = spans_task(recorder->run, thread);
    track = task ? history_task(history, track, task) : track;
    struct hop *hop = history_add(history, &track->hops, sizeof *hop, event->ts, event->ts);
    hop->track = track;
    hop->name = name_of(recorder, span->site)->text;
    hop->id = span->id;
    hop->scope = scope;
    hop->phase = phase;
    hop->async = async;
    hop->late = late;
    struct shared_fields *all = span->user;
    add_fields(recorder, &all, event);
    span->user = all;
    if (phase != HOP_STEP)
        hop->fields = shared_fields_hold(all);
    else
        add_fields(recorder, &hop->fields, event);
    history_link_hop(history, hop);
    span->user_numbers[0] = true; /* it has hops */
    return hop;
}

/* Lets the model pass over the states in the gap that `now` lies in, or that comes next. */
static void skip_to_next_window(struct recorder *recorder, int64_t now)
{
    overlaps_window(recorder, now, now);
    const struct time_window *window = &recorder->windows[recorder->all_windows.at];
    bool is_last = recorder->all_windows.at + 1 == recorder->window_count,
         is_early = now < window->from;
    recorder->next_window = is_early ? window->from : is_last ? STILL_OPEN : window[1].from;
    /* Without switches there are only stalls and losses, and those are never passed over. */
    if (!recorder->has_switches)
        spans_skip_intervals(recorder->run, INT64_MIN, INT64_MAX);
    else
        spans_skip_intervals(recorder->run, is_early ? INT64_MIN : window->to,
                             recorder->next_window);
}

/* The history may fill slowly, and whoever takes the breakdowns should get a steady flow. */
static bool has_many_roots(const struct recorder *recorder)
{
    return recorder->new_roots >= LEAST_ROOTS &&
           recorder->new_roots >= recorder->history.records / RECORDS_FOR_A_ROOT;
}

/* Call it before an event is recorded. */
static void advance(struct recorder *recorder, const struct tbus_event *event)
{
    recorder->now = event->ts;
    if (event->ts >= recorder->next_window)
        skip_to_next_window(recorder, event->ts);
    array_at(&recorder->threads, timeline_thread(event)->slot)->thread = timeline_thread(event);
    if (recorder->history.records >= recorder->room ||
        recorder->history.backdated > HISTORY_MAX_BACKDATED || has_many_roots(recorder)) {
        recorder->new_roots = 0;
        recorder->full(recorder->context, event->ts);
    }
}

static void on_opened(void *context, struct span *span, const struct tbus_event *begin)
{
    struct recorder *recorder = context;
    if (begin)
        advance(recorder, begin);
    if (span->type == SPAN_ASYNC || span->type == SPAN_FLOW) {
        if (begin)
            record_hop(recorder, span, begin, HOP_BEGIN);
        return;
    }
    struct open_record *open = LIST_FIRST(&recorder->spare);
    if (open)
        LIST_REMOVE(open, peers);
    else
        open = xcalloc(1, sizeof *open);
    LIST_INSERT_HEAD(&recorder->open, open, peers);
    open->span = span;
    open->record = NULL;
    open->holds_flow = false;
    open->begin_site = NULL;
    if (begin && begin->site->field_count > 0)
        put_begin_aside(open, begin);
    span->user = open;
}

static void on_stepped(void *context, struct span *flow, const struct tbus_event *step)
{
    advance(context, step);
    record_hop(context, flow, step, HOP_STEP);
}

static inline bool wants_span(struct recorder *recorder, const struct span *span, int64_t end)
{
    if (span->type == SPAN_BACKDATED && name_of(recorder, span->site)->is_pause)
        return overlaps_window(recorder, span->start, end);
    return is_wanted(recorder, span->thread, span->start, end);
}

/* Puts a span on its track, or among its process's pauses. Its end is left open. */
static void list_span(struct recorder *recorder, struct open_record *open)
{
    const struct span *span = open->span;
    const struct recorded_name *name = name_of(recorder, span->site);
    struct track *track = recorder_track_of(recorder, span);
    bool backdated = span->type == SPAN_BACKDATED;
    add_span_fields(recorder, open, NULL);
    /* Of two back-dated spans with the same times, the one reported later is the outer. */
    struct span_record record = {.time = {.start = span->start,
                                          .end = STILL_OPEN,
                                          .order = backdated ? ~span->serial : span->serial},
                                 .name = name->text,
                                 .fields = open->fields,
                                 .backdated = backdated,
                                 .holds_flow = open->holds_flow};
    open->fields = NULL;
    bool pauses = backdated && name->is_pause;
    open->record = history_add_span(&recorder->history,
                                    pauses ? &track->process->pauses : &track->spans, &record);
}

static void on_closed(void *context, struct span *span, const struct tbus_event *end)
{
    struct recorder *recorder = context;
    recorder->now = end ? end->ts : recorder->now;
    if (span->type == SPAN_ASYNC || span->type == SPAN_FLOW) {
        struct hop *hop = end ? record_hop(recorder, span, end, HOP_END) : NULL;
        if (end && overlaps_window(recorder, span->end, span->end))
            recorder->closed(recorder->context, span, NULL, hop);
        shared_fields_release(span->user);
        return;
    }
    struct open_record *open = span->user;
    span->user = NULL;
    LIST_REMOVE(open, peers);
    LIST_INSERT_HEAD(&recorder->spare, open, peers);
    if (open->record) {
        recorder_track_of(recorder, span)->spans.sorted = false;
    } else if (wants_span(recorder, span, span->end)) {
        list_span(recorder, open);
    } else {
        if (open->fields)
            shared_fields_release(open->fields);
        open->fields = NULL;
        return;
    }
    add_span_fields(recorder, open, end);
    open->record->time.end = span->end;
    open->record->interleaved = span->interleaved;
    recorder->closed(recorder->context, span, open->record, NULL);
}

/* Records the run of a thread's task up to `ts`. */
static void record_run(struct recorder *recorder, struct recorded_thread *recorded, int64_t ts)
{
    int64_t since = recorded->task_since;
    recorded->task_since = ts;
    if (!recorded->task || ts <= since || !overlaps_window(recorder, since, ts))
        return;
    struct history *history = &recorder->history;
    struct track *thread = track_of_live(recorder, recorded->thread);
    struct track *task = history_task(history, thread, recorded->task);
    struct task_run *run = history_add(history, &thread->runs, sizeof *run, since, ts);
    run->other = task;
    run = history_add(history, &task->runs, sizeof *run, since, ts);
    run->other = thread;
}

/* The first part of this state, if catching up has cut it. Only the rest knows its waker. */
static struct state_record *cut_off_part(struct recorder *recorder,
                                         const struct thread_interval *interval)
{
    const struct recorded_thread *recorded = array_at(&recorder->threads, interval->thread->slot);
    if (interval->start != recorded->caught_up_at || !recorded->track)
        return NULL;
    const struct interval_list *states = &recorded->track->states;
    struct state_record *last = intervals_item(states, states->all.count - 1);
    return last && last->kind == state_kind_of(interval) && last->time.end == interval->start
               ? last
               : NULL;
}

static void on_interval(void *context, const struct thread_interval *interval,
                        const struct span *inside)
{
    struct recorder *recorder = context;
    enum part_kind kind = state_kind_of(interval);
    /* A stall or a loss is learned of late, and catching up may have given its time away. */
    const struct recorded_thread *recorded = array_at(&recorder->threads, interval->thread->slot);
    if (recorded->track && interval->start < recorded->caught_up_at)
        history_cut_states(&recorder->history, recorded->track, interval->start);
    struct state_record *state = cut_off_part(recorder, interval);
    if (!state && (kind == PART_OWN ||
                   !is_wanted(recorder, interval->thread, interval->start, interval->end)))
        return;
    struct track *track = track_of_live(recorder, interval->thread);
    struct state_record *last = intervals_item(&track->states, track->states.all.count - 1);
    if (kind == PART_RUNNING && last && last->kind == kind && last->time.end == interval->start)
        state = last;
    if (!state)
        state = history_add(&recorder->history, &track->states, sizeof *state, interval->start,
                            interval->end);
    state->time.end = interval->end;
    state->kind = kind;
    state_describe(state, recorder->pool, track, interval);
}

static unsigned choice_in(const struct tbus_event *event, size_t field, const char *const *table,
                          unsigned count)
{
    struct tbus_field_value value = tbus_event_field(event, field);
    return value.data ? evidence_find(table, count, value.data, value.size) : 0;
}

static void record_sample(struct recorder *recorder, const struct tbus_event *event, bool is_fault)
{
    if (!is_wanted(recorder, timeline_thread(event), event->ts, event->ts))
        return;
    struct track *track = track_of_live(recorder, timeline_thread(event));
    struct sample_record *sample =
        history_add(&recorder->history, &track->samples, sizeof *sample, event->ts, event->ts);
    struct code_place place = {.mode = MODE_FAULT};
    if (is_fault) {
        sample->faults = tbus_event_field(event, FAULT_FIELD_COUNT).number.u64 & UINT32_MAX;
    } else {
        struct tbus_field_value syscall = tbus_event_field(event, SAMPLE_FIELD_SYSCALL);
        place.mode = choice_in(event, SAMPLE_FIELD_MODE, evidence_modes, MODE_COUNT);
        place.syscall =
            syscall.size ? intern_bytes(recorder->pool, syscall.data, syscall.size) : NULL;
        sample->weight =
            (int64_t)(tbus_event_field(event, SAMPLE_FIELD_PERIOD).number.u64 & UINT32_MAX);
        sample->samples = 1;
    }
    if (place.mode != MODE_INTERRUPT)
        place.stack = intern_stack(recorder->pool, input_stack(recorder->input, event), true);
    sample->place = intern_bytes(recorder->pool, &place, sizeof place);
}

static void record_loss(struct recorder *recorder, const struct tbus_event *event, int64_t start,
                        bool of_evidence)
{
    bool omitted = event->kind == TBUS_KIND_LOST && event->as.lost.reason == TBUS_LOSS_OMITTED;
    if (omitted || !overlaps_window(recorder, start, event->ts))
        return;
    struct history *history = &recorder->history;
    struct loss_record *loss =
        history_add(history, &history->losses, sizeof *loss, start, event->ts);
    loss->process = event->thread->process->pid ? event->thread->process->id : 0;
    loss->count = of_evidence ? 0 : event->as.lost.count;
    loss->of_evidence = of_evidence;
}

static void note_tier(void *context, const struct tbus_event *event)
{
    struct history *history = &((struct recorder *)context)->history;
    if (event->thread->tid != 0 || evidence_site_of(event) != EVIDENCE_TIER)
        return;
    history->tier = choice_in(event, TIER_FIELD_TIER, evidence_tiers, TIER_COUNT);
    history->has_tier = true;
}

static void record_evidence(struct recorder *recorder, const struct tbus_event *event)
{
    enum evidence_site site = evidence_site_of(event);
    if (site == EVIDENCE_SAMPLE || site == EVIDENCE_FAULT) {
        record_sample(recorder, event, site == EVIDENCE_FAULT);
    } else if (site == EVIDENCE_GAP) {
        uint64_t duration = tbus_event_field(event, GAP_FIELD_DURATION).number.u64 & INT64_MAX / 4;
        record_loss(recorder, event, event->ts - (int64_t)duration, true);
    } else if (site == EVIDENCE_TIER) {
        note_tier(recorder, event);
    }
}

static void on_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    struct recorder *recorder = context;
    if (event->kind == TBUS_KIND_LOST) {
        record_loss(recorder, event, event->as.lost.start, timeline_loses_evidence(event));
        return;
    }
    if (!recorder->has_switches && tbus_kind_traits(event->kind)->family == TBUS_FAMILY_SWITCH) {
        recorder->has_switches = true;
        recorder->next_window = INT64_MIN;
    }
    advance(recorder, event);
    if (event->kind == TBUS_KIND_TASK) {
        struct recorded_thread *recorded =
            array_at(&recorder->threads, timeline_thread(event)->slot);
        record_run(recorder, recorded, event->ts);
        recorded->task = event->as.id;
    } else if (inside && inside->user && span_extended_by(event, inside)) {
        add_span_fields(recorder, inside->user, event);
    } else if (event->site->evidence) {
        record_evidence(recorder, event);
    }
}

static void on_thread_ended(void *context, const struct timeline_thread *thread)
{
    struct recorder *recorder = context;
    struct recorded_thread *recorded = array_at(&recorder->threads, thread->slot);
    record_run(recorder, recorded, time_max(recorder->now, recorded->task_since) + 1);
    if (recorded->track)
        track_of_live(recorder, thread)->live = NULL;
    *recorded = (struct recorded_thread){0};
}

/* The time between the thread's last window that starts by `ts` and its next. */
static struct timeline_gap gap_at(void *context, const struct tbus_thread *thread, int64_t ts)
{
    const struct recorder *recorder = context;
    const struct window_list *windows =
        recorder->focus ? focus_windows(recorder->focus, thread->process->pid, thread->tid)
                        : &recorder->all_windows;
    size_t begun = windows ? windows_begun_by(windows, ts) : 0;
    bool has_next = windows && begun < windows->all.count;
    return (struct timeline_gap){begun > 0 ? windows->all.items[begun - 1].to : INT64_MIN,
                                 has_next ? windows->all.items[begun].from : INT64_MAX};
}

void recorder_run(struct recorder *recorder)
{
    recorder->next_window = INT64_MIN;
    recorder->all_windows.all.items = (struct time_window *)recorder->windows;
    recorder->all_windows.all.count = recorder->window_count;
    recorder->focus = focus_of(recorder->input);
    timeline_filter_spans(input_reader(recorder->input),
                          &(struct timeline_span_filter){.gap = gap_at, .context = recorder});
    spans_run(recorder->input, &(struct span_consumer){.context = recorder,
                                                       .opened = on_opened,
                                                       .stepped = on_stepped,
                                                       .closed = on_closed,
                                                       .event = on_event,
                                                       .early_evidence = note_tier,
                                                       .thread_ended = on_thread_ended,
                                                       .interval = on_interval,
                                                       .spans_outlive_threads = true,
                                                       .ignores_self = true,
                                                       .run = &recorder->run});
}

void recorder_catch_up(struct recorder *recorder, int64_t now)
{
    for (struct open_record *open = LIST_FIRST(&recorder->open); open;
         open = LIST_NEXT(open, peers))
        if (!open->record && wants_span(recorder, open->span, now))
            list_span(recorder, open);
    for (size_t slot = 0; slot < recorder->threads.count; slot++) {
        record_run(recorder, &recorder->threads.items[slot], now);
        const struct timeline_thread *thread = recorder->threads.items[slot].thread;
        if (thread)
            spans_flush_intervals(recorder->run, thread);
        recorder->threads.items[slot].caught_up_at = now;
    }
}

void recorder_free(struct recorder *recorder)
{
    for (struct open_record *spare = LIST_FIRST(&recorder->spare), *next; spare; spare = next) {
        next = LIST_NEXT(spare, peers);
        buffer_free(&spare->blob);
        free(spare);
    }
    field_list_free(&recorder->scratch);
    history_free(&recorder->history);
    free(recorder->threads.items);
    free(recorder->names.items);
}
