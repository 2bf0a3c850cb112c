/*
 * --keep-slow: a draining writerd whose events wait in its own memory for a moment. Each ring's
 * records are copied out in runs. The runs of all rings are merged by time into a filter, which
 * decides each event. A run whose events are all decided is stored, less those that are left out.
 */
#include <stdio.h>
#include <sys/param.h>
#include <xxhash.h>

#include "common/glob.h"
#include "common/heap.h"
#include "common/message.h"
#include "shm/memory.h"
#include "writerd/modes/modes.h"
#include "writerd/modes/omitted.h"

#define PUBLISHING_TIME (2 * MILLISECOND) /* from an event's stamp until writerd can see it */
#define LEAST_DELAY SECOND
#define SUMMARY_INTERVAL (10 * SECOND)

enum {
    MOST_EVENTS = 1 << 19, /* with their records, these take about 100 MiB */
    BYTES_AN_EVENT = 200,
};

struct held_site {
    enum tbus_kind kind;
    uint64_t name;
    struct watched_name *watched;
};

/* A batch as the cursor gave it: some events, or a loss. */
struct held_run {
    struct held_run *next;
    struct held_stream *owner;
    struct batch batch;
    struct cursor_mark end;
    int64_t first_time;
    double tick_length; /* in nanoseconds */
    uint32_t events, decided;
    size_t record_count;
    bool *keep;
    struct tbus_record records[];
};

struct held_stream {
    struct held_stream *next;
    struct producer_stream *stream;
    struct slow_filter_thread *thread;
    struct map sites;
    struct held_run *first, *last;
    struct held_run *unread; /* the first that the filter has not had whole, */
    size_t next_record;      /* and where it goes on */
    uint32_t last_thread;
    bool in_kept_task;
    bool *last_switch; /* the verdict on the latest switch of tasks, while it can change */
    bool finished;     /* nothing more will come */
};

static struct keep_slow {
    struct mode mode;
    struct drain_holder holder;
    const struct tbus_slow_rule *rules;
    int64_t shortest_limit, delay, summary_at;
    size_t most_events;
    pthread_mutex_t lock; /* for the list of streams */
    struct held_stream *streams;
    struct slow_filter *slow;
    struct map names;
    int64_t first_event_at; /* 0 before there was one */
    bool has_warned;
    struct omitted_spans omitted;
    struct time_filter filter;
    struct drainer *drainer;
} state = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* ---- From the rings ---- */

static struct held_stream *hold_stream(struct producer_stream *stream)
{
    struct held_stream *held = stream->held = xcalloc(1, sizeof *held);
    const struct source *source = &stream->producer->source;
    held->stream = stream;
    held->thread = slow_filter_open_thread(source->process, source->pid);
    pthread_mutex_lock(&state.lock);
    held->next = state.streams;
    state.streams = held;
    pthread_mutex_unlock(&state.lock);
    return held;
}

/* On CLOCK_MONOTONIC. Ticks that make no sense count as now. */
static int64_t time_of(const struct clocks *clocks, const struct producer *producer, uint64_t ticks)
{
    struct batch moment = {.flags = producer_is_monotonic(producer) ? BATCH_MONOTONIC : 0,
                           .first_ticks = ticks,
                           .last_ticks = ticks};
    int64_t now = clocks->latest.at[COLUMN_MONOTONIC];
    if (!clocks_place(clocks, &moment, producer->view.header.time_offset))
        return now;
    int64_t time = (int64_t)moment.first_ticks;
    if (!moment.flags)
        time = clockmap_convert(&clocks->history, COLUMN_TICKS, COLUMN_MONOTONIC, time);
    return MAX(MIN(time, now), 0);
}

static void date_run(struct held_run *run, const struct clocks *clocks,
                     const struct producer *producer)
{
    const struct batch *batch = &run->batch;
    int64_t last = time_of(clocks, producer, batch->last_ticks);
    run->first_time = batch->loss ? last : time_of(clocks, producer, batch->first_ticks);
    run->tick_length = producer_is_monotonic(producer)
                           ? 1
                           : (double)SECOND / (double)clocks->history.ticks_per_second;
    if (last - run->first_time > MILLISECOND)
        run->tick_length =
            (double)(last - run->first_time) / (double)(batch->last_ticks - batch->first_ticks);
}

static enum cursor_result take(struct drain_holder *holder, struct drainer *drainer,
                               struct batch *batch)
{
    struct producer_stream *stream = drainer->stream;
    struct buffer *copy = &drainer->block;
    enum cursor_result result = cursor_copy_next(&stream->cursor, stream->head, copy, batch);
    struct held_stream *held = stream->held;
    if (result != CURSOR_BATCH) {
        if (held)
            held->finished = result == CURSOR_CORRUPT || stream->producer->dead;
        return result;
    }
    held = held ? held : hold_stream(stream);
    size_t size = batch->loss ? 0 : copy->size;
    uint32_t events = batch->loss ? 1 : (uint32_t)(batch->to.written - batch->from.written);
    struct held_run *run = xcalloc(1, sizeof *run + size + events);
    *run = (struct held_run){.owner = held,
                             .batch = *batch,
                             .end = stream->cursor.at,
                             .events = events,
                             .record_count = size / sizeof *run->records,
                             .keep = (bool *)run->records + size};
    if (size > 0)
        memcpy(run->records, copy->data, size);
    date_run(run, drainer->output->clocks, stream->producer);
    *(held->first ? &held->last->next : &held->first) = run;
    held->last = run;
    held->unread = held->unread ? held->unread : run;
    return result;
}

/* ---- Into the filter ---- */

static struct watched_name *watch_of(const struct site_definition *site, uint64_t hash)
{
    const struct tbus_kind_traits *traits = tbus_kind_traits(site->kind);
    if (traits->edge != TBUS_EDGE_BEGIN && traits->family != TBUS_FAMILY_BACKDATED)
        return NULL;
    struct watched_name *watched = map_get(&state.names, hash, traits->family);
    int64_t limit = INT64_MAX;
    for (int i = 0; !watched && i < TBUS_MAX_SLOW_RULES && state.rules[i].nanoseconds; i++)
        if (tbus_filter_allows(state.rules[i].glob, site->name))
            limit = MIN(limit, (int64_t)state.rules[i].nanoseconds);
    if (limit == INT64_MAX)
        return watched;
    watched = xcalloc(1, sizeof *watched);
    *watched = (struct watched_name){.family = traits->family, .limit = limit};
    snprintf(watched->name, sizeof watched->name, "%s", site->name);
    map_put(&state.names, hash, traits->family, watched);
    return watched;
}

/* NULL if the region has no such site. */
static const struct held_site *site_of(struct held_stream *held, uint64_t tag)
{
    uint32_t id = tag & TBUS_SHAPE_SITE_MASK;
    struct held_site *known = map_get(&held->sites, id, 0);
    struct entry_copy *entry = &state.drainer->entry;
    struct site_definition site;
    if (known || !view_read_entry(&held->stream->producer->view, id, entry) ||
        !entry_to_site(entry, &site))
        return known;
    known = xcalloc(1, sizeof *known);
    known->kind = site.kind;
    state.first_event_at = state.first_event_at ? state.first_event_at : tbus_monotonic_ns();
    known->name = XXH3_64bits(site.name, strlen(site.name));
    known->watched = watch_of(&site, known->name);
    map_put(&held->sites, id, 0, known);
    return known;
}

static int64_t nanoseconds_of(const struct held_run *run, uint64_t ticks)
{
    double nanoseconds = (double)(int64_t)ticks * run->tick_length;
    return (int64_t)MAX(MIN(nanoseconds, 1e18), 0);
}

static int64_t next_time(const struct held_stream *held)
{
    const struct held_run *run = held->unread;
    uint64_t ticks =
        run->batch.loss ? 0 : run->records[held->next_record].ticks - run->batch.first_ticks;
    /* Wrecked ticks must not hold up the stream. */
    return MIN(run->first_time + nanoseconds_of(run, ticks),
               state.drainer->output->clocks->latest.at[COLUMN_MONOTONIC]);
}

static void describe(struct ring_event *input, struct held_stream *held,
                     const struct tbus_record *record)
{
    const struct held_site *site = site_of(held, record->tag);
    /* Storing it is what shows the corruption. */
    input->always = !site || site->kind == TBUS_KIND_TRIGGER;
    if (!site)
        return;
    bool closes = record->tag & TBUS_SHAPE_CLOSE;
    const struct tbus_kind_traits *traits = tbus_kind_traits(closes ? TBUS_KIND_END : site->kind);
    input->family = traits->family;
    input->edge = traits->edge;
    input->name = site->name;
    input->watched = closes ? NULL : site->watched;
    input->names_begin = closes && record->tag & TBUS_SHAPE_STRAY;
    input->id = record->words[0];
    if (traits->family == TBUS_FAMILY_NESTED && traits->edge == TBUS_EDGE_BEGIN)
        input->id = record->ticks & TBUS_STAMP_MASK;
    if (traits->family == TBUS_FAMILY_BACKDATED) {
        if (site->watched)
            input->age =
                input->time - time_of(state.drainer->output->clocks, held->stream->producer,
                                      record->ticks - record->words[0]);
        input->id = (uint64_t)nanoseconds_of(held->unread, record->words[1]);
    }
}

static void add_next(struct held_stream *held, int64_t time)
{
    struct held_run *run = held->unread;
    struct ring_event input = {.time = time,
                               .family = TBUS_FAMILY_LOSS,
                               .always = true,
                               .thread = held->thread,
                               .tid = run->batch.tid};
    if (held->last_thread != run->batch.thread)
        slow_filter_add(state.slow, &input);
    held->last_thread = run->batch.thread;
    input.cookie = run;
    if (!run->batch.loss) {
        describe(&input, held, &run->records[held->next_record]);
        held->next_record += record_length(&run->records[held->next_record]);
    }
    if (held->next_record == run->record_count) {
        held->unread = run->next;
        held->next_record = 0;
    }
    slow_filter_add(state.slow, &input);
}

static void merge_streams(int64_t until)
{
    struct heap heap = {0};
    for (struct held_stream *held = state.streams; held; held = held->next)
        if (held->unread)
            heap_push(&heap, (struct heap_entry){next_time(held), (uintptr_t)held, held});
    while (heap.count > 0 && heap_top_key(&heap) <= until) {
        struct held_stream *held = heap_top(&heap);
        int64_t time = heap_top_key(&heap);
        add_next(held, time);
        if (held->unread)
            heap_replace_top(&heap, (struct heap_entry){next_time(held), (uintptr_t)held, held});
        else
            heap_pop(&heap);
        slow_filter_decide(state.slow, time - state.delay, state.most_events);
    }
    free(heap.items);
}

/* ---- To the output ---- */

/* A kept event needs the switch to its task, and the switch away from it. */
static void keep_task_switches(struct held_run *run)
{
    struct held_stream *held = run->owner;
    size_t at = 0;
    for (uint32_t i = 0; i < run->events; i++, at += record_length(&run->records[at])) {
        const struct held_site *site = site_of(held, run->records[at].tag);
        if (site && tbus_kind_traits(site->kind)->family == TBUS_FAMILY_TASK) {
            run->keep[i] |= held->in_kept_task;
            held->in_kept_task = false;
            held->last_switch = &run->keep[i];
        } else if (run->keep[i]) {
            held->in_kept_task = true;
            if (held->last_switch)
                *held->last_switch = true;
        }
    }
}

/* Passes on the events from `*index`, at `*record`, for as long as they share a verdict. */
static bool pass_on_part(const struct held_run *run, uint32_t *index, size_t *record)
{
    struct batch batch = run->batch;
    batch.from.written += *index;
    batch.to = batch.from;
    if (*index > 0)
        batch.stalled_ticks = batch.lost_ends = batch.lost_begins = 0;
    const struct tbus_record *first = &run->records[*record], *end = first;
    bool keep = run->keep[*index];
    uint32_t count = 0;
    for (; *index + count < run->events && run->keep[*index + count] == keep; count++) {
        batch.last_ticks = end->ticks;
        end += record_length(end);
    }
    size_t taken = (size_t)(end - first);
    if (keep) {
        packer_start(&state.drainer->packer, first->ticks);
        taken = packer_add_records(&state.drainer->packer, first, taken);
        packer_finish(&state.drainer->packer, &batch);
    } else {
        batch.first_ticks = first->ticks;
        batch.to.written += count;
    }
    *index += (uint32_t)(batch.to.written - batch.from.written);
    *record += taken;
    struct cursor_mark mark = {run->end.position, batch.to, batch.last_ticks};
    return taken > 0 && (keep ? drain_store(state.drainer, &batch, mark, RING_RELEASE)
                              : drain_leave_out(state.drainer, &batch, mark, TBUS_LOSS_OMITTED));
}

static void pass_on_first_run(struct held_stream *held)
{
    struct held_run *run = held->first;
    /* No later event can come back for it. */
    if (held->last_switch && (uintptr_t)held->last_switch - (uintptr_t)run->keep < run->events) {
        *held->last_switch = true;
        held->last_switch = NULL;
    }
    state.drainer->stream = held->stream;
    size_t record = 0;
    if (run->batch.loss)
        drain_store(state.drainer, &run->batch, run->end, RING_RELEASE);
    for (uint32_t index = 0; record < run->record_count && pass_on_part(run, &index, &record);)
        continue;
    state.drainer->stream = NULL;
    held->first = run->next;
    free(run);
}

static void note_decision(void *context, void *cookie, bool keep)
{
    struct held_run *run = cookie;
    if (!run)
        return;
    run->keep[run->decided++] = keep;
    if (run->decided < run->events)
        return;
    struct held_stream *held = run->owner;
    if (!run->batch.loss)
        keep_task_switches(run);
    if (held->first != run)
        pass_on_first_run(held);
    /* Otherwise it waits for the next run, which tells whether its last switch is needed. */
    if (!held->last_switch || !run->next)
        pass_on_first_run(held);
}

static void note_omitted(void *context, const struct watched_name *name, uint32_t pid,
                         int64_t duration)
{
    omitted_add(&state.omitted, name, pid, duration);
}

static void release_stream(struct held_stream **link)
{
    struct held_stream *held = *link;
    *link = held->next;
    for (struct held_run *run = held->first, *next; run; run = next) {
        next = run->next;
        free(run);
    }
    map_for_each (entry, &held->sites)
        free(entry->value);
    map_free(&held->sites);
    slow_filter_close_thread(state.slow, held->thread);
    held->stream->held = NULL;
    free(held);
}

/* With a mistyped name, nothing would be stored and nothing would say why. */
static void warn_if_nothing_matches(int64_t now, bool everything)
{
    if (state.has_warned || state.names.count > 0 || !state.first_event_at ||
        (!everything && now - state.first_event_at < SUMMARY_INTERVAL))
        return;
    say("no span or flow so far matches --keep-slow '%s', so events are only counted; check the "
        "name",
        state.rules[0].glob);
    state.has_warned = true;
}

static void pass_on(struct drain_holder *holder, struct drainer *drainer, int64_t now,
                    bool everything)
{
    state.drainer = drainer;
    merge_streams(everything ? INT64_MAX : now - PUBLISHING_TIME);
    int64_t until = everything ? now : now - state.delay;
    slow_filter_decide(state.slow, until, everything ? 0 : state.most_events);
    state.filter = slow_filter_settle(state.slow, until, now);
    warn_if_nothing_matches(now, everything);
    if (everything || now >= state.summary_at) {
        omitted_store(&state.omitted, drainer, until);
        state.summary_at = now + SUMMARY_INTERVAL;
    }
    for (struct held_stream **link = &state.streams; *link;) {
        if (!(*link)->first && ((*link)->finished || (*link)->stream->corrupt))
            release_stream(link);
        else
            link = &(*link)->next;
    }
}

static void forget(struct drain_holder *holder)
{
    while (state.streams)
        release_stream(&state.streams);
    if (state.slow)
        slow_filter_free(state.slow);
    state.slow = slow_filter_new(
        (struct slow_filter_listener){.decided = note_decision, .omitted = note_omitted},
        state.shortest_limit);
    state.filter.count = 0;
}

struct mode *keep_slow_mode(const struct tbus_slow_rule rules[TBUS_MAX_SLOW_RULES])
{
    state.rules = rules;
    state.shortest_limit = INT64_MAX;
    for (int i = 0; i < TBUS_MAX_SLOW_RULES && rules[i].nanoseconds; i++) {
        int64_t limit = (int64_t)MIN(rules[i].nanoseconds, INT64_MAX / 4);
        state.shortest_limit = MIN(state.shortest_limit, limit);
        /* Twice, for what began a little before a slow request and held it up. */
        state.delay = MAX(state.delay, 2 * limit + LEAST_DELAY);
    }
    struct tbus_cgroup cgroup;
    tbus_cgroup_find(&cgroup);
    state.most_events =
        cgroup.limit ? MIN(cgroup.limit / 8 / BYTES_AN_EVENT, MOST_EVENTS) : MOST_EVENTS;
    state.holder = (struct drain_holder){take, pass_on, forget, &state.filter};
    state.mode = *drain_mode();
    state.mode.holder = &state.holder;
    return &state.mode;
}
