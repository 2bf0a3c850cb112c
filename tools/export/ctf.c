/*
 * CTF 1.8: the events as they were emitted, and a begin or end where the window cuts a span.
 * A packet belongs to one thread. Threads share a fixed number of streams, as readers open all.
 */
#include <fnmatch.h>
#include <stdio.h>

#include "common/buffer.h"
#include "tools/export/arguments.h"
#include "tools/export/ctf_metadata.h"
#include "tools/export/draft.h"
#include "tools/export/formats.h"
#include "tools/values.h"

enum {
    STREAM_COUNT = 64,
    PACKET_TARGET = 64 << 10,
};
_Static_assert(STREAM_COUNT + 1 <= DRAFT_MAX_FILES, "the streams and the metadata");

#define PACKET_MAGIC 0xc1fc1fc1U

/* Four strings follow it. */
struct packet_header {
    uint32_t magic;
    uint32_t stream_class;
    uint64_t stream;
    int64_t first, last;
    uint64_t content_bits, packet_bits;
    uint64_t discarded; /* in the stream so far */
    uint64_t process;
    uint32_t pid, tid;
};

struct __attribute__((packed)) event_header {
    uint32_t class;
    int64_t ts;
    uint8_t kind;
    int32_t cpu;
};

struct ctf_stream {
    struct output out;
    struct packet_header header; /* of the unfinished packet, or else the last one */
    struct buffer body;          /* what follows that header; empty between packets */
    uint32_t thread_number;
};

struct ctf {
    struct input *input;
    struct output metadata;
    struct map classes; /* by site and variant: the id, from 1 */
    struct ctf_stream streams[STREAM_COUNT];
    struct arguments fields; /* of the next event */
};

bool is_ctf_file_name(const char *name)
{
    return strcmp(name, "metadata") == 0 || fnmatch("tracebus-[0-9][0-9]", name, 0) == 0;
}

static void append_value(struct buffer *body, const struct tbus_field_value *value)
{
    if (value->type == TBUS_TYPE_STR) {
        char *start = (char *)buffer_room(body, value_room(value));
        char *end = value->data ? put_bare_value(start, value) : start;
        *end++ = '\0';
        body->size += (size_t)(end - start);
    } else if (value->type == TBUS_TYPE_BYTES) {
        buffer_append(body, &(uint32_t){(uint32_t)value->size}, sizeof(uint32_t));
        buffer_append(body, value->data, value->size);
    } else if (value->type == TBUS_TYPE_BOOL) {
        buffer_append(body, &(uint8_t){value->number.u64 != 0}, 1);
    } else {
        buffer_append(body, &value->number, sizeof value->number);
    }
}

static void append_text(struct buffer *body, const char *text)
{
    append_value(body, &(struct tbus_field_value){
                           .type = TBUS_TYPE_STR, .data = text, .size = strlen(text)});
}

static void end_packet(struct ctf_stream *stream)
{
    if (stream->body.size == 0)
        return;
    struct packet_header *header = &stream->header;
    header->content_bits = header->packet_bits = 8 * (sizeof *header + stream->body.size);
    output_bytes(&stream->out, header, sizeof *header);
    output_bytes(&stream->out, stream->body.data, stream->body.size);
    stream->body.size = 0;
}

static void start_packet(struct ctf_stream *stream, const struct tbus_thread *thread)
{
    struct packet_header *header = &stream->header;
    header->first = header->last;
    header->process = thread->process->id;
    header->pid = thread->process->pid;
    header->tid = thread->tid;
    stream->thread_number = thread->number;
    append_text(&stream->body, thread_id_text(thread).text);
    append_text(&stream->body, thread->process->host);
    append_text(&stream->body, thread->process->name);
    append_text(&stream->body, thread->name);
}

/* Returns the thread's stream, with a packet open that reaches to `ts`. */
static struct ctf_stream *stream_at(struct ctf *ctf, const struct timeline_thread *thread,
                                    int64_t ts)
{
    uint32_t number = thread->slot % STREAM_COUNT;
    struct ctf_stream *stream = &ctf->streams[number];
    if (!stream->header.magic) {
        char name[sizeof "tracebus-00"];
        snprintf(name, sizeof name, "tracebus-%02u", number);
        draft_add_file(name, &stream->out);
        stream->header = (struct packet_header){PACKET_MAGIC, .stream = number};
    }
    if (stream->body.size >= PACKET_TARGET || stream->thread_number != thread->info.number ||
        stream->header.process != thread->info.process->id)
        end_packet(stream);
    /* A reader gives up on a stream in which time runs backwards. */
    stream->header.last = ts > stream->header.last ? ts : stream->header.last;
    if (stream->body.size == 0)
        start_packet(stream, &thread->info);
    return stream;
}

/* With its site, an event's kind and number of fields settle its layout. */
static uint32_t class_of(struct ctf *ctf, const struct tbus_event *event, bool at_edge)
{
    uint64_t variant = ctf->fields.count << 16 | event->kind << 1 | at_edge;
    uintptr_t id = (uintptr_t)map_get(&ctf->classes, (uintptr_t)event->site, variant);
    if (!id) {
        id = ctf->classes.count + 1;
        map_put(&ctf->classes, (uintptr_t)event->site, variant, (void *)id);
        const char *name = event->kind == TBUS_KIND_LOST ? LOSS_EVENT_NAME : event->site->name;
        ctf_describe_event(&ctf->metadata, (uint32_t)id, *name ? name : kind_name(event->kind),
                           event->site, ctf->fields.items, ctf->fields.count);
    }
    return (uint32_t)id;
}

static void add_operands(struct arguments *fields, const struct tbus_event *event)
{
    if (event->kind == TBUS_KIND_SPAN) {
        arguments_add_number(fields, "start", TBUS_TYPE_I64, (uint64_t)event->as.span.start);
        arguments_add_number(fields, "dur", TBUS_TYPE_I64, (uint64_t)event->as.span.duration);
    } else if (event->kind == TBUS_KIND_COUNTER) {
        arguments_add_number(fields, "value", event->as.counter.type, event->as.counter.value.u64);
    } else if (tbus_kind_traits(event->kind)->operands == TBUS_OPERANDS_ID) {
        arguments_add_number(fields, "id", TBUS_TYPE_U64, event->as.id);
    } else if (event->kind == TBUS_KIND_SWITCH_OUT) {
        arguments_add_number(fields, "preempted", TBUS_TYPE_BOOL, event->as.preempted);
    } else if (event->kind == TBUS_KIND_LOST) {
        if (event->as.lost.count != TBUS_COUNT_UNKNOWN)
            arguments_add_number(fields, "count", TBUS_TYPE_U64, event->as.lost.count);
        arguments_add_text(fields, "reason", loss_name(event->as.lost.reason));
        arguments_add_number(fields, "start", TBUS_TYPE_I64, (uint64_t)event->as.lost.start);
    }
}

static void write_event(struct ctf *ctf, const struct tbus_event *event, bool at_edge)
{
    ctf->fields.count = 0;
    add_operands(&ctf->fields, event);
    if (event->kind == TBUS_KIND_STACK)
        arguments_add_stack(&ctf->fields, input_stack(ctf->input, event));
    if (at_edge)
        arguments_add_number(&ctf->fields, "tracebus.cut_by_window", TBUS_TYPE_BOOL, true);
    else
        arguments_add_fields(&ctf->fields, event);

    struct ctf_stream *stream = stream_at(ctf, timeline_thread(event), event->ts);
    struct event_header header = {class_of(ctf, event, at_edge), stream->header.last,
                                  (uint8_t)event->kind, event->cpu};
    buffer_append(&stream->body, &header, sizeof header);
    for (size_t i = 0; i < ctf->fields.count; i++)
        append_value(&stream->body, &ctf->fields.items[i]);
}

/* Readers see a loss as a rise from one packet to the next, between the ends of the two. */
static void write_loss(struct ctf *ctf, const struct tbus_event *loss)
{
    struct ctf_stream *stream =
        stream_at(ctf, timeline_thread(loss), loss_start_in_window(ctf->input, loss));
    end_packet(stream);
    if (loss->as.lost.count != TBUS_COUNT_UNKNOWN && loses_events(loss))
        stream->header.discarded += loss->as.lost.count;
    write_event(ctf, loss, false);
    end_packet(stream);
}

static void write_edge(struct ctf *ctf, const struct span *span, bool begins)
{
    static const enum tbus_kind kinds[][2] = {
        [SPAN_NESTED] = {TBUS_KIND_END, TBUS_KIND_BEGIN},
        [SPAN_ASYNC] = {TBUS_KIND_ASYNC_END, TBUS_KIND_ASYNC_BEGIN},
    };
    if ((span->type != SPAN_NESTED && span->type != SPAN_ASYNC) ||
        !(span->flaws & SPAN_CUT_BY_WINDOW) || span->flaws & SPAN_NO_END)
        return;
    struct tbus_event edge = {.ts = begins ? span->start : span->end,
                              .thread = &span->thread->info,
                              .site = &span->site->info,
                              .kind = kinds[span->type][begins],
                              .cpu = -1,
                              .as.id = span->id};
    write_event(ctf, &edge, true);
}

static void opened(void *context, struct span *span, const struct tbus_event *begin)
{
    if (begin)
        write_event(context, begin, false);
    else
        write_edge(context, span, true);
}

static void stepped(void *context, struct span *flow, const struct tbus_event *step)
{
    write_event(context, step, false);
}

static void closed(void *context, struct span *span, const struct tbus_event *end)
{
    if (end)
        write_event(context, end, false);
    else
        write_edge(context, span, false);
}

static void other_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    if (event->kind == TBUS_KIND_LOST)
        write_loss(context, event);
    else
        write_event(context, event, false);
}

void export_ctf(struct input *input)
{
    const struct tbus_reader *reader = input_reader(input);
    struct ctf *ctf = xcalloc(1, sizeof *ctf);
    ctf->input = input;
    int64_t start = export_start(input);
    draft_add_file("metadata", &ctf->metadata);
    ctf_describe_trace(&ctf->metadata, tbus_reader_totals(reader)->clock,
                       timeline_to_wall(reader, start) - start);
    spans_run(input, &(struct span_consumer){ctf, opened, stepped, closed, other_event});

    for (struct ctf_stream *stream = ctf->streams; stream < ctf->streams + STREAM_COUNT; stream++) {
        end_packet(stream);
        buffer_free(&stream->body);
        if (stream->header.magic)
            output_close(&stream->out);
    }
    output_close(&ctf->metadata);
    map_free(&ctf->classes);
    arguments_free(&ctf->fields);
    free(ctf);
}
