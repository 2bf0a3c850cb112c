/* The fields of a span, kept beyond its events, and conditions on them. */
#ifndef LIBANALYSIS_FIELDS_H
#define LIBANALYSIS_FIELDS_H

#include "common/buffer.h"
#include "libsegment/reader/timeline.h"

/* Empty when zeroed. The names last as long as the input, and the text as long as the list. */
struct field_list {
    ARRAY(struct tbus_field_value) values;
    struct buffer text;
};

/* Copies the fields of an event, which may be NULL. Of two with one name, the earlier stays. */
void field_list_add(struct field_list *list, const struct tbus_event *event);
void field_list_merge(struct field_list *list, const struct field_list *more);

/* NULL if there is none of that name. */
const struct tbus_field_value *field_list_find(const struct field_list *list, const char *name);

/* Empties the list, and keeps its memory. */
void field_list_clear(struct field_list *list);
void field_list_free(struct field_list *list);

/* FIELD=VALUE. The field's type decides whether VALUE is read as text, a number or a truth. */
struct field_condition {
    const char *name, *text; /* the caller's */
    bool is_integer, is_real, is_truth;
    __int128 integer;
    double real;
    bool truth;
};

typedef ARRAY(struct field_condition) condition_list;

struct field_condition field_condition_of(const char *name, const char *value);

/* Whether the list has each of those fields, with that value. */
bool field_conditions_hold(const condition_list *conditions, const struct field_list *list);

#endif
