/* The rows of `tracebus spans`, and their formats. */
#ifndef TOOLS_SPANS_ROWS_H
#define TOOLS_SPANS_ROWS_H

#include "libanalysis/fields.h"
#include "libanalysis/spans.h"
#include "tools/output.h"

/* All that is printed of a span. It points only to what lasts as long as the input. */
struct span_row {
    const struct tbus_site_info *site;
    const char *parent; /* its name, or NULL */
    struct tbus_process process;
    uint32_t thread_number, tid;
    char thread_name[TBUS_THREAD_NAME_SIZE];
    enum span_type type;
    unsigned flaws;
    bool holds_loss;
    uint32_t depth;
    uint64_t id, task;
    int64_t start, duration, self, off_cpu, suspended;
    struct field_list fields;
};

struct row_printer;

/* In the order of --format. */
enum row_format {
    ROWS_TEXT = 1,
    ROWS_JSONL,
    ROWS_CSV,
};

/* Prints the heading. */
struct row_printer *row_printer_new(struct output *out, enum row_format format,
                                    const struct tbus_reader_totals *totals);
void row_print(struct row_printer *printer, const struct span_row *row);
void row_printer_free(struct row_printer *printer);

#endif
