/* dump --format jsonl: an object a line. */
#include "tools/dump/dump.h"
#include "tools/values.h"

static void label_thread(struct dump *dump, const struct tbus_thread *thread,
                         struct thread_labels *labels)
{
    label_json_ids(&labels->ids, thread);
    label_json_names(&labels->names, thread);
    label_printf(&labels->names, "}\n");
}

void label_json_keys(const struct tbus_site_info *site, struct label *keys)
{
    for (uint32_t i = 0; i < site->field_count; i++) {
        label_printf(&keys[i], "%s", i > 0 ? "," : "");
        label_escape(&keys[i], put_json, site->fields[i].name);
        label_printf(&keys[i], ":");
    }
}

static void label_site(struct dump *dump, const struct tbus_event *event,
                       struct site_labels *labels)
{
    label_printf(&labels->title, ",\"kind\":\"%s\"", kind_name(event->kind));
    if (event->kind == TBUS_KIND_LOST)
        return;
    label_printf(&labels->title, ",\"name\":");
    label_escape(&labels->title, put_json, event->site->name);
    if (timeline_site(event)->trigger)
        label_printf(&labels->title, ",\"trigger\":true");
    label_json_keys(event->site, labels->keys);
}

char *put_json_fields(char *at, const struct line *line, bool *any_cut)
{
    *at++ = '{';
    for (uint32_t i = 0; i < line->event->site->field_count; i++) {
        struct tbus_field_value value = tbus_event_field(line->event, i);
        at = put_json_value(put_label(at, &line->site->keys[i]), &value);
        *any_cut |= value.cut;
    }
    *at++ = '}';
    return at;
}

static char *put_cut_names(char *at, const struct tbus_event *event, bool stack_cut)
{
    at = put_text(at, stack_cut ? ",\"cut\":[\"frames\"," : ",\"cut\":[");
    for (uint32_t i = 0; i < event->site->field_count; i++) {
        struct tbus_field_value value = tbus_event_field(event, i);
        if (value.cut)
            at = put_text(put_json(at, value.name, strlen(value.name)), ",");
    }
    return put_text(at - 1, "]");
}

static char *put_loss(char *at, const struct tbus_event *event)
{
    uint64_t count = event->as.lost.count;
    at = put_i64(put_text(at, ",\"start\":"), event->as.lost.start);
    at = put_text(at, ",\"count\":");
    at = count == TBUS_COUNT_UNKNOWN ? put_text(at, "null") : put_u64(at, count);
    at = put_text(at, ",\"reason\":\"");
    return put_text(put_text(at, loss_name(event->as.lost.reason)), "\"");
}

static char *put_operands(char *at, const struct tbus_event *event)
{
    switch (tbus_kind_traits(event->kind)->operands) {
    case TBUS_OPERANDS_PERIOD:
        at = put_i64(put_text(at, ",\"start\":"), event->as.span.start);
        return put_i64(put_text(at, ",\"dur\":"), event->as.span.duration);
    case TBUS_OPERANDS_VALUE: {
        struct tbus_field_value value = counter_value(event);
        return put_json_value(put_text(at, ",\"value\":"), &value);
    }
    case TBUS_OPERANDS_ID:
        return put_json_id(at, event->as.id);
    case TBUS_OPERANDS_PREEMPTED:
        return put_text(at, event->as.preempted ? ",\"preempted\":true" : ",\"preempted\":false");
    case TBUS_OPERANDS_FRAMES:
    case TBUS_OPERANDS_NONE:
        break;
    }
    return event->kind == TBUS_KIND_LOST ? put_loss(at, event) : at;
}

static char *put_sequence(char *at, const struct tbus_reader *reader)
{
    struct timeline_stored stored = timeline_stored(reader);
    const struct timeline_event *event = stored.event;
    at = put_u64(put_text(at, ",\"stream\":\""), stored.batch->source);
    at = put_u64(put_text(at, "."), stored.batch->stream);
    at = put_u64(put_text(at, "\",\"seq\":"), stored.written + stored.batch->from.dropped);
    at = put_i64(put_text(at, ",\"mono\":"), stored.monotonic);
    if (event->lost_ends)
        at = put_u64(put_text(at, ",\"lost_ends\":"), event->lost_ends);
    if (event->lost_begins)
        at = put_u64(put_text(at, ",\"lost_begins\":"), event->lost_begins);
    const struct timeline_site *site = timeline_site(&event->info);
    if (site->kind == TBUS_KIND_BEGIN || site->named)
        at = put_u64(put_text(at, ",\"stamp\":"),
                     site->named ? event->info.as.id : event->ticks & TBUS_STAMP_MASK);
    if (site->scoped || site->stray)
        at = put_text(at, site->stray ? ",\"scope\":\"stray\"" : ",\"scope\":\"own\"");
    return at;
}

static char *put_line(struct dump *dump, char *at, const struct line *line)
{
    const struct tbus_event *event = line->event;
    at = put_i64(put_text(at, "{\"ts\":"), event->ts);
    at = put_label(at, &line->thread->ids);
    if (event->cpu >= 0)
        at = put_u64(put_text(at, ",\"cpu\":"), (uint64_t)event->cpu);
    at = put_operands(put_label(at, &line->site->title), event);
    if (line->stack)
        at = put_json_stack(put_text(at, ",\"frames\":"), line->stack);
    bool stack_cut = line->stack && line->stack->cut, any_cut = stack_cut;
    if (event->kind != TBUS_KIND_LOST)
        at = put_json_fields(put_text(at, ",\"fields\":"), line, &any_cut);
    if (any_cut)
        at = put_cut_names(at, event, stack_cut);
    if (dump->sequence)
        at = put_sequence(at, dump->sequence);
    return put_label(at, &line->thread->names);
}

const struct dump_format dump_jsonl = {
    .label_thread = label_thread,
    .label_site = label_site,
    .put_line = put_line,
};
