/* How every command spells the parts of an event. The put_*() work as in common/number.h. */
#ifndef TOOLS_VALUES_H
#define TOOLS_VALUES_H

#include <tracebus/reader.h>

#include "tools/output.h"

/* Follows text or bytes that did not fit their event. */
#define CUT_MARK "\xe2\x80\xa6"

/* "mark", "flow_begin" */
const char *kind_name(enum tbus_kind kind);

/* The worst of a span's flaws, of which it must have one: "no end". */
const char *flaw_name(unsigned flaws);

/* One word for scripts, such as "full", and a phrase for people. */
const char *loss_name(enum tbus_loss reason);
const char *loss_description(enum tbus_loss reason);

static inline struct tbus_field_value counter_value(const struct tbus_event *counter)
{
    return (struct tbus_field_value){.type = counter->as.counter.type,
                                     .number = counter->as.counter.value};
}

/* The room that a field's value needs, in either form. */
static inline size_t value_room(const struct tbus_field_value *value)
{
    return NUMBER_ROOM + escape_room(value->size);
}

/* Pointers are "0x..." and bytes are strings of hex digits. Absent text is null. */
char *put_json_value(char *at, const struct tbus_field_value *value);

/* For a terminal. Text is quoted. */
char *put_text_value(char *at, const struct tbus_field_value *value);

/* For a binary format. Text is not quoted, and keeps its controls. */
char *put_bare_value(char *at, const struct tbus_field_value *value);

/* What one of those writes, as a string that the caller frees. */
char *spell_value(const struct tbus_field_value *value,
                  char *(*put)(char *at, const struct tbus_field_value *value));

/* A number, or a string for NaN and the infinities. */
char *put_json_f64(char *at, double value);

/* Doubles the quotes in JSON, which is all that a quoted CSV cell needs. There must be room. */
char *double_quotes(char *start, char *end);

/* An id as text that no data tool takes for a number: "x00000000000004d2". */
char *put_id_key(char *at, uint64_t id);

/* `id` and, if it is large, `id_text` and `id_key`, each after a comma. Needs 3 * NUMBER_ROOM. */
char *put_json_id(char *at, uint64_t id);

/* The opaque ids, "9f2c" and "9f2c.2", without quotes. */
char *put_process_id(char *at, const struct tbus_process *process);
char *put_thread_id(char *at, const struct tbus_thread *thread);
struct number_text process_id_text(const struct tbus_process *process);
struct number_text thread_id_text(const struct tbus_thread *thread);

/* A time on the reader's clock as dump shows it, which --from and --to accept. */
char *put_time(char *at, int64_t ts, enum tbus_timebase clock);
struct number_text time_text(int64_t ts, enum tbus_timebase clock);

#endif
