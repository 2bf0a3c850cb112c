#include "libanalysis/fields.h"

#include <ctype.h>
#include <errno.h>
#include <strings.h>

const struct tbus_field_value *field_list_find(const struct field_list *list, const char *name)
{
    for (size_t i = 0; i < list->values.count; i++)
        if (strcmp(list->values.items[i].name, name) == 0)
            return &list->values.items[i];
    return NULL;
}

/* The buffer holds the values' text in order, and may have moved. */
static void point_into_text(struct field_list *list)
{
    const char *at = (const char *)buffer_room(&list->text, 0) - list->text.size;
    for (size_t i = 0; i < list->values.count; i++) {
        struct tbus_field_value *value = &list->values.items[i];
        if (value->data) {
            value->data = at;
            at += value->size;
        }
    }
}

/* Returns whether it added text, which the value does not point to yet. */
static bool add_value(struct field_list *list, const struct tbus_field_value *value)
{
    if (field_list_find(list, value->name))
        return false;
    *array_push(&list->values) = *value;
    if (value->data)
        buffer_append(&list->text, value->data, value->size);
    return value->data;
}

void field_list_add(struct field_list *list, const struct tbus_event *event)
{
    bool added_text = false;
    for (uint32_t i = 0; event && i < event->site->field_count; i++) {
        struct tbus_field_value value = tbus_event_field(event, i);
        added_text |= add_value(list, &value);
    }
    if (added_text)
        point_into_text(list);
}

void field_list_merge(struct field_list *list, const struct field_list *more)
{
    for (size_t i = 0; i < more->values.count; i++)
        add_value(list, &more->values.items[i]);
    point_into_text(list);
}

void field_list_clear(struct field_list *list)
{
    list->values.count = 0;
    list->text.size = 0;
}

void field_list_free(struct field_list *list)
{
    free(list->values.items);
    buffer_free(&list->text);
    *list = (struct field_list){0};
}

/* Decimal, or hexadecimal after 0x or x. A leading zero does not mean octal. */
static bool parse_integer(const char *text, __int128 *integer)
{
    bool negative = *text == '-';
    text += negative || *text == '+';
    char *end;
    errno = 0;
    bool hex = *text == 'x' || strncasecmp(text, "0x", 2) == 0;
    text += *text == 'x';
    *integer = strtoull(text, &end, hex ? 16 : 10);
    if (negative)
        *integer = -*integer;
    return isxdigit((unsigned char)*text) && !*end && !errno;
}

struct field_condition field_condition_of(const char *name, const char *value)
{
    struct field_condition condition = {.name = name, .text = value};
    char *end;
    condition.is_integer = parse_integer(value, &condition.integer);
    condition.real = strtod(value, &end);
    condition.is_real = end != value && !*end;
    condition.truth = strcasecmp(value, "true") == 0 || strcmp(value, "1") == 0;
    condition.is_truth =
        condition.truth || strcasecmp(value, "false") == 0 || strcmp(value, "0") == 0;
    return condition;
}

static bool equals_hex(const struct tbus_field_value *bytes, const char *text)
{
    if (strlen(text) != 2 * bytes->size)
        return false;
    for (size_t i = 0; i < 2 * bytes->size; i++) {
        unsigned digit = (uint8_t)bytes->data[i / 2] >> (i % 2 ? 0 : 4) & 15;
        if (tolower((unsigned char)text[i]) != "0123456789abcdef"[digit])
            return false;
    }
    return true;
}

static bool has_value(const struct tbus_field_value *value, const struct field_condition *wanted)
{
    switch (value->type) {
    case TBUS_TYPE_I64:
        return wanted->is_integer && wanted->integer == value->number.i64;
    case TBUS_TYPE_U64:
    case TBUS_TYPE_PTR:
    case TBUS_TYPE_FUNCTION:
        return wanted->is_integer && wanted->integer == value->number.u64;
    case TBUS_TYPE_F64:
        return wanted->is_real && wanted->real == value->number.f64;
    case TBUS_TYPE_BOOL:
        return wanted->is_truth && wanted->truth == (value->number.u64 != 0);
    case TBUS_TYPE_STR:
        return value->data && strlen(wanted->text) == value->size &&
               memcmp(wanted->text, value->data, value->size) == 0;
    case TBUS_TYPE_BYTES:
        return value->data && equals_hex(value, wanted->text);
    }
    return false;
}

bool field_conditions_hold(const condition_list *conditions, const struct field_list *list)
{
    for (size_t i = 0; i < conditions->count; i++) {
        const struct tbus_field_value *value = field_list_find(list, conditions->items[i].name);
        if (!value || !has_value(value, &conditions->items[i]))
            return false;
    }
    return true;
}
