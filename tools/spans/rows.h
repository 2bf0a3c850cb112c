/* The rows of `tracebus spans`, and their formats. */
#ifndef TOOLS_SPANS_ROWS_H
#define TOOLS_SPANS_ROWS_H

#include "libanalysis/fields.h"
#include "libanalysis/spans.h"
#include "tools/output.h"

struct span_row {
    const struct span *span;
    const char *parent; /* its name, or NULL */
    const struct field_list *fields;
};

struct row_printer;

/* In the order of --format. */
enum row_format {
    ROWS_TEXT = 1,
    ROWS_JSONL,
    ROWS_CSV,
};

/* A printer serves the spans of one input. */
struct row_printer *row_printer_new(enum row_format format,
                                    const struct tbus_reader_totals *totals);
void row_print_heading(const struct row_printer *printer, struct output *out);
/* Appends the row's line to `text`. */
void row_print(struct row_printer *printer, const struct span_row *row, struct buffer *text);
void row_printer_free(struct row_printer *printer);

#endif
