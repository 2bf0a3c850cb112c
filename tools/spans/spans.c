/*
 * tracebus spans: a row for each span, in the order in which they end.
 *
 * One thread reads and pairs, and fills pages of rows. Another formats and writes the full pages,
 * in order. A few pages go round between the two, which bounds the memory.
 */
#include <pthread.h>
#include <semaphore.h>

#include "tools/commands.h"
#include "tools/input.h"
#include "tools/spans/rows.h"

enum {
    PAGES = 4,
    PAGE_ROWS = 1024, /* a page with fewer is the last */
};

struct spans_settings {
    enum row_format format;
    int64_t min_duration;
    condition_list conditions;
};

struct row_page {
    size_t count;
    struct span_row rows[PAGE_ROWS];
};

struct span_lister {
    const struct spans_settings *settings;
    const struct input *input;
    struct row_printer *printer;
    struct row_page pages[PAGES];
    size_t filling;
    sem_t full, empty;
    ARRAY(struct field_list *) spare; /* an open span's `user` is its fields, or NULL */
    uint64_t seen, listed;
    struct loss_summary losses;
};

#define SETTING(member) offsetof(struct spans_settings, member)

static const struct option_spec spans_options[] = {
    {"format", "text|jsonl|csv", "how to print each span (text)", option_choice, SETTING(format)},
    {"where", "FIELD=VALUE", "only spans with that value; repeatable", option_where,
     SETTING(conditions)},
    {"min-duration", "DURATION", "only spans that last this long or longer", option_duration,
     SETTING(min_duration)},
    {0},
};

static const struct usage usage = {
    .command = "tracebus spans",
    .synopsis = "[OPTIONS] PATH...",
    .summary = "Lists spans and flows, a row each, with their times, threads and fields.",
    .example = "tracebus spans --name request --where tenant=initech --min-duration 5ms trace",
};

static void wait_for(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue; /* a signal interrupted it */
}

static void *print_pages(void *context)
{
    struct span_lister *lister = context;
    for (size_t next = 0;; next = (next + 1) % PAGES) {
        const struct row_page *page = &lister->pages[next];
        wait_for(&lister->full);
        size_t count = page->count;
        for (size_t i = 0; i < count; i++)
            row_print(lister->printer, &page->rows[i]);
        if (count < PAGE_ROWS)
            return NULL;
        sem_post(&lister->empty);
    }
}

static void turn_page(struct span_lister *lister)
{
    sem_post(&lister->full);
    wait_for(&lister->empty);
    lister->filling = (lister->filling + 1) % PAGES;
    lister->pages[lister->filling].count = 0;
}

static void keep_fields(void *context, struct span *span, const struct tbus_event *event)
{
    struct span_lister *lister = context;
    if (!event || event->site->field_count == 0)
        return;
    if (!span->user)
        span->user = lister->spare.count ? lister->spare.items[--lister->spare.count]
                                         : xcalloc(1, sizeof(struct field_list));
    field_list_add(span->user, event);
}

static void on_opened(void *context, struct span *span, const struct tbus_event *begin)
{
    /* An async span or flow has its parent only now. */
    span->user_numbers[0] = span->parent ? (intptr_t)span->parent->site->info.name : 0;
    keep_fields(context, span, begin);
}

/* Takes the fields' memory, and leaves the row's old memory in its place. */
static void add_row(struct span_lister *lister, const struct span *span, struct field_list *fields)
{
    struct row_page *page = &lister->pages[lister->filling];
    struct span_row *row = &page->rows[page->count++];
    const struct tbus_thread *thread = &span->thread->info;
    row->site = &span->site->info;
    row->parent = (const char *)(intptr_t)span->user_numbers[0];
    row->process = *thread->process;
    row->thread_number = thread->number;
    row->tid = thread->tid;
    strncpy(row->thread_name, thread->name, sizeof row->thread_name - 1);
    row->type = span->type;
    row->flaws = span->flaws;
    row->holds_loss = span->holds_loss;
    row->depth = span->depth;
    row->id = span->id;
    row->task = span->task;
    row->start = span->start;
    row->duration = span->duration;
    row->self = span->self;
    row->off_cpu = span->off_cpu;
    row->suspended = span->suspended;
    field_list_clear(&row->fields);
    if (fields) {
        struct field_list old = row->fields;
        row->fields = *fields;
        *fields = old;
    }
    lister->listed++;
    if (page->count == PAGE_ROWS)
        turn_page(lister);
}

static void on_closed(void *context, struct span *span, const struct tbus_event *end)
{
    static const struct field_list none;
    struct span_lister *lister = context;
    const struct spans_settings *settings = lister->settings;
    lister->seen++;
    if (span->duration >= settings->min_duration && !span_is_only_steps(span, end, lister->input)) {
        keep_fields(lister, span, end);
        if (field_conditions_hold(&settings->conditions, span->user ? span->user : &none))
            add_row(lister, span, span->user);
    }
    if (span->user) {
        field_list_clear(span->user);
        *array_push(&lister->spare) = span->user;
    }
}

static void on_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    struct span_lister *lister = context;
    struct span *extended = span_extended_by(event, inside);
    if (extended)
        keep_fields(lister, extended, event);
    else if (event->kind == TBUS_KIND_LOST)
        loss_summary_add(&lister->losses, event);
}

static void list_spans(struct span_lister *lister, struct input *input)
{
    pthread_t printing;
    sem_init(&lister->full, 0, 0);
    sem_init(&lister->empty, 0, PAGES - 1);
    int error = pthread_create(&printing, NULL, print_pages, lister);
    if (error)
        die(STATUS_FAILURE, "cannot start a thread: %s; raise the limit on processes",
            strerror(error));
    timeline_select_spans(input_reader(input));
    spans_run(input, &(struct span_consumer){
                         .context = lister,
                         .opened = on_opened,
                         .stepped = keep_fields,
                         .closed = on_closed,
                         .event = on_event,
                         .spans_outlive_threads = true,
                     });
    sem_post(&lister->full);
    pthread_join(printing, NULL);
}

static void lister_free(struct span_lister *lister)
{
    for (size_t page = 0; page < PAGES; page++)
        for (size_t i = 0; i < PAGE_ROWS; i++)
            field_list_free(&lister->pages[page].rows[i].fields);
    for (size_t i = 0; i < lister->spare.count; i++) {
        field_list_free(lister->spare.items[i]);
        free(lister->spare.items[i]);
    }
    free(lister->spare.items);
    row_printer_free(lister->printer);
    free(lister);
}

int spans_main(int argc, char **argv)
{
    struct spans_settings settings = {.format = ROWS_TEXT};
    struct input_settings reading = {.pairs = true, .evidence = true, .streams = true};
    int path_count = options_parse(
        argc, argv, &usage,
        (struct option_group[]){{spans_options, &settings}, {input_options, &reading}, {0}});
    struct input *input = input_open(&reading, argv, path_count);
    const struct tbus_reader_totals *totals = tbus_reader_totals(input_reader(input));
    struct output out;
    output_open(&out, "-");
    struct span_lister *lister = xcalloc(1, sizeof *lister);
    lister->settings = &settings;
    lister->input = input;
    lister->printer = row_printer_new(&out, settings.format, totals);
    list_spans(lister, input);
    output_close(&out);

    if (lister->seen > 0 && lister->listed == 0)
        say("none of %s spans passes --where and --min-duration; without them, all are listed with "
            "their fields",
            count_text(lister->seen).text);
    else if (lister->seen == 0 && totals->events > 0 && !input_filtered_everything(input))
        say("those events include no span or flow; 'tracebus dump' shows them");
    say_losses(&lister->losses, totals->clock, "spans among them are missing or incomplete");
    lister_free(lister);
    return input_close(input);
}
