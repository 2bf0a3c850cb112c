#include "libsegment/codec.h"

#include <xxhash.h>

#include "libsegment/varint.h"

enum {
    ZSTD_LEVEL = 1,
    SMALLEST_WORTH_COMPRESSING = 128,
    SITE_NOTICE = 1 << 0,
};

void encode_number(struct buffer *out, uint64_t value)
{
    out->size = (size_t)(varint_put(buffer_room(out, VARINT_MAX), value) - out->data);
}

static const uint8_t *decode_bytes(struct decoder *in, uint64_t size)
{
    const uint8_t *start = in->at;
    in->failed |= size > (size_t)(in->end - start);
    in->at = in->failed ? in->end : start + size;
    return in->failed ? NULL : start;
}

uint64_t decode_number(struct decoder *in)
{
    uint8_t padded[VARINT_MAX] = {0};
    size_t left = (size_t)(in->end - in->at);
    const uint8_t *start = left >= VARINT_MAX ? in->at : memcpy(padded, in->at, left);
    const uint8_t *after = start;
    uint64_t value = varint_get(&after);
    return decode_bytes(in, (size_t)(after - start)) ? value : 0;
}

/* For a number that a later version appended. */
static uint64_t decode_optional(struct decoder *in)
{
    return in->at < in->end ? decode_number(in) : 0;
}

static uint32_t decode_up_to(struct decoder *in, uint32_t limit)
{
    uint64_t value = decode_number(in);
    in->failed |= value > limit;
    return in->failed ? 0 : (uint32_t)value;
}

void encode_text(struct buffer *out, const char *text)
{
    buffer_append(out, text, strlen(text) + 1);
}

const char *decode_text(struct decoder *in)
{
    size_t size = strnlen((const char *)in->at, (size_t)(in->end - in->at));
    const uint8_t *text = decode_bytes(in, size + 1);
    return text ? (const char *)text : "";
}

static const char *decode_name(struct decoder *in, size_t limit)
{
    const char *name = decode_text(in);
    in->failed |= strlen(name) > limit;
    return in->failed ? "" : name;
}

/* Items and batch headers lead with their size, so that later versions can append to them. */
static void prefix_size(struct buffer *out, size_t start)
{
    uint8_t prefix[VARINT_MAX];
    size_t size = out->size - start;
    size_t width = (size_t)(varint_put(prefix, size) - prefix);
    buffer_room(out, width);
    memmove(out->data + start + width, out->data + start, size);
    memcpy(out->data + start, prefix, width);
    out->size += width;
}

static struct decoder decode_sized(struct decoder *in)
{
    const uint8_t *start = decode_bytes(in, decode_number(in));
    return (struct decoder){start ? start : in->at, in->at, in->failed};
}

static uint64_t header_checksum(const void *header, size_t size)
{
    size_t skipped = offsetof(struct segment_header, version);
    return XXH3_64bits((const char *)header + skipped, size - skipped);
}

struct segment_header header_make(const struct origin *origin, uint32_t required)
{
    struct segment_header header = {
        .version = SEGMENT_VERSION, .size = sizeof header, .required = required, .origin = *origin};
    memcpy(header.magic, SEGMENT_MAGIC, sizeof header.magic);
    header.checksum = header_checksum(&header, sizeof header);
    return header;
}

enum header_verdict header_check(const uint8_t *data, size_t size, struct segment_header *header)
{
    if (size < sizeof header->magic || memcmp(data, SEGMENT_MAGIC, sizeof header->magic) != 0)
        return HEADER_FOREIGN;
    if (size < sizeof *header)
        return HEADER_DAMAGED;
    memcpy(header, data, sizeof *header);
    header->origin.host[sizeof header->origin.host - 1] = '\0';
    if (header->size < sizeof *header || header->size > size ||
        header->checksum != header_checksum(data, header->size))
        return HEADER_DAMAGED;
    bool newer = header->version > SEGMENT_VERSION || (header->required & ~SEGMENT_FEATURES_KNOWN);
    return newer ? HEADER_NEWER : HEADER_GOOD;
}

size_t block_begin(struct buffer *out, enum block_type type)
{
    size_t start = out->size;
    buffer_room(out, sizeof(struct block_frame) + 1)[sizeof(struct block_frame)] = (uint8_t)type;
    out->size += sizeof(struct block_frame) + 1;
    return start;
}

void block_end(struct buffer *out, size_t start)
{
    struct block_frame frame = {.magic = BLOCK_MAGIC};
    frame.size = (uint32_t)(out->size - start - sizeof frame);
    frame.checksum = XXH3_64bits_withSeed(out->data + start + sizeof frame, frame.size, frame.size);
    memcpy(out->data + start, &frame, sizeof frame);
}

size_t block_claimed_size(const uint8_t data[sizeof(struct block_frame)])
{
    struct block_frame frame;
    memcpy(&frame, data, sizeof frame);
    bool sane = frame.magic == BLOCK_MAGIC && frame.size >= 1 && frame.size <= BLOCK_MAX_SIZE;
    return sane ? sizeof frame + frame.size : 0;
}

bool block_check(const uint8_t *data, size_t size, struct block *block)
{
    struct block_frame frame;
    block->size = size < sizeof frame ? 0 : block_claimed_size(data);
    if (block->size == 0 || block->size > size)
        return false;
    memcpy(&frame, data, sizeof frame);
    block->type = data[sizeof frame];
    block->payload = (struct decoder){data + sizeof frame + 1, data + block->size, false};
    return frame.checksum == XXH3_64bits_withSeed(data + sizeof frame, frame.size, frame.size);
}

/* Pass the result to prefix_size(). */
static size_t item_begin(struct buffer *out, uint32_t type, uint64_t first_number)
{
    encode_number(out, type);
    size_t start = out->size;
    encode_number(out, first_number);
    return start;
}

void encode_clock(struct buffer *out, const struct clock_sample *sample, uint64_t ticks_per_second)
{
    size_t start = item_begin(out, ITEM_CLOCK, ticks_per_second);
    for (int column = 0; column < CLOCK_COUNT; column++)
        encode_number(out, (uint64_t)sample->at[column]);
    prefix_size(out, start);
}

static void decode_clock(struct decoder *in, struct item *item)
{
    item->clock.ticks_per_second = decode_number(in);
    for (int column = 0; column < CLOCK_COUNT; column++)
        item->clock.sample.at[column] = (int64_t)decode_number(in);
}

void encode_source(struct buffer *out, const struct source *source)
{
    size_t start = item_begin(out, ITEM_SOURCE, source->id);
    encode_number(out, source->process);
    encode_number(out, source->pid);
    encode_text(out, source->name);
    if (source->former)
        encode_number(out, source->former);
    prefix_size(out, start);
}

static void decode_source(struct decoder *in, uint64_t id, struct source *source)
{
    source->id = id;
    source->process = decode_number(in);
    source->pid = decode_up_to(in, UINT32_MAX);
    source->name = decode_name(in, TBUS_MAX_NAME);
    source->former = decode_optional(in);
}

void encode_site(struct buffer *out, uint64_t source, const struct site_definition *site)
{
    size_t start = item_begin(out, ITEM_SITE, source);
    encode_number(out, site->id);
    encode_number(out, site->kind);
    encode_number(out, site->notice ? SITE_NOTICE : 0);
    encode_text(out, site->name);
    encode_text(out, site->file);
    encode_number(out, site->line);
    encode_number(out, site->field_count);
    for (uint32_t i = 0; i < site->field_count; i++) {
        encode_number(out, site->fields[i].type);
        encode_text(out, site->fields[i].name);
    }
    prefix_size(out, start);
}

/* Returns false for a kind or a type of a later release. */
static bool decode_site(struct decoder *in, struct site_definition *site)
{
    site->id = decode_up_to(in, TBUS_SHAPE_SITE_MASK);
    uint64_t kind = decode_number(in);
    if (kind > INT32_MAX || tbus_kind_traits((enum tbus_kind)kind)->family == TBUS_FAMILY_NONE)
        return false;
    site->kind = (enum tbus_kind)kind;
    site->notice = decode_number(in) & SITE_NOTICE;
    site->name = decode_name(in, TBUS_MAX_NAME);
    site->file = decode_name(in, TBUS_MAX_NAME);
    site->line = decode_up_to(in, UINT32_MAX);
    site->field_count = decode_up_to(in, TBUS_MAX_WORDS);
    for (uint32_t i = 0; i < site->field_count; i++) {
        uint64_t type = decode_number(in);
        if (type > TBUS_TYPE_FUNCTION)
            return false;
        site->fields[i].type = (enum tbus_type)type;
        site->fields[i].name = decode_name(in, TBUS_MAX_NAME);
    }
    in->failed |= !tbus_fields_suit(site->kind, site->fields, site->field_count);
    return true;
}

void encode_annotation(struct buffer *out, uint64_t source, const struct annotation *annotation)
{
    size_t start = item_begin(out, annotation->type, source);
    buffer_append(out, annotation->data, annotation->size);
    prefix_size(out, start);
}

bool decode_item(struct decoder *in, struct item *item)
{
    while (in->at < in->end && !in->failed) {
        item->type = decode_up_to(in, UINT32_MAX);
        struct decoder body = decode_sized(in);
        item->source_id = item->type == ITEM_CLOCK ? 0 : decode_number(&body);
        bool known = true;
        if (item->type == ITEM_CLOCK)
            decode_clock(&body, item);
        else if (item->type == ITEM_SOURCE)
            decode_source(&body, item->source_id, &item->source);
        else if (item->type == ITEM_SITE)
            known = decode_site(&body, &item->site);
        else if (item->type >= ITEM_FIRST_ANNOTATION)
            item->annotation =
                (struct annotation){item->type, (uint32_t)(body.end - body.at), body.at};
        else
            continue;
        in->failed |= body.failed;
        if (known)
            return !in->failed;
    }
    return false;
}

void encode_batch_header(struct buffer *out, const struct batch *batch)
{
    size_t start = out->size;
    const uint64_t numbers[] = {
        batch->flags,
        batch->source,
        batch->stream,
        batch->thread,
        batch->tid,
        batch->from.written,
        batch->from.dropped,
        batch->to.written - batch->from.written,
        batch->to.dropped - batch->from.dropped,
        batch->loss,
        batch->first_ticks,
        batch->last_ticks - batch->first_ticks,
        batch->lost_ends,
        batch->lost_begins,
        batch->closes,
        batch->opens,
        batch->slot_count,
        batch->word_count,
        batch->body_size,
    };
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        encode_number(out, numbers[i]);
    encode_text(out, batch->thread_name);
    if (batch->stalled_ticks || batch->reach_ticks)
        encode_number(out, batch->stalled_ticks);
    if (batch->reach_ticks)
        encode_number(out, batch->reach_ticks);
    prefix_size(out, start);
}

/* Returns false, and appends nothing, if compression gains nothing. */
static bool encode_compressed(struct buffer *out, const struct batch *batch, const uint8_t *body,
                              ZSTD_CCtx *zstd)
{
    size_t start = out->size;
    struct batch header = *batch;
    header.flags |= BATCH_ZSTD;
    encode_batch_header(out, &header);
    size_t size = ZSTD_compressCCtx(zstd, buffer_room(out, batch->body_size), batch->body_size,
                                    body, batch->body_size, ZSTD_LEVEL);
    out->size = ZSTD_isError(size) ? start : out->size + size;
    return !ZSTD_isError(size);
}

void encode_batch(struct buffer *out, const struct batch *batch, const uint8_t *body,
                  ZSTD_CCtx *zstd)
{
    size_t start = block_begin(out, BLOCK_EVENTS);
    if (!zstd || batch->body_size < SMALLEST_WORTH_COMPRESSING ||
        !encode_compressed(out, batch, body, zstd)) {
        struct batch header = *batch;
        header.flags &= ~(uint32_t)BATCH_ZSTD;
        encode_batch_header(out, &header);
        buffer_append(out, body, batch->body_size);
    }
    block_end(out, start);
}

static uint64_t decode_after(struct decoder *in, uint64_t base)
{
    uint64_t sum;
    in->failed |= __builtin_add_overflow(base, decode_number(in), &sum);
    return sum;
}

bool decode_batch_header(struct decoder *in, struct batch *batch)
{
    struct decoder header = decode_sized(in);
    batch->flags = decode_up_to(&header, UINT32_MAX);
    batch->source = decode_number(&header);
    batch->stream = decode_up_to(&header, UINT32_MAX);
    batch->thread = decode_up_to(&header, UINT32_MAX);
    batch->tid = decode_up_to(&header, UINT32_MAX);
    batch->from.written = decode_number(&header);
    batch->from.dropped = decode_number(&header);
    batch->to.written = decode_after(&header, batch->from.written);
    batch->to.dropped = decode_after(&header, batch->from.dropped);
    uint64_t loss = decode_number(&header); /* later releases may have more reasons */
    batch->loss = loss < INT32_MAX ? (enum tbus_loss)loss : INT32_MAX;
    batch->first_ticks = decode_number(&header);
    batch->last_ticks = decode_after(&header, batch->first_ticks);
    batch->lost_ends = decode_up_to(&header, UINT32_MAX);
    batch->lost_begins = decode_up_to(&header, UINT32_MAX);
    batch->closes = decode_up_to(&header, BATCH_MAX_BODY);
    batch->opens = decode_up_to(&header, BATCH_MAX_BODY);
    batch->slot_count = decode_up_to(&header, BATCH_MAX_SLOTS);
    batch->word_count = decode_up_to(&header, GROUP_MAX_WORDS);
    batch->body_size = decode_up_to(&header, BATCH_MAX_BODY);
    const char *name = decode_name(&header, sizeof batch->thread_name - 1);
    memcpy(batch->thread_name, name, strlen(name) + 1);
    batch->stalled_ticks = decode_optional(&header);
    batch->reach_ticks = decode_optional(&header);

    /* Version 1 blamed the kernel for the switches that a flight recorder let go. */
    if (batch->loss == TBUS_LOSS_KERNEL && batch->thread != 0 &&
        batch->to.written > batch->from.written)
        batch->loss = TBUS_LOSS_UNKEPT;
    return !header.failed;
}

bool decode_batch(struct decoder *in, struct batch *batch)
{
    if (!decode_batch_header(in, batch))
        return false;
    /* By row, an event takes at least a byte. */
    uint64_t most = batch->flags & BATCH_COLUMNS ? BATCH_MAX_EVENTS : batch->body_size;
    bool possible = batch->loss || batch->to.written - batch->from.written <= most;
    bool whole = batch->flags & BATCH_ZSTD || (size_t)(in->end - in->at) == batch->body_size;
    return possible && whole;
}
