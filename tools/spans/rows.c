#include "tools/spans/rows.h"

#include <inttypes.h>

#include "tools/thread_labels.h"
#include "tools/values.h"

enum {
    ROW_ROOM = 1024, /* for all but the names and the fields */
    DURATION_WIDTH = 8,
    THREAD_WIDTH = 30,
    KNOWN_THREADS = 256,
};

/* What is printed of a thread is formatted once, for as long as it keeps its place here. */
struct thread_label {
    uint64_t process;
    uint32_t number, tid;
    const char *process_name;
    uint64_t name_serial;
    struct label label;
};

struct row_printer {
    enum row_format format;
    enum tbus_timebase clock;
    size_t time_width;
    struct thread_label threads[KNOWN_THREADS];
};

static const char *kind_of(const struct span *span)
{
    static const char *const kinds[] = {[SPAN_NESTED] = "span",
                                        [SPAN_BACKDATED] = "span",
                                        [SPAN_ASYNC] = "async",
                                        [SPAN_FLOW] = "flow"};
    return kinds[span->type];
}

static bool has_id(const struct span *span)
{
    return span->type == SPAN_ASYNC || span->type == SPAN_FLOW;
}

static void label_thread(const struct row_printer *printer, const struct tbus_thread *thread,
                         struct label *label)
{
    if (printer->format == ROWS_JSONL) {
        label_json_ids(label, thread);
        label_json_names(label, thread);
    } else if (printer->format == ROWS_CSV) {
        label_csv_thread(label, thread);
    } else {
        label_text_names(label, thread, printer->clock);
        label_printf(label, " %" PRIu32 "/%" PRIu32, thread->process->pid, thread->tid);
        label_printf(label, "%*s",
                     label->columns < THREAD_WIDTH ? THREAD_WIDTH - (int)label->columns : 0, "");
    }
}

static const struct label *thread_label(struct row_printer *printer,
                                        const struct timeline_thread *thread)
{
    const struct tbus_thread *info = &thread->info;
    const struct tbus_process *process = info->process;
    struct thread_label *known = &printer->threads[(process->id + info->number) % KNOWN_THREADS];
    if (known->process != process->id || known->number != info->number || known->tid != info->tid ||
        known->process_name != process->name || known->name_serial != thread->name_serial) {
        label_free(&known->label);
        *known = (struct thread_label){process->id, info->number, info->tid, process->name,
                                       thread->name_serial};
        label_thread(printer, info, &known->label);
    }
    return &known->label;
}

static char *put_name(char *at, char *(*put)(char *at, const char *text, size_t size),
                      const char *name)
{
    return put(at, name, strlen(name));
}

static char *put_json_object(char *at, const struct field_list *fields)
{
    *at++ = '{';
    for (size_t i = 0; i < fields->values.count; i++) {
        at = put_name(i > 0 ? put_text(at, ",") : at, put_json, fields->values.items[i].name);
        at = put_json_value(put_text(at, ":"), &fields->values.items[i]);
    }
    return put_text(at, "}");
}

static char *put_jsonl(char *at, const struct span_row *row, const struct label *thread)
{
    const struct span *span = row->span;
    at = put_name(put_text(at, "{\"name\":"), put_json, span->site->info.name);
    at = put_text(put_text(at, ",\"kind\":\""), kind_of(span));
    at = put_i64(put_text(at, "\",\"start\":"), span->start);
    at = put_i64(put_text(at, ",\"dur\":"), span->duration);
    at = put_i64(put_text(at, ",\"self\":"), span->self);
    at = put_text(at, ",\"off_cpu\":");
    at = span->off_cpu < 0 ? put_text(at, "null") : put_i64(at, span->off_cpu);
    at = put_text(at, ",\"incomplete\":");
    at = span->flaws ? put_name(at, put_json, flaw_name(span->flaws)) : put_text(at, "null");
    at = put_text(at, span->holds_loss ? ",\"holds_loss\":true" : ",\"holds_loss\":false");
    at = put_u64(put_text(at, ",\"depth\":"), span->depth);
    at = put_text(at, ",\"parent\":");
    at = row->parent ? put_name(at, put_json, row->parent) : put_text(at, "null");
    at = put_label(at, thread);
    if (has_id(span)) {
        at = put_u64(put_text(at, ",\"id\":"), span->id);
        at = put_text(put_id_key(put_text(at, ",\"id_key\":\""), span->id), "\"");
    }
    if (span->task) {
        at = put_id_key(put_text(at, ",\"task\":\""), span->task);
        at = put_i64(put_text(at, "\",\"suspended\":"), span->suspended);
    }
    return put_text(put_json_object(put_text(at, ",\"fields\":"), row->fields), "}");
}

#define CSV_HEADING                                                                                \
    "name,kind,start,dur,self,off_cpu,incomplete,holds_loss,depth,parent,host,process,thread,pid," \
    "tid,process_name,thread_name,id,id_key,task,suspended,fields\n"

static char *put_csv_row(char *at, const struct span_row *row, const struct label *thread)
{
    const struct span *span = row->span;
    at = put_text(put_name(at, put_csv, span->site->info.name), ",");
    at = put_text(put_text(at, kind_of(span)), ",");
    at = put_text(put_i64(at, span->start), ",");
    at = put_text(put_i64(at, span->duration), ",");
    at = put_text(put_i64(at, span->self), ",");
    at = put_text(span->off_cpu < 0 ? at : put_i64(at, span->off_cpu), ",");
    at = span->flaws ? put_name(at, put_csv, flaw_name(span->flaws)) : at;
    at = put_text(put_u64(put_text(at, span->holds_loss ? ",true," : ",false,"), span->depth), ",");
    at = put_label(row->parent ? put_name(at, put_csv, row->parent) : at, thread);
    at = has_id(span) ? put_id_key(put_text(put_u64(at, span->id), ","), span->id)
                      : put_text(at, ",");
    at = put_text(at, ",");
    at = span->task ? put_i64(put_text(put_id_key(at, span->task), ","), span->suspended)
                    : put_text(at, ",");
    char *fields = put_text(at, ",\"");
    return put_text(double_quotes(fields, put_json_object(fields, row->fields)), "\"");
}

/* Moves the text from `start` to `end` to the right of its column, and adds the gap after that. */
static char *align_right(char *start, const char *end, size_t width)
{
    size_t size = (size_t)(end - start);
    if (size < width) {
        memmove(start + width - size, start, size);
        memset(start, ' ', width - size);
    }
    return put_text(start + (size < width ? width : size), "  ");
}

static char *put_text_row(const struct row_printer *printer, char *at, const struct span_row *row,
                          const struct label *thread)
{
    const struct span *span = row->span;
    at = align_right(at, put_time(at, span->start, printer->clock), printer->time_width);
    at = align_right(at, put_duration(at, span->duration), DURATION_WIDTH);
    at = align_right(at, put_duration(at, span->self), DURATION_WIDTH);
    at = align_right(at, span->off_cpu < 0 ? put_text(at, "-") : put_duration(at, span->off_cpu),
                     DURATION_WIDTH);
    at = put_name(put_text(put_label(at, thread), "  "), put_visible, span->site->info.name);
    if (has_id(span))
        at = put_u64(put_text(at, " id="), span->id);
    for (size_t i = 0; i < row->fields->values.count; i++) {
        const struct tbus_field_value *value = &row->fields->values.items[i];
        at = put_text_value(put_text(put_name(put_text(at, " "), put_visible, value->name), "="),
                            value);
    }
    if (span->flaws)
        at = put_text(put_text(put_text(at, " (incomplete: "), flaw_name(span->flaws)), ")");
    return span->holds_loss ? put_text(at, " (events were lost in it)") : at;
}

void row_print(struct row_printer *printer, const struct span_row *row, struct buffer *text)
{
    const struct span *span = row->span;
    const struct label *thread = thread_label(printer, span->thread);
    size_t names = strlen(span->site->info.name) + (row->parent ? strlen(row->parent) : 0);
    size_t room = ROW_ROOM + thread->size + escape_room(names);
    for (size_t i = 0; i < row->fields->values.count; i++) {
        const struct tbus_field_value *value = &row->fields->values.items[i];
        room += escape_room(strlen(value->name)) + value_room(value);
    }
    char *at = (char *)buffer_room(text, room);
    if (printer->format == ROWS_JSONL)
        at = put_jsonl(at, row, thread);
    else if (printer->format == ROWS_CSV)
        at = put_csv_row(at, row, thread);
    else
        at = put_text_row(printer, at, row, thread);
    text->size = (size_t)((uint8_t *)put_text(at, "\n") - text->data);
}

struct row_printer *row_printer_new(enum row_format format, const struct tbus_reader_totals *totals)
{
    struct row_printer *printer = xcalloc(1, sizeof *printer);
    printer->format = format;
    printer->clock = totals->clock;
    printer->time_width = strlen(time_text(totals->last, totals->clock).text);
    return printer;
}

void row_print_heading(const struct row_printer *printer, struct output *out)
{
    if (printer->format == ROWS_CSV) {
        output_text(out, CSV_HEADING);
    } else if (printer->format == ROWS_TEXT) {
        output_style(out, STYLE_BOLD);
        output_printf(out, "%*s  %*s  %*s  %*s  %-*s  name", (int)printer->time_width, "start",
                      DURATION_WIDTH, "dur", DURATION_WIDTH, "self", DURATION_WIDTH, "off_cpu",
                      THREAD_WIDTH, "thread");
        output_style(out, STYLE_RESET);
        output_char(out, '\n');
    }
}

void row_printer_free(struct row_printer *printer)
{
    for (size_t i = 0; i < KNOWN_THREADS; i++)
        label_free(&printer->threads[i].label);
    free(printer);
}
