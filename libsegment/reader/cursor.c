#include "libsegment/reader/cursor.h"

#include "libsegment/reader/tournament.h"

enum {
    MAX_BYTES_RUNNING = 1 << 30,
    MAX_AHEAD = 48,
    WORDS_AHEAD = 2 * MAX_AHEAD, /* decoding stops once it has passed this many */
    RANK_SHIFT = 62,
};

_Static_assert(MAX_BYTES_RUNNING / sizeof(struct cursor) <= TOURNAMENT_MAX_PLAYERS,
               "each cursor needs a seat");

/* Any order will do that neither the input's order nor merging can change. */
static uint64_t stream_tie_of(const struct batch *batch, const struct tbus_thread *thread)
{
    uint64_t process = thread->process->id * 0x9e3779b97f4a7c15U >> 44;
    return (process << 20 | (uint16_t)batch->thread << 4 | batch->stream % 16)
           << TOURNAMENT_SEAT_BITS;
}

static enum site_role role_of(const struct batch *batch, uint32_t shape)
{
    if (!(shape & TBUS_SHAPE_CLOSE))
        return batch->flags & BATCH_EVIDENCE ? ROLE_EVIDENCE : ROLE_PLAIN;
    if (!(shape & TBUS_SHAPE_STRAY))
        return ROLE_SCOPE_END;
    return tbus_shape_words(shape) > 0 ? ROLE_NAMED_END : ROLE_STRAY_END;
}

static const struct known_site *name_slot(struct cursor *cursor, struct unpack_slot *slot)
{
    struct found_batch *found = cursor->found;
    struct known_site *site = catalog_site(found->catalog, found->batch.source, slot->shape);
    site = names_site_in_role(&found_batch_reading(found)->names, site,
                              role_of(&found->batch, slot->shape));
    cursor->contents |= site->contents;
    return slot->user = site;
}

static struct clock_line line_to(const struct cursor *cursor, enum clock_column column,
                                 uint64_t ticks)
{
    const struct found_batch *found = cursor->found;
    return clockmap_line(&found->catalog->clock, batch_column(&found->batch), column,
                         (int64_t)ticks);
}

static uint8_t *start_unpacking(struct cursor *cursor)
{
    return unpacker_start(&cursor->unpacker, &cursor->found->batch,
                          cursor->words + WORDS_AHEAD + TBUS_MAX_WORDS);
}

/* Runs through the body once, and starts it again. */
static void find_open_begins(struct cursor *cursor)
{
    struct unpacker *unpacker = &cursor->unpacker;
    for (uint64_t left = cursor->undecoded; left-- > 0;) {
        struct unpack_slot *slot = unpacker_next(unpacker, &unpacker->state, cursor->words);
        if (!slot)
            break;
        const struct known_site *site = slot->user ? slot->user : name_slot(cursor, slot);
        int32_t step = tbus_depth_step(slot->shape, site->site.kind);
        if (step > 0)
            *array_push(&cursor->open) = (uint32_t)left;
        else if (step < 0 && cursor->open.count > 0)
            cursor->open.count--;
    }
    if (cursor->open.count > cursor->found->recalled)
        cursor->open.count = cursor->found->recalled;
    start_unpacking(cursor);
}

/* One allocation holds the cursor, its events between two markers, their words and the unpacker. */
static struct cursor *allocate(struct found_batch *found)
{
    const struct batch *batch = &found->batch;
    uint64_t count = batch->loss ? 0 : batch->to.written - batch->from.written;
    size_t capacity = count < MAX_AHEAD ? count : MAX_AHEAD;
    size_t size = sizeof(struct cursor) + (capacity + 2) * sizeof(struct decoded);
    if (!batch->loss)
        size += (WORDS_AHEAD + TBUS_MAX_WORDS) * sizeof(uint64_t) + unpacker_size(batch);
    struct reading *reading = found_batch_reading(found);
    if (reading->bytes_running + size > MAX_BYTES_RUNNING)
        return NULL;
    reading->bytes_running += size;

    struct cursor *cursor = xrealloc(NULL, 1, size);
    struct decoded *before = (struct decoded *)(cursor + 1);
    *cursor = (struct cursor){.at = before,
                              .ahead = before + 1,
                              .end = before + 1,
                              .capacity = capacity,
                              .words = (uint64_t *)(before + capacity + 2),
                              .undecoded = count,
                              .found = found,
                              .size = size};
    *before = (struct decoded){0};
    cursor->end->time = DECODED_END;
    return cursor;
}

struct cursor *cursor_new(struct found_batch *found, const struct known_thread *thread,
                          int64_t floor, int64_t steady_offset)
{
    struct cursor *cursor = allocate(found);
    if (!cursor) {
        found_batch_refuse(found, "more than 1 GiB of batches overlap in time");
        return NULL;
    }
    cursor->thread = &thread->thread.info;
    cursor->tie = stream_tie_of(&found->batch, cursor->thread);
    cursor->time = floor;
    cursor->steady_offset = steady_offset;
    cursor->other_clock = found_batch_reading(found)->totals.clock != TBUS_TIME_MONOTONIC;
    cursor->to_monotonic = line_to(cursor, COLUMN_MONOTONIC, found->batch.first_ticks);
    cursor->to_reader = (struct clock_line){.first = INT64_MAX, .last = INT64_MIN};
    if (!found->batch.loss && !found_batch_body(found, start_unpacking(cursor))) {
        found_batch_refuse(found, "malformed events");
        cursor_free(cursor);
        return NULL;
    }
    if (found->recalled)
        find_open_begins(cursor);
    return cursor;
}

void cursor_free(struct cursor *cursor)
{
    found_batch_reading(cursor->found)->bytes_running -= cursor->size;
    free(cursor->open.items);
    free(cursor);
}

bool cursor_is_at_open_begin(struct cursor *cursor)
{
    bool open = cursor->open_passed < cursor->open.count &&
                cursor->open.items[cursor->open_passed] == cursor_left(cursor);
    cursor->open_passed += open;
    return open;
}

static void convert_to_reader(struct cursor *cursor, struct decoded *out)
{
    const struct segment *segment = cursor->found->catalog->segment;
    int64_t ticks = (int64_t)out->event.ticks;
    if (ticks < cursor->to_reader.first || ticks > cursor->to_reader.last)
        cursor->to_reader =
            line_to(cursor, (enum clock_column)segment->reading->totals.clock, (uint64_t)ticks);
    int64_t ts = time_bounded(clock_line_at(&cursor->to_reader, ticks));
    out->event.info.ts = time_bounded(ts + segment->offset);
    out->event.steady = time_bounded(out->time + cursor->steady_offset);
}

static int64_t monotonic_at(const struct cursor *cursor, uint64_t ticks)
{
    const struct clock_line *line = &cursor->to_monotonic;
    if ((int64_t)ticks >= line->first && (int64_t)ticks <= line->last)
        return time_bounded(clock_line_at(line, (int64_t)ticks));
    struct clock_line other = line_to(cursor, COLUMN_MONOTONIC, ticks);
    return time_bounded(clock_line_at(&other, (int64_t)ticks));
}

static void set_span(const struct cursor *cursor, struct decoded *out)
{
    struct timeline_event *event = &out->event;
    uint64_t start_ticks = event->ticks - event->words[0];
    int64_t start = monotonic_at(cursor, start_ticks);
    int64_t end = monotonic_at(cursor, start_ticks + event->words[1]);
    event->info.as.span.start = time_bounded(event->info.ts - time_bounded(out->time - start));
    event->info.as.span.duration = time_max(time_bounded(end - start), 0);
}

/* A program that scribbles on its ring can claim more text than the blob holds. */
static void fit_text_to_blob(uint64_t *words, uint64_t text_words, uint64_t room)
{
    for (; text_words; text_words &= text_words - 1) {
        uint64_t *word = &words[__builtin_ctzll(text_words)];
        if (*word >> TBUS_TEXT_SIZE_SHIFT > room)
            *word = room << TBUS_TEXT_SIZE_SHIFT | TBUS_TEXT_CUT;
        room -= *word >> TBUS_TEXT_SIZE_SHIFT;
    }
}

static void set_operands(const struct cursor *cursor, struct decoded *out,
                         const struct known_site *site)
{
    struct tbus_event *event = &out->event.info;
    const uint64_t *words = out->event.words;
    const struct tbus_kind_traits *traits = tbus_kind_traits(event->kind);
    switch (site->site.named ? TBUS_OPERANDS_ID : traits->operands) {
    case TBUS_OPERANDS_PERIOD:
        set_span(cursor, out);
        break;
    case TBUS_OPERANDS_VALUE:
        event->as.counter.value.u64 = words[0];
        event->as.counter.type = site->fields[0].type;
        break;
    case TBUS_OPERANDS_ID:
        event->as.id = words[0];
        /* What may answer an event of another thread sorts after it. */
        out->tie |= (uint64_t)(traits->edge == TBUS_EDGE_END ? 2 : traits->edge == TBUS_EDGE_STEP)
                    << RANK_SHIFT;
        break;
    case TBUS_OPERANDS_PREEMPTED:
        event->as.preempted = words[0] != 0;
        break;
    case TBUS_OPERANDS_NONE:
    case TBUS_OPERANDS_FRAMES:
        break;
    }
}

/* What only some events need. */
static __attribute__((noinline)) void complete(struct cursor *cursor, struct decoded *out,
                                               uint64_t *words)
{
    const struct known_site *site = out->slot->user;
    if (cursor->other_clock)
        convert_to_reader(cursor, out);
    set_operands(cursor, out, site);
    fit_text_to_blob(words, site->text_words, out->event.blob_size);
}

void cursor_set_prelude(struct cursor *cursor)
{
    const struct batch *batch = &cursor->found->batch;
    struct timeline_event *event = &cursor->at->event;
    event->lost_ends = batch->lost_ends;
    event->lost_begins = batch->lost_begins;
    if (batch->stalled_ticks)
        event->stalled = time_max(0, monotonic_at(cursor, event->ticks) -
                                         monotonic_at(cursor, event->ticks - batch->stalled_ticks));
}

void cursor_set_loss(struct cursor *cursor, uint64_t count, struct period bounds)
{
    const struct batch *batch = &cursor->found->batch;
    struct names *names = &found_batch_reading(cursor->found)->names;
    const struct known_site *site =
        names_site_in_role(names, names_loss_site(names), role_of(batch, 0));
    int64_t end = cursor->time = time_max(cursor->time, monotonic_at(cursor, batch->last_ticks));

    struct tbus_event loss = {end,
                              cursor->thread,
                              &site->site.info,
                              TBUS_KIND_LOST,
                              .cpu = -1,
                              .as.lost = {count, batch->loss}};
    *cursor->at = (struct decoded){{loss, end, batch->last_ticks}, end, cursor->tie};
    if (cursor->other_clock)
        convert_to_reader(cursor, cursor->at);
    struct tbus_event *event = &cursor->at->event.info;
    event->as.lost.start =
        time_bounded(event->ts - time_bounded(end - time_min(bounds.first, end)));
    int64_t learned = monotonic_at(cursor, batch->last_ticks);
    cursor->loss_end = time_bounded(event->ts - time_max(0, time_bounded(learned - bounds.last)));
}

static __attribute__((noinline)) void find_line(struct cursor *cursor, uint64_t ticks)
{
    cursor->to_monotonic = line_to(cursor, COLUMN_MONOTONIC, ticks);
}

/* Decodes into `out` and on, stopping before `limit`. Returns the end of what it decoded. */
static struct decoded *decode(struct cursor *cursor, struct decoded *out,
                              const struct decoded *limit)
{
    struct unpack_state state = cursor->unpacker.state;
    int64_t time = cursor->time;
    for (uint64_t *words = cursor->words; out < limit && words < cursor->words + WORDS_AHEAD;
         out++) {
        struct unpack_slot *slot = unpacker_next(&cursor->unpacker, &state, words);
        if (__builtin_expect(!slot, 0)) {
            cursor->malformed = true;
            break;
        }
        const struct known_site *site =
            __builtin_expect(!!slot->user, 1) ? slot->user : name_slot(cursor, slot);
        if (__builtin_expect((int64_t)state.ticks > cursor->to_monotonic.last, 0))
            find_line(cursor, state.ticks);
        time = time_max(
            time, time_min(clock_line_at(&cursor->to_monotonic, (int64_t)state.ticks), TIME_LIMIT));

        struct timeline_event *event = &out->event;
        event->info.ts = event->steady = out->time = time;
        event->info.thread = cursor->thread;
        event->info.site = &site->site.info;
        event->info.kind = site->site.kind;
        event->info.cpu = cursor->unpacker.cpu;
        event->ticks = state.ticks;
        event->lost_ends = event->lost_begins = 0;
        event->stalled = 0;
        event->words = words;
        event->blob = slot->blob;
        event->blob_size = slot->blob_size;
        out->tie = cursor->tie;
        out->slot = slot;
        if (!site->plain || cursor->other_clock)
            complete(cursor, out, words);
        words += slot->word_count;
    }
    cursor->unpacker.state = state;
    cursor->time = time;
    return out;
}

bool cursor_refill(struct cursor *cursor)
{
    if (cursor->undecoded == 0 || cursor->malformed)
        return false;
    size_t wanted = cursor->undecoded < cursor->capacity ? cursor->undecoded : cursor->capacity;
    struct decoded *end = decode(cursor, cursor->ahead, cursor->ahead + wanted);
    if (cursor->malformed)
        found_batch_refuse(cursor->found, "malformed events");
    if (end == cursor->ahead)
        return false;
    cursor->undecoded -= (uint64_t)(end - cursor->ahead);
    cursor->at = cursor->ahead;
    cursor->end = end;
    end->time = DECODED_END;
    return true;
}
