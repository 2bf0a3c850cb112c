/* tracebus dump: a line for each event. */
#include "tools/dump/dump.h"

#include <errno.h>
#include <poll.h>

#include "tools/commands.h"
#include "tools/input.h"

enum {
    FOLLOW_PAUSE_MS = 50
};

struct dump_settings {
    int format; /* the place in `formats` */
    bool sequence;
    struct input_settings input;
};

struct labelled_thread {
    struct thread_labels labels;
    size_t room;
    /* What the labels were made from: slots are reused, and names change. */
    const struct tbus_process *process;
    const char *process_name;
    uint32_t number;
    uint64_t name_serial;
};

struct labelled_site {
    struct site_labels labels;
    size_t room; /* 0 until it has labels */
    uint32_t field_count;
};

struct dump_printer {
    struct dump dump;
    const struct dump_format *format;
    struct labelled_thread *threads; /* by slot */
    struct labelled_site *sites;     /* by index */
    size_t thread_capacity, site_capacity;
};

static const struct dump_format *const formats[] = {&dump_text, &dump_text, &dump_jsonl, &dump_csv};

static const struct option_spec dump_options[] = {
    {"format", "text|jsonl|csv", "how to print each event (text)", option_choice,
     offsetof(struct dump_settings, format)},
    {"follow", NULL, "keep printing events as they are recorded", option_flag,
     offsetof(struct dump_settings, input.follow), 'f'},
    {"sequence", NULL, "add to JSON each event's identity, and what pairs spans", option_flag,
     offsetof(struct dump_settings, sequence)},
    {0},
};

static const struct usage usage = {
    .command = "tracebus dump",
    .synopsis = "[OPTIONS] PATH...",
    .summary = "Prints the events of segments, or folders of them, in time order.",
    .example = "tracebus dump --name 'db.*' --last 2s trace",
};

static void forget_thread(struct labelled_thread *known)
{
    label_free(&known->labels.ids);
    label_free(&known->labels.names);
}

__attribute__((noinline)) static const struct labelled_thread *
learn_thread(struct dump_printer *printer, const struct timeline_thread *thread)
{
    printer->threads = array_reserve(printer->threads, &printer->thread_capacity, thread->slot + 1,
                                     sizeof *printer->threads);
    struct labelled_thread *known = &printer->threads[thread->slot];
    forget_thread(known);
    known->process = thread->info.process;
    known->process_name = thread->info.process->name;
    known->number = thread->info.number;
    known->name_serial = thread->name_serial;
    printer->format->label_thread(&printer->dump, &thread->info, &known->labels);
    known->room = known->labels.ids.size + known->labels.names.size;
    return known;
}

static const struct labelled_thread *find_thread(struct dump_printer *printer,
                                                 const struct timeline_thread *thread)
{
    if (thread->slot >= printer->thread_capacity)
        return learn_thread(printer, thread);
    const struct labelled_thread *known = &printer->threads[thread->slot];
    bool same = known->process == thread->info.process && known->number == thread->info.number &&
                known->process_name == thread->info.process->name &&
                known->name_serial == thread->name_serial;
    return same ? known : learn_thread(printer, thread);
}

__attribute__((noinline)) static const struct labelled_site *
learn_site(struct dump_printer *printer, const struct tbus_event *event)
{
    uint32_t index = timeline_site(event)->index;
    printer->sites =
        array_reserve(printer->sites, &printer->site_capacity, index + 1, sizeof *printer->sites);
    struct labelled_site *known = &printer->sites[index];
    known->field_count = event->site->field_count;
    known->labels.keys = xcalloc(known->field_count + 1, sizeof *known->labels.keys);
    printer->format->label_site(&printer->dump, event, &known->labels);
    known->room = LINE_ROOM + known->labels.title.size;
    /* JSON names a field a second time if it was cut. */
    for (uint32_t i = 0; i < known->field_count; i++)
        known->room += 2 * known->labels.keys[i].size + NUMBER_ROOM + escape_room(0);
    return known;
}

static const struct labelled_site *find_site(struct dump_printer *printer,
                                             const struct tbus_event *event)
{
    uint32_t index = timeline_site(event)->index;
    if (index >= printer->site_capacity || printer->sites[index].room == 0)
        return learn_site(printer, event);
    return &printer->sites[index];
}

static void print_event(struct dump_printer *printer, struct input *input,
                        const struct tbus_event *event)
{
    const struct labelled_thread *thread = find_thread(printer, timeline_thread(event));
    const struct labelled_site *site = find_site(printer, event);
    struct line line = {event, &thread->labels, &site->labels};
    struct output *out = &printer->dump.out;
    size_t room = thread->room + site->room + escape_room(timeline_event(event)->blob_size);
    if (event->kind == TBUS_KIND_STACK) {
        line.stack = input_stack(input, event);
        room += stack_room(line.stack);
    }
    char *at = output_room(out, room);
    output_commit(out, printer->format->put_line(&printer->dump, at, &line));
}

/* Sleeps until there may be more events. A quiet trace must not hide that the reader has left. */
static void wait_for_more(struct output *out)
{
    output_flush(out);
    struct pollfd reader = {.fd = out->fd};
    if (poll(&reader, 1, FOLLOW_PAUSE_MS) > 0) {
        errno = EPIPE;
        output_fail(out->name);
    }
}

static void printer_close(struct dump_printer *printer)
{
    if (printer->format->finish)
        printer->format->finish(&printer->dump);
    output_close(&printer->dump.out);
    for (size_t i = 0; i < printer->thread_capacity; i++)
        forget_thread(&printer->threads[i]);
    for (size_t i = 0; i < printer->site_capacity; i++) {
        struct labelled_site *known = &printer->sites[i];
        for (uint32_t field = 0; field < known->field_count; field++)
            label_free(&known->labels.keys[field]);
        label_free(&known->labels.title);
        free(known->labels.keys);
    }
    free(printer->threads);
    free(printer->sites);
}

int dump_main(int argc, char **argv)
{
    struct dump_settings settings = {.input.streams = true};
    const struct option_group groups[] = {{dump_options, &settings},
                                          {kernel_options, &settings.input},
                                          {input_options, &settings.input},
                                          {0}};
    int path_count = options_parse(argc, argv, &usage, groups);
    if (settings.input.follow && settings.input.to)
        die(STATUS_USAGE, "--follow never ends and --to does; leave out one");
    if (settings.sequence && formats[settings.format] != &dump_jsonl)
        die(STATUS_USAGE, "--sequence adds keys to JSON lines; add --format jsonl");

    struct input *input = input_open(&settings.input, argv, path_count);
    struct dump_printer printer = {.dump.totals = tbus_reader_totals(input_reader(input)),
                                   .format = formats[settings.format]};
    if (settings.sequence)
        printer.dump.sequence = input_reader(input);
    output_open(&printer.dump.out, "-");
    if (printer.format->start)
        printer.format->start(&printer.dump);
    for (;;) {
        const struct tbus_event *event = input_next(input);
        if (event)
            print_event(&printer, input, event);
        else if (settings.input.follow)
            wait_for_more(&printer.dump.out);
        else
            break;
    }
    printer_close(&printer);
    return input_close(input);
}
