/* OpenTelemetry's protobuf messages for traces. The output is one TracesData. */
#ifndef TOOLS_EXPORT_OTLP_WRITER_H
#define TOOLS_EXPORT_OTLP_WRITER_H

#include "common/buffer.h"
#include "libsegment/reader/timeline.h"
#include "tools/output.h"

struct otlp_trace_id {
    uint8_t bytes[16];
};

struct otlp_span_id {
    uint8_t bytes[8];
};

/* Each of these appends members to the body of a Span. Times are on the wall clock. */
void otlp_add_identity(struct buffer *span, const char *name, struct otlp_span_id id, int64_t start,
                       int64_t end);
void otlp_add_parent(struct buffer *span, struct otlp_span_id parent);
void otlp_add_attribute(struct buffer *span, const struct tbus_field_value *value);
void otlp_add_event(struct buffer *span, int64_t time, const char *name,
                    const struct tbus_field_value *attributes, size_t attribute_count);
void otlp_add_link(struct buffer *span, struct otlp_trace_id trace, struct otlp_span_id id);
void otlp_add_dropped(struct buffer *span, uint32_t events, uint32_t links);
void otlp_add_error(struct buffer *span, const struct tbus_field_value *message);

/* Gathers spans by process, so that they share a resource. Ready when zeroed but for `out`. */
struct otlp_writer {
    struct output *out;
    ARRAY(struct otlp_batch) batches; /* by process */
    size_t gathered;
};

void otlp_write_span(struct otlp_writer *writer, const struct tbus_process *process,
                     struct otlp_trace_id trace, const struct buffer *span);

/* Writes the rest, and frees everything. */
void otlp_finish(struct otlp_writer *writer);

#endif
