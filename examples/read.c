/* Prints each event's time, process, name and text or integer fields: read PATH... */
#include <inttypes.h>
#include <stdio.h>
#include <tracebus/reader.h>

static void complain(void *context, const char *message)
{
    fprintf(stderr, "%s\n", message);
}

static void print_field(struct tbus_field_value field)
{
    if (field.type == TBUS_TYPE_I64)
        printf(" %s=%" PRId64, field.name, field.number.i64);
    else if (field.type == TBUS_TYPE_U64)
        printf(" %s=%" PRIu64, field.name, field.number.u64);
    else if (field.type == TBUS_TYPE_STR && field.data)
        printf(" %s=%.*s", field.name, (int)field.size, field.data);
}

int main(int argc, char **argv)
{
    struct tbus_reader_options options = {.size = sizeof options, .report = complain};
    struct tbus_reader *reader;
    if (tbus_reader_open(&reader, (const char *const *)argv + 1, (size_t)argc - 1, &options) != 0)
        return 1;

    for (const struct tbus_event *event; (event = tbus_reader_next(reader));) {
        printf("%" PRId64 " %s %s", event->ts, event->thread->process->name,
               event->kind == TBUS_KIND_LOST ? "(lost events)" : event->site->name);
        for (size_t i = 0; i < event->site->field_count; i++)
            print_field(tbus_event_field(event, i));
        putchar('\n');
    }

    bool damaged = tbus_reader_totals(reader)->damaged_blocks > 0;
    tbus_reader_close(reader);
    return damaged ? 3 : 0;
}
