/* The text that describes a CTF 1.8 trace. It must agree with the bytes that ctf.c writes. */
#ifndef TOOLS_EXPORT_CTF_METADATA_H
#define TOOLS_EXPORT_CTF_METADATA_H

#include <tracebus/reader.h>

#include "tools/output.h"

/* `wall_offset` is the wall-clock time at the clock's zero. */
void ctf_describe_trace(struct output *out, enum tbus_timebase clock, int64_t wall_offset);

/* An event class. Only the names and types of the fields matter. */
void ctf_describe_event(struct output *out, uint32_t id, const char *name,
                        const struct tbus_site_info *site, const struct tbus_field_value *fields,
                        size_t field_count);

#endif
