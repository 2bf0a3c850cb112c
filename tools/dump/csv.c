/* dump --format csv: the same columns for every kind, and the fields as JSON in one of them. */
#include "tools/dump/dump.h"
#include "tools/values.h"

static void start(struct dump *dump)
{
    output_text(&dump->out,
                "ts,host,process,thread,pid,tid,process_name,thread_name,cpu,kind,name,"
                "start,dur,value,id,preempted,count,reason,trigger,frames,fields,id_key\n");
}

static void label_thread(struct dump *dump, const struct tbus_thread *thread,
                         struct thread_labels *labels)
{
    label_csv_thread(&labels->ids, thread);
}

static void label_site(struct dump *dump, const struct tbus_event *event,
                       struct site_labels *labels)
{
    label_printf(&labels->title, ",%s,", kind_name(event->kind));
    label_escape(&labels->title, put_csv, event->site->name);
    label_printf(&labels->title, ",");
    label_json_keys(event->site, labels->keys);
}

static char *put_counter(char *at, const struct tbus_event *event)
{
    struct tbus_field_value value = counter_value(event);
    char *end = put_text_value(at, &value);
    /* Unlike a negative number, this would be a formula. */
    bool minus_infinity = at[0] == '-' && at[1] == 'I';
    return minus_infinity ? put_text(at, "'-Infinity") : end;
}

static char *put_loss(char *at, const struct tbus_event *event)
{
    at = put_text(put_i64(at, event->as.lost.start), ",,,,,");
    if (event->as.lost.count != TBUS_COUNT_UNKNOWN)
        at = put_u64(at, event->as.lost.count);
    return put_text(put_text(put_text(at, ","), loss_name(event->as.lost.reason)), ",");
}

/* The cells start, dur, value, id, preempted, count and reason, each with its comma. */
static char *put_operands(char *at, const struct tbus_event *event)
{
    switch (tbus_kind_traits(event->kind)->operands) {
    case TBUS_OPERANDS_PERIOD:
        at = put_text(put_i64(at, event->as.span.start), ",");
        return put_text(put_i64(at, event->as.span.duration), ",,,,,,");
    case TBUS_OPERANDS_VALUE:
        return put_text(put_counter(put_text(at, ",,"), event), ",,,,,");
    case TBUS_OPERANDS_ID:
        return put_text(put_u64(put_text(at, ",,,"), event->as.id), ",,,,");
    case TBUS_OPERANDS_PREEMPTED:
        return put_text(at, event->as.preempted ? ",,,,true,,," : ",,,,false,,,");
    case TBUS_OPERANDS_FRAMES:
    case TBUS_OPERANDS_NONE:
        break;
    }
    return event->kind == TBUS_KIND_LOST ? put_loss(at, event) : put_text(at, ",,,,,,,");
}

/* The cell starts with a bracket, and so is no formula. A cut stack ends in null. */
static char *put_frames(char *at, const struct stack *stack)
{
    char *frames = put_text(at, "\"");
    at = put_json_stack(frames, stack);
    if (stack->cut)
        at = put_text(at - 1, stack->frames.count ? ",null]" : "null]");
    return put_text(double_quotes(frames, at), "\"");
}

static char *put_line(struct dump *dump, char *at, const struct line *line)
{
    const struct tbus_event *event = line->event;
    at = put_label(put_i64(at, event->ts), &line->thread->ids);
    if (event->cpu >= 0)
        at = put_u64(at, (uint64_t)event->cpu);
    at = put_operands(put_label(at, &line->site->title), event);
    at = timeline_site(event)->trigger ? put_text(at, "true,") : put_text(at, ",");
    at = put_text(line->stack ? put_frames(at, line->stack) : at, ",");
    /* There is room to double the quotes: \"" is shorter than the longest escape. */
    char *fields = put_text(at, "\"");
    bool any_cut = false;
    at = put_text(double_quotes(fields, put_json_fields(fields, line, &any_cut)), "\",");
    if (tbus_kind_traits(event->kind)->operands == TBUS_OPERANDS_ID)
        at = put_id_key(at, event->as.id);
    return put_text(at, "\n");
}

const struct dump_format dump_csv = {
    .start = start,
    .label_thread = label_thread,
    .label_site = label_site,
    .put_line = put_line,
};
