/*
 * OpenTelemetry traces. Every span, async span and flow becomes a span, and this file decides its
 * parent and its trace.
 *
 * A span belongs to its parent's trace, unless it has a W3C traceparent or a flow arrives in it.
 * Both may happen after some of its children have closed. So a closed span waits with its parent
 * until that one's trace is "settled". That happens when something has to refer to it, when too
 * many spans wait, or when the outermost span closes. A settled span keeps its trace, and gets a
 * link instead.
 */
#include <ctype.h>
#include <sys/queue.h>
#include <xxhash.h>

#include "tools/export/causes.h"
#include "tools/export/formats.h"
#include "tools/export/otlp_writer.h"
#include "tools/values.h"

enum {
    MOST_WAITING = 100000, /* closed spans, in all */
    MOST_EVENTS = 128, /* of one span; and as many links. OpenTelemetry's SDKs have that limit */
};

struct otlp_span {
    STAILQ_ENTRY(otlp_span) next;
    STAILQ_HEAD(, otlp_span) waiting;
    const struct tbus_process *process;
    struct buffer body;
    struct field_list fields;
    struct otlp_span_id id, parent;
    struct otlp_trace_id trace; /* once it is settled */
    bool settled;
    bool has_parent;
    bool has_traceparent;
    uint32_t events, links;
    /* Where and when a flow was last seen. */
    const struct tbus_process *last_process;
    uint32_t last_thread;
    int64_t last_ts;
};

struct otlp_export {
    struct input *input;
    struct span_run *run;
    struct otlp_writer writer;
    struct slow_spans slow;
    int64_t wall_offset;
    size_t waiting;
    uint64_t written;
};

static void write_span(struct otlp_export *export, struct otlp_span *own,
                       struct otlp_trace_id trace)
{
    otlp_write_span(&export->writer, own->process, trace, &own->body);
    export->written++;
    buffer_free(&own->body);
    free(own);
}

static void settle_as(struct otlp_export *export, struct otlp_span *own, struct otlp_trace_id trace)
{
    own->trace = trace;
    own->settled = true;
    for (struct otlp_span *child; (child = STAILQ_FIRST(&own->waiting)); export->waiting--) {
        STAILQ_REMOVE_HEAD(&own->waiting, next);
        write_span(export, child, trace);
    }
}

static struct otlp_trace_id new_trace(struct otlp_span_id root)
{
    struct otlp_trace_id trace;
    XXH128_hash_t hash = XXH3_128bits(&root, sizeof root);
    hash.low64 |= 1; /* all zero is no id */
    memcpy(&trace, &hash, sizeof trace);
    return trace;
}

static struct otlp_span *own_of(const struct span *span)
{
    return span->user;
}

/* Settles a span, and those round it, in the trace that they have now. */
static struct otlp_trace_id settle(struct otlp_export *export, const struct span *span)
{
    const struct span *top = span;
    while (!own_of(top)->settled && top->parent)
        top = top->parent;
    if (!own_of(top)->settled) {
        own_of(top)->has_parent = false; /* if it had one, that closed in another trace */
        settle_as(export, own_of(top), new_trace(own_of(top)->id));
    }
    for (; span && span != top; span = span->parent)
        settle_as(export, own_of(span), own_of(top)->trace);
    return own_of(top)->trace;
}

static void add_link(struct otlp_span *own, struct otlp_trace_id trace, struct otlp_span_id id)
{
    if (own->links++ < MOST_EVENTS)
        otlp_add_link(&own->body, trace, id);
}

static void move_under(struct otlp_export *export, struct otlp_span *own,
                       struct otlp_trace_id trace, struct otlp_span_id parent)
{
    own->parent = parent;
    own->has_parent = true;
    settle_as(export, own, trace);
}

/* Takes the hex digits of an id, which may not be all zero, and the dash after them. */
static bool take_id(const char **text, uint8_t *bytes, size_t size)
{
    bool any = false;
    for (size_t i = 0; i < size; i++, *text += 2) {
        char digits[] = {(*text)[0], (*text)[1], '\0'};
        if (!isxdigit((unsigned char)digits[0]) || !isxdigit((unsigned char)digits[1]))
            return false;
        bytes[i] = (uint8_t)strtoul(digits, NULL, 16);
        any |= bytes[i] != 0;
    }
    return any && *(*text)++ == '-';
}

static bool parse_traceparent(const struct tbus_field_value *value, struct otlp_trace_id *trace,
                              struct otlp_span_id *parent)
{
    const size_t whole = sizeof "00-" + 2 * sizeof *trace + 2 * sizeof *parent + sizeof "-00" - 1;
    if (value->type != TBUS_TYPE_STR || !value->data)
        return false;
    const char *text = value->data, *end = text + value->size;
    while (text < end && isspace((unsigned char)*text))
        text++;
    if ((size_t)(end - text) < whole || text[2] != '-')
        return false;
    text += strlen("00-");
    return take_id(&text, trace->bytes, sizeof *trace) &&
           take_id(&text, parent->bytes, sizeof *parent);
}

static bool same_trace(struct otlp_trace_id a, struct otlp_trace_id b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

static void follow_traceparent(struct otlp_export *export, const struct span *span,
                               const struct tbus_event *event)
{
    struct otlp_span *own = own_of(span);
    for (uint32_t i = 0; i < event->site->field_count && !own->has_traceparent; i++) {
        struct tbus_field_value value = tbus_event_field(event, i);
        struct otlp_trace_id trace;
        struct otlp_span_id parent;
        if (strcmp(value.name, "traceparent") != 0 || !parse_traceparent(&value, &trace, &parent))
            continue;
        own->has_traceparent = true;
        const struct span *known = span;
        while (!own_of(known)->settled && known->parent)
            known = known->parent;
        if (own_of(known)->settled && same_trace(own_of(known)->trace, trace))
            settle(export, span); /* it only repeats what is known, and has a nearer parent */
        else if (own->settled)
            add_link(own, trace, parent);
        else
            move_under(export, own, trace, parent);
    }
}

static void take_fields(struct otlp_export *export, const struct span *span,
                        const struct tbus_event *event)
{
    if (!event)
        return;
    field_list_add(&own_of(span)->fields, event);
    follow_traceparent(export, span, event);
}

static struct tbus_field_value text_value(const char *name, const char *text)
{
    return (struct tbus_field_value){name, TBUS_TYPE_STR, .data = text, .size = strlen(text)};
}

static struct tbus_field_value number_value(const char *name, enum tbus_type type, uint64_t bits)
{
    return (struct tbus_field_value){name, type, .number.u64 = bits};
}

static void add_event(struct otlp_export *export, struct otlp_span *own,
                      const struct tbus_event *event)
{
    struct field_list fields = {0};
    if (own->events++ >= MOST_EVENTS)
        return;
    field_list_add(&fields, event);
    otlp_add_event(&own->body, event->ts + export->wall_offset, event->site->name,
                   fields.values.items, fields.values.count);
    field_list_free(&fields);
}

/*
 * The span in which a flow arrives gets a link to it. The outermost one that began only after the
 * flow was sent is work on that request, and so becomes its child.
 */
static void follow_flow(struct otlp_export *export, const struct span *flow,
                        const struct tbus_event *event)
{
    struct otlp_span *own = own_of(flow);
    const struct span *inside = spans_inside(export->run, timeline_thread(event));
    bool moved =
        event->thread->process != own->last_process || event->thread->number != own->last_thread;
    if (inside && moved && memcmp(&own_of(inside)->id, &own->parent, sizeof own->parent) != 0) {
        struct otlp_trace_id trace = settle(export, flow);
        const struct span *handler = NULL;
        for (const struct span *span = inside; span && span->start >= own->last_ts;
             span = span->parent)
            handler = span;
        add_link(own_of(inside), trace, own->id);
        if (handler && !own_of(handler)->settled)
            move_under(export, own_of(handler), trace, own->id);
    }
    own->last_process = event->thread->process;
    own->last_thread = event->thread->number;
    own->last_ts = event->ts;
}

static struct otlp_span *new_span(const struct tbus_thread *thread, int64_t start, uint64_t serial)
{
    struct otlp_span *own = xcalloc(1, sizeof *own);
    uint64_t parts[] = {thread->process->id, (uint64_t)start, serial};
    uint64_t id = XXH3_64bits(parts, sizeof parts) | 1; /* all zero is no id */
    memcpy(&own->id, &id, sizeof own->id);
    STAILQ_INIT(&own->waiting);
    own->process = own->last_process = thread->process;
    own->last_thread = thread->number;
    own->last_ts = start;
    return own;
}

static void opened(void *context, struct span *span, const struct tbus_event *begin)
{
    struct otlp_span *own = span->user = new_span(&span->thread->info, span->start, span->serial);
    own->has_parent = span->parent;
    if (span->parent)
        own->parent = own_of(span->parent)->id;
    take_fields(context, span, begin);
    if (span->parent && (span->type == SPAN_ASYNC || span->type == SPAN_FLOW))
        settle(context, span); /* its parent may close first */
}

static void stepped(void *context, struct span *flow, const struct tbus_event *step)
{
    add_event(context, own_of(flow), step);
    take_fields(context, flow, step);
    follow_flow(context, flow, step);
}

/* A field of the program's own has the first claim to a name. */
static void add_attribute(struct otlp_span *own, struct tbus_field_value value)
{
    if (!field_list_find(&own->fields, value.name))
        otlp_add_attribute(&own->body, &value);
}

static void add_own_attributes(struct otlp_export *export, const struct span *span)
{
    struct otlp_span *own = own_of(span);
    const struct tbus_site_info *site = &span->site->info;
    const char *cause = slow_spans_find(&export->slow, span);
    add_attribute(own, number_value("thread.id", TBUS_TYPE_U64, span->thread->info.tid));
    add_attribute(own, text_value("thread.name", span->thread->info.name));
    if (site->file && *site->file) {
        add_attribute(own, text_value("code.file.path", site->file));
        add_attribute(own, number_value("code.line.number", TBUS_TYPE_U64, site->line));
    }
    if (span->type == SPAN_ASYNC || span->type == SPAN_FLOW) {
        struct number_text key = {""};
        put_id_key(key.text, span->id);
        add_attribute(own, text_value("tracebus.id", key.text));
    }
    if (span->flaws)
        add_attribute(own, text_value("tracebus.incomplete", flaw_name(span->flaws)));
    if (span->holds_loss)
        add_attribute(own, number_value("tracebus.holds_loss", TBUS_TYPE_BOOL, true));
    if (cause)
        add_attribute(own, text_value("tracebus.cause", cause));
}

static void complete_body(struct otlp_export *export, const struct span *span)
{
    struct otlp_span *own = own_of(span);
    otlp_add_identity(&own->body, span->site->info.name, own->id, span->start + export->wall_offset,
                      span->end + export->wall_offset);
    if (own->has_parent)
        otlp_add_parent(&own->body, own->parent);
    for (size_t i = 0; i < own->fields.values.count; i++)
        otlp_add_attribute(&own->body, &own->fields.values.items[i]);
    add_own_attributes(export, span);
    const struct tbus_field_value *error = field_list_find(&own->fields, "error");
    if (error && (error->type == TBUS_TYPE_STR ? error->size > 0 : error->number.u64 != 0))
        otlp_add_error(&own->body, error);
    otlp_add_dropped(&own->body, own->events > MOST_EVENTS ? own->events - MOST_EVENTS : 0,
                     own->links > MOST_EVENTS ? own->links - MOST_EVENTS : 0);
    field_list_free(&own->fields);
}

static void closed(void *context, struct span *span, const struct tbus_event *end)
{
    struct otlp_export *export = context;
    struct otlp_span *own = own_of(span);
    take_fields(export, span, end);
    if (span->type == SPAN_FLOW && end)
        follow_flow(export, span, end);
    struct otlp_span *parent = span->parent ? own_of(span->parent) : NULL;
    bool waits = parent && !parent->settled && !own->settled && export->waiting < MOST_WAITING;
    if (!waits)
        settle(export, span);
    complete_body(export, span);
    if (!waits) {
        write_span(export, own, own->trace);
        return;
    }
    STAILQ_CONCAT(&parent->waiting, &own->waiting);
    STAILQ_INSERT_TAIL(&parent->waiting, own, next);
    export->waiting++;
}

static void write_loss(struct otlp_export *export, const struct tbus_event *loss)
{
    struct otlp_span *own = new_span(loss->thread, loss->ts, ~export->written);
    otlp_add_identity(&own->body, LOSS_EVENT_NAME, own->id,
                      loss_start_in_window(export->input, loss) + export->wall_offset,
                      loss->ts + export->wall_offset);
    add_attribute(own, number_value("thread.id", TBUS_TYPE_U64, loss->thread->tid));
    add_attribute(own, text_value("reason", loss_name(loss->as.lost.reason)));
    if (loss->as.lost.count != TBUS_COUNT_UNKNOWN)
        add_attribute(own, number_value("count", TBUS_TYPE_U64, loss->as.lost.count));
    write_span(export, own, new_trace(own->id));
}

static void other_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    if (loses_events(event)) {
        write_loss(context, event);
    } else if (span_extended_by(event, inside)) {
        take_fields(context, inside, event);
    } else if (inside && event->kind == TBUS_KIND_MARK && timeline_site(event)->counted) {
        add_event(context, own_of(inside), event);
        follow_traceparent(context, inside, event);
    }
}

void export_otlp(struct input *input, struct output *out, const struct export_choices *choices)
{
    struct otlp_export export = {.input = input, .writer.out = out};
    int64_t start = export_start(input);
    export.wall_offset = timeline_to_wall(input_reader(input), start) - start;
    if (!choices->no_causes)
        slow_spans_explain(&export.slow, input);
    spans_run(input, &(struct span_consumer){.context = &export,
                                             .opened = opened,
                                             .stepped = stepped,
                                             .closed = closed,
                                             .event = other_event,
                                             .spans_outlive_threads = true,
                                             .run = &export.run});
    otlp_finish(&export.writer);
    slow_spans_free(&export.slow);
    if (export.written == 0)
        say("no span to export; OTLP holds spans and flows, and the marks within them");
}
