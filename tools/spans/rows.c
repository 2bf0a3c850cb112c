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
    uint32_t number;
    const char *process_name;
    char name[TBUS_THREAD_NAME_SIZE];
    struct label label;
};

struct row_printer {
    struct output *out;
    enum row_format format;
    enum tbus_timebase clock;
    size_t time_width;
    struct thread_label threads[KNOWN_THREADS];
};

static const char *kind_of(const struct span_row *row)
{
    static const char *const kinds[] = {[SPAN_NESTED] = "span",
                                        [SPAN_BACKDATED] = "span",
                                        [SPAN_ASYNC] = "async",
                                        [SPAN_FLOW] = "flow"};
    return kinds[row->type];
}

static bool has_id(const struct span_row *row)
{
    return row->type == SPAN_ASYNC || row->type == SPAN_FLOW;
}

static void label_thread(const struct row_printer *printer, const struct span_row *row,
                         struct label *label)
{
    const struct tbus_process *process = &row->process;
    struct tbus_thread thread = {process, row->thread_name, row->thread_number, row->tid};
    if (printer->format == ROWS_JSONL) {
        label_json_ids(label, &thread);
        label_json_names(label, &thread);
    } else if (printer->format == ROWS_CSV) {
        label_csv_thread(label, &thread);
    } else {
        label_text_names(label, &thread, printer->clock);
        label_printf(label, " %" PRIu32 "/%" PRIu32, process->pid, row->tid);
        label_printf(label, "%*s",
                     label->columns < THREAD_WIDTH ? THREAD_WIDTH - (int)label->columns : 0, "");
    }
}

static const struct label *thread_label(struct row_printer *printer, const struct span_row *row)
{
    struct thread_label *known =
        &printer->threads[(row->process.id + row->thread_number) % KNOWN_THREADS];
    if (known->process != row->process.id || known->number != row->thread_number ||
        known->process_name != row->process.name || strcmp(known->name, row->thread_name) != 0) {
        label_free(&known->label);
        *known = (struct thread_label){row->process.id, row->thread_number, row->process.name};
        memcpy(known->name, row->thread_name, sizeof known->name);
        label_thread(printer, row, &known->label);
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
    at = put_name(put_text(at, "{\"name\":"), put_json, row->site->name);
    at = put_text(put_text(at, ",\"kind\":\""), kind_of(row));
    at = put_i64(put_text(at, "\",\"start\":"), row->start);
    at = put_i64(put_text(at, ",\"dur\":"), row->duration);
    at = put_i64(put_text(at, ",\"self\":"), row->self);
    at = put_text(at, ",\"off_cpu\":");
    at = row->off_cpu < 0 ? put_text(at, "null") : put_i64(at, row->off_cpu);
    at = put_text(at, ",\"incomplete\":");
    at = row->flaws ? put_name(at, put_json, flaw_name(row->flaws)) : put_text(at, "null");
    at = put_text(at, row->holds_loss ? ",\"holds_loss\":true" : ",\"holds_loss\":false");
    at = put_u64(put_text(at, ",\"depth\":"), row->depth);
    at = put_text(at, ",\"parent\":");
    at = row->parent ? put_name(at, put_json, row->parent) : put_text(at, "null");
    at = put_label(at, thread);
    if (has_id(row)) {
        at = put_u64(put_text(at, ",\"id\":"), row->id);
        at = put_text(put_id_key(put_text(at, ",\"id_key\":\""), row->id), "\"");
    }
    if (row->task) {
        at = put_id_key(put_text(at, ",\"task\":\""), row->task);
        at = put_i64(put_text(at, "\",\"suspended\":"), row->suspended);
    }
    return put_text(put_json_object(put_text(at, ",\"fields\":"), &row->fields), "}");
}

#define CSV_HEADING                                                                                \
    "name,kind,start,dur,self,off_cpu,incomplete,holds_loss,depth,parent,host,process,thread,pid," \
    "tid,process_name,thread_name,id,id_key,task,suspended,fields\n"

static char *put_csv_row(char *at, const struct span_row *row, const struct label *thread)
{
    at = put_text(put_name(at, put_csv, row->site->name), ",");
    at = put_text(put_text(at, kind_of(row)), ",");
    at = put_text(put_i64(at, row->start), ",");
    at = put_text(put_i64(at, row->duration), ",");
    at = put_text(put_i64(at, row->self), ",");
    at = put_text(row->off_cpu < 0 ? at : put_i64(at, row->off_cpu), ",");
    at = row->flaws ? put_name(at, put_csv, flaw_name(row->flaws)) : at;
    at = put_text(put_u64(put_text(at, row->holds_loss ? ",true," : ",false,"), row->depth), ",");
    at = put_label(row->parent ? put_name(at, put_csv, row->parent) : at, thread);
    at = has_id(row) ? put_id_key(put_text(put_u64(at, row->id), ","), row->id) : put_text(at, ",");
    at = put_text(at, ",");
    at = row->task ? put_i64(put_text(put_id_key(at, row->task), ","), row->suspended)
                   : put_text(at, ",");
    char *fields = put_text(at, ",\"");
    return put_text(double_quotes(fields, put_json_object(fields, &row->fields)), "\"");
}

static char *put_right(char *at, struct number_text text, size_t width)
{
    size_t size = strlen(text.text), padding = size < width ? width - size : 0;
    return put_text(put_text((char *)memset(at, ' ', padding) + padding, text.text), "  ");
}

static char *put_text_row(const struct row_printer *printer, char *at, const struct span_row *row,
                          const struct label *thread)
{
    at = put_right(at, time_text(row->start, printer->clock), printer->time_width);
    at = put_right(at, duration_text(row->duration), DURATION_WIDTH);
    at = put_right(at, duration_text(row->self), DURATION_WIDTH);
    at = put_right(at, row->off_cpu < 0 ? (struct number_text){"-"} : duration_text(row->off_cpu),
                   DURATION_WIDTH);
    at = put_name(put_text(put_label(at, thread), "  "), put_visible, row->site->name);
    if (has_id(row))
        at = put_u64(put_text(at, " id="), row->id);
    for (size_t i = 0; i < row->fields.values.count; i++) {
        const struct tbus_field_value *value = &row->fields.values.items[i];
        at = put_text_value(put_text(put_name(put_text(at, " "), put_visible, value->name), "="),
                            value);
    }
    if (row->flaws)
        at = put_text(put_text(put_text(at, " (incomplete: "), flaw_name(row->flaws)), ")");
    return row->holds_loss ? put_text(at, " (events were lost in it)") : at;
}

void row_print(struct row_printer *printer, const struct span_row *row)
{
    const struct label *thread = thread_label(printer, row);
    size_t names = strlen(row->site->name) + (row->parent ? strlen(row->parent) : 0);
    size_t room = ROW_ROOM + thread->size + escape_room(names);
    for (size_t i = 0; i < row->fields.values.count; i++) {
        const struct tbus_field_value *value = &row->fields.values.items[i];
        room += escape_room(strlen(value->name)) + value_room(value);
    }
    char *at = output_room(printer->out, room);
    if (printer->format == ROWS_JSONL)
        at = put_jsonl(at, row, thread);
    else if (printer->format == ROWS_CSV)
        at = put_csv_row(at, row, thread);
    else
        at = put_text_row(printer, at, row, thread);
    output_commit(printer->out, put_text(at, "\n"));
}

struct row_printer *row_printer_new(struct output *out, enum row_format format,
                                    const struct tbus_reader_totals *totals)
{
    struct row_printer *printer = xcalloc(1, sizeof *printer);
    printer->out = out;
    printer->format = format;
    printer->clock = totals->clock;
    printer->time_width = strlen(time_text(totals->last, totals->clock).text);
    if (format == ROWS_CSV) {
        output_text(out, CSV_HEADING);
    } else if (format == ROWS_TEXT) {
        output_style(out, STYLE_BOLD);
        output_printf(out, "%*s  %*s  %*s  %*s  %-*s  name", (int)printer->time_width, "start",
                      DURATION_WIDTH, "dur", DURATION_WIDTH, "self", DURATION_WIDTH, "off_cpu",
                      THREAD_WIDTH, "thread");
        output_style(out, STYLE_RESET);
        output_char(out, '\n');
    }
    return printer;
}

void row_printer_free(struct row_printer *printer)
{
    for (size_t i = 0; i < KNOWN_THREADS; i++)
        label_free(&printer->threads[i].label);
    free(printer);
}
