#include "tests/fabric/fabric.h"

#include <err.h>
#include <limits.h>
#include <stdarg.h>

#include "libsegment/unpack.h"

#define SITE(id, kind, name, count, ...) \
    [id] = {id, 10 * (id), kind, (int)(id) == SITE_NOTICE, name, "fabric.c", count, {__VA_ARGS__}}
#define KIND(kind, ...) SITE(TBUS_KIND_##kind, TBUS_KIND_##kind, __VA_ARGS__)
#define FIELD(name, type)      \
    {                          \
        name, TBUS_TYPE_##type \
    }

static const struct site_definition sites[SITE_COUNT] = {
    KIND(MARK, "mark", 1, FIELD("n", U64)),
    KIND(BEGIN, "work", 1, FIELD("n", U64)),
    KIND(END, "work", 1, FIELD("n", U64)),
    KIND(SPAN, "gc", 3, FIELD("start", U64), FIELD("end", U64), FIELD("copied", U64)),
    KIND(COUNTER, "depth", 1, FIELD("value", I64)),
    KIND(ASYNC_BEGIN, "io", 1, FIELD("id", U64)),
    KIND(ASYNC_END, "io", 1, FIELD("id", U64)),
    KIND(FLOW_BEGIN, "request", 1, FIELD("id", U64)),
    KIND(FLOW_STEP, "request", 1, FIELD("id", U64)),
    KIND(FLOW_END, "request", 1, FIELD("id", U64)),
    KIND(STACK, "alloc", 1, FIELD("stack", BYTES)),
    KIND(TRIGGER, "deadline", 0, {0}),
    KIND(SWITCH_IN, "sched", 0, {0}),
    KIND(SWITCH_OUT, "sched", 1, FIELD("preempted", BOOL)),
    SITE(SITE_EVERY_TYPE, TBUS_KIND_MARK, "types", 7, FIELD("i", I64), FIELD("u", U64),
         FIELD("f", F64), FIELD("b", BOOL), FIELD("p", PTR), FIELD("s", STR), FIELD("raw", BYTES)),
    SITE(SITE_REAL_COUNTER, TBUS_KIND_COUNTER, "ratio", 1, FIELD("value", F64)),
    SITE(SITE_FUNCTION_BEGIN, TBUS_KIND_BEGIN, "function", 1, FIELD("address", FUNCTION)),
    SITE(SITE_FUNCTION_END, TBUS_KIND_END, "function", 1, FIELD("address", FUNCTION)),
    SITE(SITE_NOTICE, TBUS_KIND_MARK, "tracebus.note", 1, FIELD("n", U64)),
    SITE(SITE_TASK, TBUS_KIND_TASK, "tracebus.task", 1, FIELD("id", U64)),
};

static enum tbus_kind kind_of(void *context, uint32_t site)
{
    return sites[site].kind;
}

void fabric_sample(struct fabric *fabric, int64_t monotonic, int64_t wall_at_boot)
{
    clockmap_add(&fabric->clock,
                 &(struct clock_sample){{2 * monotonic, monotonic, monotonic + MICROSECOND,
                                         monotonic + SECOND, monotonic + wall_at_boot}});
}

struct fabric *fabric_new(const char *host)
{
    struct fabric *fabric = xcalloc(1, sizeof *fabric);
    snprintf(fabric->origin.host, sizeof fabric->origin.host, "%s", host);
    snprintf((char *)fabric->origin.boot_id, sizeof fabric->origin.boot_id, "%s", host);
    fabric->packer.kind_of = kind_of;
    fabric->clock.ticks_per_second = 2 * SECOND;
    fabric_sample(fabric, 0, FABRIC_WALL);
    return fabric;
}

void fabric_free(struct fabric *fabric)
{
    clockmap_free(&fabric->clock);
    buffer_free(&fabric->block);
    free(fabric);
}

static void flush(struct fabric *fabric)
{
    struct buffer *out = &fabric->composer.out;
    if (fwrite(out->data, 1, out->size, fabric->file) != out->size)
        err(1, "cannot write a segment");
    out->size = 0;
}

void fabric_open(struct fabric *fabric, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    fabric->file = fopen(path, "w");
    if (!fabric->file)
        err(1, "%s", path);
    composer_start(&fabric->composer, &fabric->origin, fabric->compress ? SEGMENT_FEATURE_ZSTD : 0);
    flush(fabric);
}

void fabric_close(struct fabric *fabric, bool seal)
{
    if (seal)
        composer_seal(&fabric->composer);
    flush(fabric);
    if (fclose(fabric->file) != 0)
        err(1, "cannot write a segment");
    composer_free(&fabric->composer);
}

void fabric_close_without_outline(struct fabric *fabric)
{
    struct buffer *out = &fabric->composer.out;
    composer_seal(&fabric->composer);
    struct block block;
    for (size_t at = 0; block_check(out->data + at, out->size - at, &block); at += block.size) {
        if (block.type != BLOCK_OUTLINE)
            continue;
        out->data[at + sizeof(struct block_frame)] = UINT8_MAX; /* a type that readers ignore */
        block_end(&(struct buffer){out->data, at + block.size, out->capacity}, at);
    }
    fabric_close(fabric, false);
}

uint32_t fabric_shape(uint32_t site)
{
    return tbus_shape_of(site, sites[site].fields, sites[site].field_count);
}

uint32_t fabric_scope_end(uint32_t site)
{
    return site | TBUS_SHAPE_CLOSE;
}

uint32_t fabric_named_end(uint32_t site)
{
    return fabric_scope_end(site) | TBUS_SHAPE_STRAY | 1U << TBUS_SHAPE_WORDS_SHIFT;
}

struct batch fabric_stream(uint64_t source, uint32_t stream, uint32_t thread)
{
    return (struct batch){source, stream, .thread = thread, .tid = 1000 + thread,
                          .thread_name = "worker"};
}

void fabric_raw(struct fabric *fabric, const struct batch *batch, const uint8_t *body)
{
    struct source source = {batch->source, batch->source, (uint32_t)batch->source, "fabric"};
    composer_define_source(&fabric->composer, &source);
    ZSTD_CCtx *zstd = fabric->compress ? ZSTD_createCCtx() : NULL;
    fabric->block.size = 0;
    encode_batch(&fabric->block, batch, body, zstd);
    ZSTD_freeCCtx(zstd);
    composer_add_batch(&fabric->composer, batch, fabric->block.data, fabric->block.size,
                       &fabric->clock);
    flush(fabric);
}

void fabric_events(struct fabric *fabric, struct batch *batch, const struct pack_event *events,
                   size_t count)
{
    struct packer *packer = &fabric->packer;
    for (size_t done = 0; done < count;) {
        packer_start(packer, events[done].ticks);
        while (done < count && packer_add(packer, &events[done]))
            done++;
        for (uint32_t i = 0; i < packer->slot_count; i++)
            composer_define_site(&fabric->composer, batch->source,
                                 &sites[packer->slots[i].shape & TBUS_SHAPE_SITE_MASK]);
        struct batch whole = *batch;
        packer_finish(packer, &whole);
        fabric_raw(fabric, &whole, packer->body);
        batch->from = whole.to;
        batch->lost_ends = batch->lost_begins = 0;
        batch->stalled_ticks = 0;
    }
}

void fabric_event(struct fabric *fabric, struct batch *batch, uint64_t ticks, uint32_t shape,
                  uint64_t value)
{
    const uint64_t words[] = {value, value, value};
    fabric_events(fabric, batch, &(struct pack_event){ticks, shape, 0, words}, 1);
}

void fabric_loss(struct fabric *fabric, struct batch *batch, uint64_t ticks, enum tbus_loss reason,
                 struct stream_place size)
{
    fabric_loss_between(fabric, batch, ticks, ticks, reason, size);
}

void fabric_loss_between(struct fabric *fabric, struct batch *batch, uint64_t first_ticks,
                         uint64_t last_ticks, enum tbus_loss reason, struct stream_place size)
{
    struct batch loss = *batch;
    loss.loss = reason;
    loss.lost_ends = loss.lost_begins = 0;
    loss.first_ticks = first_ticks;
    loss.last_ticks = last_ticks;
    batch->from.written += size.written;
    batch->from.dropped += size.dropped;
    loss.to = batch->from;
    fabric_raw(fabric, &loss, NULL);
}

void fabric_exit(struct fabric *fabric, struct batch *batch, uint64_t ticks)
{
    struct batch last = *batch;
    last.flags |= BATCH_LAST;
    last.first_ticks = last.last_ticks = ticks;
    last.to = last.from;
    fabric_raw(fabric, &last, NULL);
}

bool fabric_unpack(const struct batch *batch, const uint8_t *body,
                   void (*each)(void *context, const struct pack_event *event), void *context)
{
    struct unpacker unpacker;
    void *memory = xcalloc(1, unpacker_size(batch));
    memcpy(unpacker_start(&unpacker, batch, memory), body, batch->body_size);
    bool sound = true;
    while (unpacker.left > 0 && (sound = unpacker_read_events(&unpacker))) {
        for (uint32_t i = 0; i < unpacker.slot_count; i++)
            unpacker.slots[i].wanted = true;
        if (!(sound = unpacker_read_words(&unpacker, true)))
            break;
        for (uint32_t i = 0; i < unpacker.event_count; i++) {
            const struct unpack_event *event = &unpacker.events[i];
            struct unpack_slot *slot = &unpacker.slots[event->slot];
            struct unpack_blob blob = unpacker_blob(&unpacker, slot);
            each(context,
                 &(struct pack_event){event->ticks, slot->shape, (uint16_t)(event->cpu - 1),
                                      slot->row, blob.bytes, blob.size});
            slot->row += slot->row_words;
        }
    }
    sound = sound && unpacker.in.at == unpacker.in.end;
    unpacker_free(&unpacker);
    free(memory);
    return sound;
}
