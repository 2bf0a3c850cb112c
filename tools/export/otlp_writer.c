#include "tools/export/otlp_writer.h"

#include "tools/export/protobuf.h"
#include "tools/values.h"

/* The field numbers of opentelemetry/proto: trace, common and resource, all v1. */
enum {
    TRACES_RESOURCE_SPANS = 1,
    RESOURCE_SPANS_RESOURCE = 1,
    RESOURCE_SPANS_SCOPE_SPANS = 2,
    RESOURCE_ATTRIBUTE = 1,
    SCOPE_SPANS_SCOPE = 1,
    SCOPE_SPANS_SPAN = 2,
    SCOPE_NAME = 1,
    SCOPE_VERSION = 2,

    SPAN_TRACE_ID = 1,
    SPAN_ID = 2,
    SPAN_PARENT_ID = 4,
    SPAN_NAME = 5,
    SPAN_KIND = 6,
    SPAN_START = 7,
    SPAN_END = 8,
    SPAN_ATTRIBUTE = 9,
    SPAN_EVENT = 11,
    SPAN_DROPPED_EVENTS = 12,
    SPAN_LINK = 13,
    SPAN_DROPPED_LINKS = 14,
    SPAN_STATUS = 15,
    SPAN_EVENT_TIME = 1,
    SPAN_EVENT_NAME = 2,
    SPAN_EVENT_ATTRIBUTE = 3,
    LINK_TRACE_ID = 1,
    LINK_SPAN_ID = 2,
    SPAN_STATUS_MESSAGE = 2,
    SPAN_STATUS_CODE = 3,

    PAIR_KEY = 1,
    PAIR_VALUE = 2,
    VALUE_STRING = 1,
    VALUE_BOOL = 2,
    VALUE_INT = 3,
    VALUE_DOUBLE = 4,
    VALUE_BYTES = 7,
};

enum {
    SPAN_KIND_INTERNAL = 1,
    SPAN_STATUS_CODE_ERROR = 2,
};

enum {
    FRAMING_ROOM = 128, /* for the tags, sizes and numbers of any one member */
    MOST_GATHERED = 4 << 20,
};

struct otlp_batch {
    const struct tbus_process *process;
    struct buffer spans;
};

static char *room_in(struct buffer *buffer, size_t size)
{
    return (char *)buffer_room(buffer, FRAMING_ROOM + size);
}

static void commit(struct buffer *buffer, const char *end)
{
    buffer->size = (size_t)(end - (const char *)buffer->data);
}

static size_t pair_room(const struct tbus_field_value *value)
{
    return FRAMING_ROOM + pb_text_room(value->name) + value_room(value);
}

static char *put_string(char *at, uint32_t field, const struct tbus_field_value *value)
{
    char *text = pb_open(at, field);
    return pb_close(text, put_bare_value(text, value));
}

static char *put_any_value(char *at, const struct tbus_field_value *value)
{
    switch (value->type) {
    case TBUS_TYPE_I64:
        return pb_integer(at, VALUE_INT, value->number.u64);
    case TBUS_TYPE_U64:
        if (value->number.u64 > INT64_MAX)
            break; /* its integers have a sign */
        return pb_integer(at, VALUE_INT, value->number.u64);
    case TBUS_TYPE_F64:
        return pb_fixed(at, VALUE_DOUBLE, value->number.u64);
    case TBUS_TYPE_BOOL:
        return pb_integer(at, VALUE_BOOL, value->number.u64 != 0);
    case TBUS_TYPE_BYTES:
        return value->data ? pb_bytes(at, VALUE_BYTES, value->data, value->size) : at;
    case TBUS_TYPE_STR:
        if (!value->data)
            return at;
        break;
    case TBUS_TYPE_PTR:
    case TBUS_TYPE_FUNCTION:
        break;
    }
    return put_string(at, VALUE_STRING, value);
}

static char *put_pair(char *at, uint32_t field, const struct tbus_field_value *value)
{
    char *pair = pb_open(at, field);
    char *any = pb_open(pb_text(pair, PAIR_KEY, value->name), PAIR_VALUE);
    return pb_close(pair, pb_close(any, put_any_value(any, value)));
}

static void add_pair(struct buffer *buffer, uint32_t field, const struct tbus_field_value *value)
{
    commit(buffer, put_pair(room_in(buffer, pair_room(value)), field, value));
}

void otlp_add_identity(struct buffer *span, const char *name, struct otlp_span_id id, int64_t start,
                       int64_t end)
{
    char *at = pb_bytes(room_in(span, pb_text_room(name)), SPAN_ID, &id, sizeof id);
    at = pb_integer(pb_text(at, SPAN_NAME, name), SPAN_KIND, SPAN_KIND_INTERNAL);
    commit(span, pb_fixed(pb_fixed(at, SPAN_START, (uint64_t)start), SPAN_END, (uint64_t)end));
}

void otlp_add_parent(struct buffer *span, struct otlp_span_id parent)
{
    commit(span, pb_bytes(room_in(span, 0), SPAN_PARENT_ID, &parent, sizeof parent));
}

void otlp_add_attribute(struct buffer *span, const struct tbus_field_value *value)
{
    add_pair(span, SPAN_ATTRIBUTE, value);
}

void otlp_add_event(struct buffer *span, int64_t time, const char *name,
                    const struct tbus_field_value *attributes, size_t attribute_count)
{
    size_t room = pb_text_room(name);
    for (size_t i = 0; i < attribute_count; i++)
        room += pair_room(&attributes[i]);
    char *event = pb_open(room_in(span, room), SPAN_EVENT);
    char *at = pb_text(pb_fixed(event, SPAN_EVENT_TIME, (uint64_t)time), SPAN_EVENT_NAME, name);
    for (size_t i = 0; i < attribute_count; i++)
        at = put_pair(at, SPAN_EVENT_ATTRIBUTE, &attributes[i]);
    commit(span, pb_close(event, at));
}

void otlp_add_link(struct buffer *span, struct otlp_trace_id trace, struct otlp_span_id id)
{
    char *link = pb_open(room_in(span, 0), SPAN_LINK);
    char *at = pb_bytes(link, LINK_TRACE_ID, &trace, sizeof trace);
    commit(span, pb_close(link, pb_bytes(at, LINK_SPAN_ID, &id, sizeof id)));
}

void otlp_add_dropped(struct buffer *span, uint32_t events, uint32_t links)
{
    char *at = room_in(span, 0);
    at = events ? pb_integer(at, SPAN_DROPPED_EVENTS, events) : at;
    commit(span, links ? pb_integer(at, SPAN_DROPPED_LINKS, links) : at);
}

void otlp_add_error(struct buffer *span, const struct tbus_field_value *message)
{
    char *status = pb_open(room_in(span, value_room(message)), SPAN_STATUS);
    char *at = put_string(status, SPAN_STATUS_MESSAGE, message);
    commit(span, pb_close(status, pb_integer(at, SPAN_STATUS_CODE, SPAN_STATUS_CODE_ERROR)));
}

static void add_resource_text(struct buffer *resource, const char *name, const char *text)
{
    add_pair(resource, RESOURCE_ATTRIBUTE,
             &(struct tbus_field_value){name, TBUS_TYPE_STR, .data = text, .size = strlen(text)});
}

static void write_batch(struct output *out, struct otlp_batch *batch)
{
    const struct tbus_process *process = batch->process;
    struct buffer resource = {0};
    add_resource_text(&resource, "service.name", process->name);
    add_resource_text(&resource, "service.instance.id", process_id_text(process).text);
    add_resource_text(&resource, "host.name", process->host);
    add_pair(&resource, RESOURCE_ATTRIBUTE,
             &(struct tbus_field_value){"process.pid", TBUS_TYPE_U64, .number.u64 = process->pid});

    char *all = pb_open(output_room(out, FRAMING_ROOM + resource.size + batch->spans.size),
                        TRACES_RESOURCE_SPANS);
    char *at = pb_bytes(all, RESOURCE_SPANS_RESOURCE, resource.data, resource.size);
    char *scoped = pb_open(at, RESOURCE_SPANS_SCOPE_SPANS);
    char *scope = pb_open(scoped, SCOPE_SPANS_SCOPE);
    at = pb_text(pb_text(scope, SCOPE_NAME, "tracebus"), SCOPE_VERSION, TRACEBUS_VERSION);
    at = mempcpy(pb_close(scope, at), batch->spans.data, batch->spans.size);
    output_commit(out, pb_close(all, pb_close(scoped, at)));
    buffer_free(&resource);
    buffer_free(&batch->spans);
}

static void write_batches(struct otlp_writer *writer)
{
    for (size_t i = 0; i < writer->batches.count; i++)
        if (writer->batches.items[i].spans.size > 0)
            write_batch(writer->out, &writer->batches.items[i]);
    writer->gathered = 0;
}

void otlp_write_span(struct otlp_writer *writer, const struct tbus_process *process,
                     struct otlp_trace_id trace, const struct buffer *span)
{
    struct otlp_batch *batch =
        array_at(&writer->batches, ((const struct timeline_process *)process)->index);
    batch->process = process;
    char *body = pb_open(room_in(&batch->spans, span->size), SCOPE_SPANS_SPAN);
    char *at = pb_bytes(body, SPAN_TRACE_ID, &trace, sizeof trace);
    commit(&batch->spans, pb_close(body, mempcpy(at, span->data, span->size)));
    writer->gathered += span->size;
    if (writer->gathered > MOST_GATHERED)
        write_batches(writer);
}

void otlp_finish(struct otlp_writer *writer)
{
    write_batches(writer);
    free(writer->batches.items);
}
