/*
 * Fills a cursor's events from its body: it names their sites, converts their ticks and reads their
 * operands. Events that the caller has no use for are counted and left out, except for the first
 * and last of a batch, which carry what was lost before it and when its thread was last seen.
 */
#include "libsegment/reader/span_filter.h"

enum {
    RANK_SHIFT = 62
};

static enum site_role role_of(const struct batch *batch, uint32_t shape)
{
    if (!(shape & TBUS_SHAPE_CLOSE))
        return batch->flags & BATCH_EVIDENCE ? ROLE_EVIDENCE : ROLE_PLAIN;
    if (!(shape & TBUS_SHAPE_STRAY))
        return ROLE_SCOPE_END;
    return tbus_shape_words(shape) > 0 ? ROLE_NAMED_END : ROLE_STRAY_END;
}

static const struct known_site *site_of(struct batch_cursor *cursor, uint32_t shape)
{
    struct pending_batch *found = cursor->found;
    struct known_site *site = catalog_site(found->catalog, found->batch.source, shape);
    site = names_site_in_role(&pending_batch_reading(found)->names, site,
                              role_of(&found->batch, shape));
    cursor->contents |= site->contents;
    return site;
}

static bool bears_on_spans(const struct names *names, const struct timeline_site *site)
{
    if (!site->counted || site->kind != TBUS_KIND_MARK)
        return site->kind != TBUS_KIND_COUNTER;
    return names->has_functions || map_get(&names->span_names, site->name_index, 0);
}

static bool is_wanted(const struct batch_cursor *cursor, const struct known_site *site)
{
    const struct reading *reading = pending_batch_reading(cursor->found);
    const struct timeline_selection *selection = &reading->selection;
    bool selected = !selection->site || selection->site(selection->context, &site->site);
    switch (cursor->zone) {
    case ZONE_WITHIN:
        return selected && (!reading->only_spans || bears_on_spans(&reading->names, &site->site));
    case ZONE_BEFORE:
    case ZONE_LONG_BEFORE:
        return selected && site_bears_on_open_spans(&site->site, cursor->zone == ZONE_BEFORE);
    case ZONE_AFTER:
        return selected && site->contents & CONTENT_BACKDATED;
    case ZONE_UNSURE:
        break;
    }
    return true;
}

static void count_left_out(struct batch_cursor *cursor, const struct known_site *site,
                           uint64_t count)
{
    if (cursor->zone == ZONE_WITHIN && site->site.counted)
        pending_batch_reading(cursor->found)->totals.events += count;
    cursor->undecoded -= count;
}

static struct clock_line line_to(const struct batch_cursor *cursor, enum clock_column column,
                                 uint64_t ticks)
{
    const struct pending_batch *found = cursor->found;
    return clockmap_line(&found->catalog->clock, batch_column(&found->batch), column,
                         (int64_t)ticks);
}

static void convert_to_reader(struct batch_cursor *cursor, struct decoded *out)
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

int64_t batch_cursor_convert(const struct batch_cursor *cursor, uint64_t ticks)
{
    struct clock_line line = line_to(cursor, COLUMN_MONOTONIC, ticks);
    return time_bounded(clock_line_at(&line, (int64_t)ticks));
}

static void set_span(const struct batch_cursor *cursor, struct decoded *out)
{
    struct timeline_event *event = &out->event;
    uint64_t start_ticks = event->ticks - event->words[0];
    int64_t start = batch_cursor_time(cursor, start_ticks);
    int64_t end = batch_cursor_time(cursor, start_ticks + event->words[1]);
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

static void set_operands(const struct batch_cursor *cursor, struct decoded *out,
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
static __attribute__((noinline)) void complete(struct batch_cursor *cursor, struct decoded *out,
                                               uint64_t *words)
{
    const struct known_site *site = (const struct known_site *)out->event.info.site;
    if (cursor->other_clock)
        convert_to_reader(cursor, out);
    set_operands(cursor, out, site);
    fit_text_to_blob(words, site->text_words, out->event.blob_size);
}

void batch_cursor_set_prelude(struct batch_cursor *cursor)
{
    const struct batch *batch = &cursor->found->batch;
    struct timeline_event *event = &cursor->at->event;
    event->lost_ends = batch->lost_ends;
    event->lost_begins = batch->lost_begins;
    if (batch->stalled_ticks)
        event->stalled =
            time_max(0, batch_cursor_time(cursor, event->ticks) -
                            batch_cursor_time(cursor, event->ticks - batch->stalled_ticks));
}

void batch_cursor_set_loss(struct batch_cursor *cursor, uint64_t count, struct period bounds)
{
    const struct batch *batch = &cursor->found->batch;
    struct names *names = &pending_batch_reading(cursor->found)->names;
    const struct known_site *site =
        names_site_in_role(names, names_loss_site(names), role_of(batch, 0));
    int64_t end = cursor->time =
        time_max(cursor->time, batch_cursor_time(cursor, batch->last_ticks));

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
    int64_t learned = batch_cursor_time(cursor, batch->last_ticks);
    cursor->loss_end = time_bounded(event->ts - time_max(0, time_bounded(learned - bounds.last)));
}

static __attribute__((noinline)) void find_line(struct batch_cursor *cursor, uint64_t ticks)
{
    cursor->to_monotonic = line_to(cursor, COLUMN_MONOTONIC, ticks);
}

/* Sets all that the caller has not: its ticks, CPU, blob and shape. Returns its time. */
static inline __attribute__((always_inline)) int64_t fill(struct batch_cursor *cursor,
                                                          struct decoded *out,
                                                          const struct known_site *site,
                                                          uint64_t *words, int64_t time_before)
{
    struct timeline_event *event = &out->event;
    int64_t ticks = (int64_t)event->ticks;
    if (__builtin_expect(ticks > cursor->to_monotonic.last, 0))
        find_line(cursor, event->ticks);
    int64_t time =
        time_max(time_before, time_min(clock_line_at(&cursor->to_monotonic, ticks), TIME_LIMIT));
    event->info.ts = event->steady = out->time = time;
    event->info.thread = cursor->thread;
    event->info.site = &site->site.info;
    event->info.kind = site->site.kind;
    event->lost_ends = event->lost_begins = 0;
    event->stalled = 0;
    event->follows_left_out = false;
    event->words = words;
    out->tie = cursor->tie;
    if (!site->plain || cursor->other_clock)
        complete(cursor, out, words);
    return time;
}

/* Each of these decodes into `out` and on, and returns the end of what it decoded. */

static struct decoded *decode_rows(struct batch_cursor *cursor, struct decoded *out)
{
    const struct decoded *limit = out + cursor->capacity;
    struct row_state state = cursor->rows.state;
    int64_t time = cursor->time;
    uint64_t *words = cursor->words;
    while (out < limit && cursor->undecoded > 0 && words < cursor->words + WORDS_AHEAD) {
        bool first = state.last == cursor->rows.slots;
        struct row_slot *slot = row_unpacker_next(&cursor->rows, &state, words);
        if (__builtin_expect(!slot, 0)) {
            cursor->malformed = true;
            break;
        }
        if (__builtin_expect(!slot->user, 0)) {
            slot->user = site_of(cursor, slot->shape);
            slot->wanted = is_wanted(cursor, slot->user);
        }
        if (!slot->wanted && !first && cursor->undecoded > 1) {
            count_left_out(cursor, slot->user, 1);
            continue;
        }
        out->event.ticks = state.ticks;
        out->event.info.cpu = cursor->rows.cpu;
        out->event.blob = slot->blob;
        out->event.blob_size = slot->blob_size;
        out->shape = slot->shape;
        time = fill(cursor, out++, slot->user, words, time);
        words += slot->word_count;
        cursor->undecoded--;
    }
    cursor->rows.state = state;
    cursor->time = time;
    return out;
}

static bool read_group(struct batch_cursor *cursor)
{
    struct unpacker *unpacker = &cursor->columns;
    uint32_t named = unpacker->slot_count;
    bool filters = span_filter_applies(cursor);
    if (!unpacker_read_events(unpacker))
        return false;
    for (struct unpack_slot *slot = &unpacker->slots[named]; named < unpacker->slot_count;
         named++, slot++) {
        slot->user = site_of(cursor, slot->shape);
        slot->wanted = is_wanted(cursor, slot->user);
        slot->nesting = filters && slot->wanted ? span_filter_classify(cursor, slot->user) : 0;
    }
    if (filters) {
        if ((int64_t)unpacker->events->ticks > cursor->to_monotonic.last)
            find_line(cursor, unpacker->events->ticks);
        span_filter_choose_slots(cursor);
    }
    if (!unpacker_read_words(unpacker, pending_batch_reading(cursor->found)->selection.checks_all))
        return false;
    for (uint32_t i = 0; i < unpacker->slot_count && unpacker->dropped > 0; i++)
        if (!unpacker->slots[i].wanted)
            count_left_out(cursor, unpacker->slots[i].user, unpacker->slots[i].in_group);
    cursor->next_in_group = 0;
    if (filters && unpacker->event_count > 0)
        span_filter_group(cursor);
    return true;
}

static inline __attribute__((always_inline)) int64_t
decode_event(struct batch_cursor *cursor, struct decoded *out, const struct unpack_event *event,
             struct unpack_slot *slot, int64_t time_before)
{
    struct unpack_blob blob = unpacker_blob(&cursor->columns, slot);
    uint64_t *words = slot->row;
    slot->row += slot->row_words;
    out->event.ticks = event->ticks;
    out->event.info.cpu = event->cpu - 1;
    out->event.blob = blob.bytes;
    out->event.blob_size = blob.size;
    out->shape = slot->shape;
    return fill(cursor, out, slot->user, words, time_before);
}

static struct decoded *decode_thinned(struct batch_cursor *cursor, struct decoded *out)
{
    struct unpacker *unpacker = &cursor->columns;
    for (const struct decoded *limit = out + cursor->capacity;
         out < limit && cursor->next_in_group < unpacker->event_count; out++) {
        bool accounts = cursor->left_out_to[cursor->next_in_group] &&
                        span_filter_skip(cursor, &out->event.left_out);
        const struct unpack_event *event = &unpacker->events[cursor->next_in_group++];
        cursor->time =
            decode_event(cursor, out, event, &unpacker->slots[event->slot], cursor->time);
        cursor->undecoded--;
        out->event.follows_left_out = accounts;
    }
    return out;
}

static struct decoded *decode_columns(struct batch_cursor *cursor, struct decoded *out)
{
    struct unpacker *unpacker = &cursor->columns;
    while (cursor->next_in_group == unpacker->event_count) {
        cursor->malformed = !read_group(cursor);
        if (cursor->malformed)
            return out;
    }
    if (cursor->is_thinned)
        return decode_thinned(cursor, out);
    size_t count = unpacker->event_count - cursor->next_in_group;
    count = count < cursor->capacity ? count : cursor->capacity;
    const struct unpack_event *event = &unpacker->events[cursor->next_in_group];
    struct unpack_slot *slots = unpacker->slots;
    int64_t time = cursor->time;
    for (const struct unpack_event *end = event + count; event < end; event++)
        time = decode_event(cursor, out++, event, &slots[event->slot], time);
    cursor->next_in_group += (uint32_t)count;
    cursor->undecoded -= count;
    cursor->time = time;
    return out;
}

bool batch_cursor_refill(struct batch_cursor *cursor)
{
    if (cursor->undecoded == 0 || cursor->malformed)
        return false;
    struct decoded *end = cursor->found->batch.flags & BATCH_COLUMNS
                              ? decode_columns(cursor, cursor->ahead)
                              : decode_rows(cursor, cursor->ahead);
    if (cursor->malformed)
        pending_batch_refuse(cursor->found, "malformed events");
    if (end == cursor->ahead)
        return false;
    cursor->at = cursor->ahead;
    cursor->end = end;
    end->time = DECODED_END;
    return true;
}
