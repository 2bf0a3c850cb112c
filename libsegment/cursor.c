#include "libsegment/cursor.h"

enum {
    MAX_BYTES_PENDING = 16 << 20,
    MAX_BYTES_RUNNING = 1 << 30,
    RANK_SHIFT = 62,
};

static struct reading *reading_of(const struct found_batch *found)
{
    return found->catalog->segment->reading;
}

struct found_batch *found_batch_new(struct catalog *catalog, const struct batch *batch,
                                    const struct decoder *body)
{
    struct reading *reading = catalog->segment->reading;
    size_t size = body ? (size_t)(body->end - body->at) : 0;
    if (reading->bytes_pending + size > MAX_BYTES_PENDING)
        size = 0;
    reading->bytes_pending += size;

    struct found_batch *found = xrealloc(NULL, 1, sizeof *found + size);
    *found = (struct found_batch){
        .batch = *batch, .catalog = catalog_hold(catalog->segment), .kept_size = (uint32_t)size};
    if (size > 0)
        memcpy(found->kept, body->at, size);
    return found;
}

void found_batch_free(struct found_batch *found)
{
    reading_of(found)->bytes_pending -= found->kept_size;
    catalog_release(found->catalog);
    free(found);
}

static void report(const struct found_batch *found, const char *what)
{
    if (!found->catalog->segment->gone)
        segment_damage(found->catalog->segment, found->offset, 1, what);
}

void cursor_report_malformed(struct cursor *cursor)
{
    report(cursor->found, "malformed events");
}

static bool read_again(const struct found_batch *found, struct decoder *body)
{
    struct scanner scanner =
        segment_scanner(found->catalog->segment, found->offset, found->offset + found->block_size);
    struct block block;
    struct batch batch;
    if (!scanner_take(&scanner, &block))
        return false;
    *body = block.payload;
    return decode_batch(body, &batch);
}

static bool load_body(const struct found_batch *found, uint8_t *body)
{
    struct reading *reading = reading_of(found);
    struct decoder stored = {found->kept, found->kept + found->kept_size};
    if (found->kept_size == 0 && !read_again(found, &stored))
        return false;
    size_t size = (size_t)(stored.end - stored.at), expected = found->batch.body_size;
    if (found->batch.flags & BATCH_ZSTD) {
        reading->zstd = reading->zstd ? reading->zstd : ZSTD_createDCtx();
        return reading->zstd &&
               ZSTD_decompressDCtx(reading->zstd, body, expected, stored.at, size) == expected;
    }
    if (size == expected)
        memcpy(body, stored.at, size);
    return size == expected;
}

/* Any order will do that neither the input's order nor merging can change. */
static uint64_t stream_tie_of(const struct batch *batch, const struct tbus_thread *thread)
{
    uint64_t process = thread->process->id * 0x9e3779b97f4a7c15U >> 34;
    return process << 32 | (uint32_t)(thread->number << 8) | (uint8_t)batch->stream;
}

/* Runs through the body once, and starts it again. */
static void find_open_begins(struct cursor *cursor)
{
    const struct found_batch *found = cursor->found;
    struct unpack_slot *slot;
    for (uint64_t left = cursor->left; left-- > 0 && (slot = unpacker_next(&cursor->unpacker));) {
        if (!slot->user)
            cursor_name_slot(cursor, slot);
        int32_t step =
            tbus_depth_step(slot->shape, ((const struct known_site *)slot->user)->site.kind);
        if (step > 0)
            *array_push(&cursor->open) = (uint32_t)left;
        else if (step < 0 && cursor->open.count > 0)
            cursor->open.count--;
    }
    if (cursor->open.count > found->recalled)
        cursor->open.count = found->recalled;
    unpacker_start(&cursor->unpacker, &found->batch, cursor + 1);
}

struct cursor *cursor_new(struct found_batch *found, const struct known_thread *thread,
                          int64_t floor, int64_t steady_offset)
{
    const struct batch *batch = &found->batch;
    struct reading *reading = reading_of(found);
    size_t size = sizeof(struct cursor) + (batch->loss ? 0 : unpacker_size(batch));
    if (reading->bytes_running + size > MAX_BYTES_RUNNING) {
        report(found, "more than 1 GiB of batches overlap in time");
        return NULL;
    }
    reading->bytes_running += size;

    struct cursor *cursor = xrealloc(NULL, 1, size);
    *cursor = (struct cursor){
        .event.info.thread = &thread->thread.info,
        .time = floor,
        .unpacker.ticks = batch->first_ticks,
        .steady_offset = steady_offset,
        .stream_tie = stream_tie_of(batch, &thread->thread.info),
        .other_clock = reading->totals.clock != TBUS_TIME_MONOTONIC,
        .to_reader.last = INT64_MIN,
        .found = found,
        .size = size,
    };
    cursor_find_line(cursor);
    if (batch->loss)
        return cursor;
    cursor->left = batch->to.written - batch->from.written;
    if (!load_body(found, unpacker_start(&cursor->unpacker, batch, cursor + 1))) {
        cursor_report_malformed(cursor);
        cursor_free(cursor);
        return NULL;
    }
    if (found->recalled)
        find_open_begins(cursor);
    return cursor;
}

void cursor_free(struct cursor *cursor)
{
    reading_of(cursor->found)->bytes_running -= cursor->size;
    free(cursor->open.items);
    free(cursor);
}

bool cursor_is_at_open_begin(struct cursor *cursor)
{
    bool open = cursor->open_passed < cursor->open.count &&
                cursor->open.items[cursor->open_passed] == cursor->left;
    cursor->open_passed += open;
    return open;
}

void cursor_set_loss(struct cursor *cursor, uint64_t count)
{
    struct tbus_event *event = &cursor->event.info;
    cursor_set_time(cursor);
    cursor->tie = cursor->stream_tie;
    event->site = &names_loss_site(&reading_of(cursor->found)->names)->site.info;
    event->kind = TBUS_KIND_LOST;
    event->cpu = -1;
    event->as.lost.count = count;
    event->as.lost.reason = cursor->found->batch.loss;
}

void cursor_name_slot(struct cursor *cursor, struct unpack_slot *slot)
{
    struct found_batch *found = cursor->found;
    struct known_site *site = catalog_site(found->catalog, found->batch.source, slot->shape);
    if (slot->shape & TBUS_SHAPE_CLOSE)
        site = names_scope_end(&reading_of(found)->names, site, slot->shape & TBUS_SHAPE_STRAY);
    if (site->site.counted)
        cursor->has_program_events = true;
    slot->user = site;
}

static struct clock_line line_to(const struct cursor *cursor, enum clock_column column,
                                 uint64_t ticks)
{
    const struct found_batch *found = cursor->found;
    return clockmap_line(&found->catalog->clock, batch_column(&found->batch), column,
                         (int64_t)ticks);
}

void cursor_find_line(struct cursor *cursor)
{
    cursor->to_monotonic = line_to(cursor, COLUMN_MONOTONIC, cursor->unpacker.ticks);
}

void cursor_convert_to_reader(struct cursor *cursor)
{
    const struct segment *segment = cursor->found->catalog->segment;
    int64_t ticks = (int64_t)cursor->unpacker.ticks;
    if (ticks > cursor->to_reader.last)
        cursor->to_reader =
            line_to(cursor, (enum clock_column)segment->reading->totals.clock, (uint64_t)ticks);
    int64_t ts = time_bounded(clock_line_at(&cursor->to_reader, ticks));
    cursor->event.info.ts = time_bounded(ts + segment->offset);
    cursor->event.steady = time_bounded(cursor->time + cursor->steady_offset);
}

static int64_t monotonic_at(const struct cursor *cursor, uint64_t ticks)
{
    const struct clock_line *line = &cursor->to_monotonic;
    if ((int64_t)ticks >= line->first && (int64_t)ticks <= line->last)
        return time_bounded(clock_line_at(line, (int64_t)ticks));
    struct clock_line other = line_to(cursor, COLUMN_MONOTONIC, ticks);
    return time_bounded(clock_line_at(&other, (int64_t)ticks));
}

static void set_span(struct cursor *cursor)
{
    struct timeline_event *event = &cursor->event;
    uint64_t start_ticks = event->ticks - event->words[0];
    int64_t start = monotonic_at(cursor, start_ticks);
    int64_t end = monotonic_at(cursor, start_ticks + event->words[1]);
    event->info.as.span.start = time_bounded(event->info.ts - time_bounded(cursor->time - start));
    event->info.as.span.duration = time_max(time_bounded(end - start), 0);
}

/* A program that scribbles on its ring can claim more text than the blob holds. */
static void fit_text_to_blob(struct cursor *cursor, const struct known_site *site)
{
    struct timeline_event *event = &cursor->event;
    uint64_t room = event->blob_size;
    for (uint64_t bits = site->text_words; bits; bits &= bits - 1) {
        int index = __builtin_ctzll(bits);
        if (event->words[index] >> TBUS_TEXT_SIZE_SHIFT > room) {
            event->words = memmove(cursor->mended_words, event->words,
                                   site->word_count * sizeof *event->words);
            cursor->mended_words[index] = room << TBUS_TEXT_SIZE_SHIFT | TBUS_TEXT_CUT;
        }
        room -= event->words[index] >> TBUS_TEXT_SIZE_SHIFT;
    }
}

void cursor_set_operands(struct cursor *cursor, const struct known_site *site)
{
    struct tbus_event *event = &cursor->event.info;
    const uint64_t *words = cursor->event.words;
    switch (event->kind) {
    case TBUS_KIND_SPAN:
        set_span(cursor);
        break;
    case TBUS_KIND_COUNTER:
        event->as.counter.value.u64 = words[0];
        event->as.counter.type = site->fields[0].type;
        break;
    case TBUS_KIND_ASYNC_BEGIN:
    case TBUS_KIND_FLOW_BEGIN:
        event->as.id = words[0];
        break;
    case TBUS_KIND_FLOW_STEP:
    case TBUS_KIND_FLOW_END:
    case TBUS_KIND_ASYNC_END:
        /* What answers an event of another thread sorts after it. */
        event->as.id = words[0];
        cursor->tie |= (uint64_t)(event->kind == TBUS_KIND_FLOW_STEP ? 1 : 2) << RANK_SHIFT;
        break;
    case TBUS_KIND_SWITCH_OUT:
        event->as.preempted = words[0] != 0;
        break;
    default:
        break;
    }
    fit_text_to_blob(cursor, site);
}
