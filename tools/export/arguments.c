#include "tools/export/arguments.h"

#include <string.h>

#include "tools/stack_text.h"
#include "tools/values.h"

void arguments_add_number(struct arguments *list, const char *name, enum tbus_type type,
                          uint64_t bits)
{
    list->items[list->count++] = (struct tbus_field_value){name, type, .number.u64 = bits};
}

void arguments_add_text(struct arguments *list, const char *name, const char *text)
{
    list->items[list->count++] =
        (struct tbus_field_value){name, TBUS_TYPE_STR, .data = text, .size = strlen(text)};
}

void arguments_add_fields(struct arguments *list, const struct tbus_event *event)
{
    for (size_t i = 0; i < event->site->field_count; i++)
        list->items[list->count++] = tbus_event_field(event, i);
}

void arguments_add_stack(struct arguments *list, const struct stack *stack)
{
    char *text = (char *)buffer_room(&list->frames, stack_room(stack));
    *put_text_stack(text, stack, "\n") = '\0';
    arguments_add_text(list, "tracebus.frames", text);
}

static bool has_field(const struct tbus_site_info *site, const char *name)
{
    for (size_t i = 0; i < site->field_count; i++)
        if (strcmp(site->fields[i].name, name) == 0)
            return true;
    return false;
}

static const char *end_name(struct arguments *list, const char *name)
{
    char *longer = map_get(&list->end_names, (uintptr_t)name, 0);
    if (!longer) {
        longer = xasprintf("tracebus.end.%s", name);
        map_put(&list->end_names, (uintptr_t)name, 0, longer);
    }
    return longer;
}

void arguments_add_ending(struct arguments *list, const struct span *span,
                          const struct tbus_event *end)
{
    size_t first = list->count;
    if (end)
        arguments_add_fields(list, end);
    /* A viewer merges the arguments of both ends, and would keep only one of equal names. */
    for (size_t i = first; i < list->count && !(span->flaws & SPAN_NO_BEGIN); i++)
        if (has_field(&span->site->info, list->items[i].name))
            list->items[i].name = end_name(list, list->items[i].name);
    if (span->flaws)
        arguments_add_text(list, "tracebus.incomplete", flaw_name(span->flaws));
    if (span->holds_loss)
        arguments_add_number(list, "tracebus.holds_loss", TBUS_TYPE_BOOL, true);
}

void arguments_free(struct arguments *list)
{
    map_for_each (entry, &list->end_names)
        free(entry->value);
    map_free(&list->end_names);
    buffer_free(&list->frames);
}
