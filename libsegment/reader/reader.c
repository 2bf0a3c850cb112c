/* The public face of the reader, and the last step of the merge: across boots. */
#include <errno.h>

#include "common/sized.h"
#include "libsegment/reader/follow.h"
#include "libsegment/reader/lookback.h"
#include "libsegment/reader/span_filter.h"
#include "libsegment/reader/survey.h"

struct tbus_reader {
    /* A short cut: until then, the next event is that cursor's next. */
    int64_t head_until;
    struct batch_cursor *head;

    struct boot_reader *boot; /* gave the latest event */
    int64_t others_start;     /* no other boot has an event before this */
    struct heap others;       /* boots, by their next event or, with no head, by their start */
    bool started;
    struct reading reading;
    struct inventory inventory;
    struct follower follower;
};

int tbus_reader_open(struct tbus_reader **reader, const char *const *paths, size_t path_count,
                     const struct tbus_reader_options *options)
{
    struct tbus_reader_options copy;
    int error = tbus_copy_sized(&copy, sizeof copy, (const size_t *)options);
    *reader = NULL;
    if (error || (unsigned)copy.clock > TBUS_TIME_REAL)
        return error ? error : -EINVAL;

    struct tbus_reader *fresh = xcalloc(1, sizeof *fresh);
    fresh->reading = (struct reading){.totals.clock = copy.clock,
                                      .report = copy.report,
                                      .context = copy.context,
                                      .follow = copy.follow,
                                      .evidence = copy.evidence};
    fresh->head_until = INT64_MIN;
    tbus_reader_window(fresh, INT64_MIN, INT64_MAX);
    error = inventory_open(&fresh->inventory, &fresh->reading, paths, path_count, &copy);
    if (error)
        tbus_reader_close(fresh);
    else
        *reader = fresh;
    return error;
}

void tbus_reader_window(struct tbus_reader *reader, int64_t from, int64_t to)
{
    reader->reading.window_from = reader->reading.from = from;
    reader->reading.window_to = reader->reading.to = to;
}

/* A wall clock that is set back makes time stand still until it has caught up. */
static inline __attribute__((always_inline)) struct batch_cursor *
next_of_boot(struct boot_reader *boot)
{
    struct batch_cursor *cursor = boot_reader_next(boot);
    if (cursor && cursor->other_clock) {
        bool late = cursor->at->time < boot->now;
        if (!late)
            cursor->at->event.info.ts = boot->ts = time_max(cursor->at->event.info.ts, boot->ts);
    }
    return cursor;
}

static void queue_boots(struct tbus_reader *reader)
{
    for (size_t i = 0; i < reader->inventory.boots.count; i++) {
        struct boot_reader *boot = reader->inventory.boots.items[i];
        heap_push(&reader->others, (struct heap_entry){boot->start - TIME_SLACK, boot->rank, boot});
    }
}

static void start(struct tbus_reader *reader)
{
    reader->started = true;
    if (reader->reading.wants_open_spans)
        look_back(&reader->inventory);
    inventory_hand_over(&reader->inventory);
    queue_boots(reader);
}

/* Finds more to read once every boot has run dry. */
static bool replenish(struct tbus_reader *reader)
{
    if (!reader->started) {
        start(reader);
    } else if (!reader->reading.follow) {
        for (size_t i = 0; i < reader->inventory.boots.count; i++)
            boot_reader_end_threads(reader->inventory.boots.items[i]);
        return false;
    } else if (follower_look(&reader->follower, &reader->inventory)) {
        queue_boots(reader);
    } else {
        return false;
    }
    return true;
}

static void queue_head(struct tbus_reader *reader, struct boot_reader *boot)
{
    if (boot->head)
        heap_push(&reader->others,
                  (struct heap_entry){boot->head->at->event.info.ts, boot->rank, boot});
}

static __attribute__((noinline)) struct batch_cursor *change_boot(struct tbus_reader *reader)
{
    if (reader->boot)
        queue_head(reader, reader->boot);
    for (;;) {
        struct boot_reader *boot = reader->boot = heap_pop(&reader->others);
        if (!boot && !replenish(reader))
            return NULL;
        if (boot && boot->head) {
            reader->others_start = heap_top_key(&reader->others);
            return boot->head;
        }
        if (boot && next_of_boot(boot))
            queue_head(reader, boot);
    }
}

static bool overlaps_window(const struct tbus_reader *reader, const struct tbus_event *event)
{
    return event->kind == TBUS_KIND_SPAN && event->as.span.start <= reader->reading.window_to &&
           time_bounded(event->as.span.start) + time_bounded(event->as.span.duration) >=
               reader->reading.window_from;
}

static bool loss_overlaps_window(const struct tbus_reader *reader,
                                 const struct batch_cursor *cursor)
{
    const struct tbus_event *loss = &cursor->at->event.info;
    return cursor->loss_end >= reader->reading.window_from &&
           (loss->ts <= reader->reading.window_to ||
            loss->as.lost.start < reader->reading.window_to);
}

/* Whether the caller wants this event, though it lies outside the window. */
static bool is_wanted_outside(const struct tbus_reader *reader, struct batch_cursor *cursor)
{
    const struct tbus_event *event = &cursor->at->event.info;
    if (event->ts > reader->reading.window_to) {
        ((struct known_thread *)event->thread)->outlives_window = true;
        return reader->reading.wants_open_spans && overlaps_window(reader, event);
    }
    if (cursor->found->recalled)
        return batch_cursor_is_at_open_begin(cursor);
    return reader->reading.wants_open_spans &&
           (site_bears_on_open_spans(timeline_site(event),
                                     event->ts >= reader->reading.recent_from) ||
            cursor->at->event.lost_ends || cursor->at->event.lost_begins);
}

static __attribute__((noinline)) const struct tbus_event *next_in_merge(struct tbus_reader *reader)
{
    reader->head_until = INT64_MIN;
    for (;;) {
        struct batch_cursor *cursor = reader->boot ? next_of_boot(reader->boot) : NULL;
        if (__builtin_expect(!cursor || cursor->at->event.info.ts >= reader->others_start, 0)) {
            cursor = change_boot(reader);
            if (!cursor)
                return NULL;
        }

        const struct tbus_event *event = &cursor->at->event.info;
        if (__builtin_expect(event->kind == TBUS_KIND_LOST, 0)) {
            if (loss_overlaps_window(reader, cursor))
                timeline_count(&reader->reading.totals, event);
            else if (event->ts >= reader->reading.window_from || !is_wanted_outside(reader, cursor))
                continue;
        } else if (__builtin_expect(event->ts >= reader->reading.window_from &&
                                        event->ts <= reader->reading.window_to,
                                    1)) {
            timeline_count(&reader->reading.totals, event);
            if (reader->boot->head_until != INT64_MIN && !cursor->other_clock) {
                reader->head = cursor;
                reader->head_until =
                    time_min(reader->boot->head_until,
                             time_min(reader->others_start, reader->reading.window_to));
            }
        } else if (!is_wanted_outside(reader, cursor)) {
            continue;
        }
        ((struct known_thread *)event->thread)->seen = true;
        return event;
    }
}

const struct tbus_event *tbus_reader_next(struct tbus_reader *reader)
{
    if (reader->head_until == INT64_MIN || reader->head->at[1].time >= reader->head_until)
        return next_in_merge(reader);
    const struct tbus_event *event = &(++reader->head->at)->event.info;
    reader->reading.totals.events += timeline_site(event)->counted;
    return event;
}

struct tbus_field_value tbus_event_field(const struct tbus_event *event, size_t index)
{
    const struct timeline_event *whole = timeline_event(event);
    const struct known_site *site = (const struct known_site *)event->site;
    size_t at = site->word_count - event->site->field_count + index;
    if (index >= event->site->field_count)
        return (struct tbus_field_value){0};

    uint64_t word = whole->words[at];
    /* Built in place: copying a struct that was just filled in stalls the CPU. */
    struct tbus_field field = site->fields[at];
    if (!tbus_type_is_text(field.type))
        return (struct tbus_field_value){field.name, field.type, .number.u64 = word};

    size_t offset = 0;
    for (uint64_t bits = site->text_words & ((UINT64_C(1) << at) - 1); bits; bits &= bits - 1)
        offset += whole->words[__builtin_ctzll(bits)] >> TBUS_TEXT_SIZE_SHIFT;
    bool null = word & TBUS_TEXT_NULL;
    return (struct tbus_field_value){field.name, field.type, .cut = word & TBUS_TEXT_CUT,
                                     .data = null ? NULL : (const char *)whole->blob + offset,
                                     .size = null ? 0 : word >> TBUS_TEXT_SIZE_SHIFT};
}

uint32_t timeline_word_count(const struct tbus_event *event)
{
    return ((const struct known_site *)event->site)->word_count;
}

const struct tbus_reader_totals *tbus_reader_totals(const struct tbus_reader *reader)
{
    return &reader->reading.totals;
}

void tbus_reader_close(struct tbus_reader *reader)
{
    if (!reader)
        return;
    reader->reading.names.thread_ended = NULL;
    inventory_free(&reader->inventory);
    follower_free(&reader->follower);
    names_free(&reader->reading.names);
    buffer_free(&reader->reading.window);
    ZSTD_freeDCtx(reader->reading.zstd);
    free(reader->others.items);
    free(reader);
}

void timeline_on_thread_end(struct tbus_reader *reader,
                            void (*ended)(void *context, const struct timeline_thread *thread),
                            void *context)
{
    reader->reading.names.thread_ended = ended;
    reader->reading.names.context = context;
}

void timeline_select(struct tbus_reader *reader, const struct timeline_selection *selection)
{
    reader->reading.selection = *selection;
}

void timeline_select_spans(struct tbus_reader *reader)
{
    reader->reading.only_spans = true;
}

void timeline_filter_spans(struct tbus_reader *reader, const struct timeline_span_filter *filter)
{
    /* Another clock may be set back, and then an event's time is known only after the merge. */
    const struct timeline_span_filter timeless = {
        .keeps = filter->keeps, .needs = filter->needs, .context = filter->context};
    reader->reading.span_filter =
        reader->reading.totals.clock == TBUS_TIME_MONOTONIC ? *filter : timeless;
}

struct timeline_share_counts timeline_share_counts(const struct tbus_reader *reader)
{
    return reader->reading.share_counts;
}

int64_t timeline_last_left_out(const struct tbus_reader *reader,
                               const struct timeline_thread *thread)
{
    const struct batch_cursor *cursor = ((const struct known_thread *)thread)->thinned;
    return cursor ? span_filter_last_before(cursor, reader->boot->head->at) : INT64_MIN;
}

void timeline_survey(struct tbus_reader *reader, struct timeline_survey *survey)
{
    survey_inventory(&reader->inventory, survey);
}

void timeline_add_totals(struct tbus_reader *reader, const struct tbus_reader_totals *other)
{
    struct tbus_reader_totals *totals = &reader->reading.totals;
    totals->events += other->events;
    totals->unknown_losses += other->unknown_losses;
    if (__builtin_add_overflow(totals->lost, other->lost, &totals->lost))
        totals->lost = UINT64_MAX;
    if (__builtin_add_overflow(totals->omitted, other->omitted, &totals->omitted))
        totals->omitted = UINT64_MAX;
    /* Each reader checks every block. */
    if (other->damaged_blocks > totals->damaged_blocks)
        totals->damaged_blocks = other->damaged_blocks;
    if (other->bytes_read > totals->bytes_read)
        totals->bytes_read = other->bytes_read;
}

bool timeline_has_outlines(const struct tbus_reader *reader)
{
    for (size_t i = 0; i < reader->inventory.segments.count; i++)
        if (reader->inventory.segments.items[i]->has_old_trailer)
            return false;
    return true;
}

void timeline_include_open_spans(struct tbus_reader *reader)
{
    reader->reading.wants_open_spans = true;
}

void timeline_forgo_old_keyed_spans(struct tbus_reader *reader)
{
    reader->reading.forgoes_keyed = true;
}

void timeline_look_back_briefly(struct tbus_reader *reader, int64_t evidence_from)
{
    reader->reading.is_brief = true;
    reader->reading.recent_from = time_bounded(evidence_from);
}

const struct timeline_site *timeline_name_function(struct tbus_reader *reader,
                                                   const struct timeline_site *like,
                                                   const char *name, const char *file,
                                                   uint32_t line)
{
    return names_function_site(&reader->reading.names, like, name, file, line);
}

void timeline_annotate(struct tbus_reader *reader, const struct timeline_process *process,
                       const struct annotation *annotation)
{
    names_annotate(&reader->reading.names, (struct known_process *)process, annotation);
}

struct timeline_stored timeline_stored(const struct tbus_reader *reader)
{
    const struct batch_cursor *cursor = reader->boot->head;
    const struct batch *batch = &cursor->found->batch;
    struct timeline_stored stored = {&cursor->at->event,
                                     batch,
                                     &cursor->found->catalog->clock,
                                     reader->boot->end,
                                     cursor->at->time,
                                     batch->from.written};
    if (!batch->loss) {
        stored.written = batch->to.written - batch_cursor_left(cursor) - 1;
        stored.shape = cursor->at->shape;
    }
    return stored;
}

const struct timeline_site *timeline_stored_site(const struct tbus_reader *reader)
{
    const struct batch_cursor *cursor = reader->boot->head;
    return map_get(&cursor->found->catalog->sites, cursor->found->batch.source,
                   cursor->at->shape & TBUS_SHAPE_SITE_MASK);
}

/* The wall clock less the reader's, in the segment nearest to `time` on that clock. */
static int64_t wall_offset(const struct tbus_reader *reader, enum clock_column column, int64_t time)
{
    int64_t offset = 0, nearest = INT64_MAX;
    for (size_t i = 0; i < reader->inventory.segments.count; i++) {
        const struct period *covers = reader->inventory.segments.items[i]->covers;
        const struct period *own = &covers[reader->reading.totals.clock];
        if (period_is_empty(covers[column]))
            continue;
        int64_t to_first = llabs(time - covers[column].first);
        int64_t to_last = llabs(time - covers[column].last);
        if (time_min(to_first, to_last) < nearest) {
            nearest = time_min(to_first, to_last);
            offset = to_first < to_last ? covers[COLUMN_REAL].first - own->first
                                        : covers[COLUMN_REAL].last - own->last;
        }
    }
    if (nearest == INT64_MAX) {
        struct clock_sample now = tbus_clock_sample();
        offset = now.at[COLUMN_REAL] - now.at[reader->reading.totals.clock];
    }
    return time_bounded(offset);
}

int64_t timeline_from_wall(const struct tbus_reader *reader, int64_t wall)
{
    wall = time_bounded(wall);
    return wall - wall_offset(reader, COLUMN_REAL, wall);
}

int64_t timeline_to_wall(const struct tbus_reader *reader, int64_t ts)
{
    ts = time_bounded(ts);
    return ts + wall_offset(reader, (enum clock_column)reader->reading.totals.clock, ts);
}
