/* tracebus spans: a row for each span, in the order in which they end. */
#include "libanalysis/slices.h"
#include "tools/commands.h"
#include "tools/input.h"
#include "tools/spans/ordered_output.h"
#include "tools/spans/rows.h"

struct spans_settings {
    enum row_format format;
    int64_t min_duration;
    condition_list conditions;
};

struct span_counts {
    uint64_t seen, listed;
    struct loss_summary losses;
};

/* Lists the spans that end in one reader's slices. */
struct span_lister {
    const struct spans_settings *settings;
    struct ordered_output *output;
    struct row_printer *printer;
    const struct input *input; /* NULL between its slices */
    struct output_piece piece;
    ARRAY(struct field_list *) spare; /* an open span's `user` is its fields, or NULL */
    struct span_counts counts;
    char apart[128]; /* from the next one, which another core writes to */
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

static void list_span(struct span_lister *lister, struct span *span, const struct tbus_event *end)
{
    static const struct field_list none;
    const struct spans_settings *settings = lister->settings;
    lister->counts.seen++;
    if (span->duration < settings->min_duration || span_is_only_steps(span, end, lister->input))
        return;
    keep_fields(lister, span, end);
    struct span_row row = {span, (const char *)(intptr_t)span->user_numbers[0],
                           span->user ? span->user : &none};
    if (!field_conditions_hold(&settings->conditions, row.fields))
        return;
    lister->counts.listed++;
    row_print(lister->printer, &row, &lister->piece.text);
    ordered_output_grew(lister->output, &lister->piece);
}

static void on_closed(void *context, struct span *span, const struct tbus_event *end)
{
    struct span_lister *lister = context;
    if (lister->input)
        list_span(lister, span, end);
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
    else if (event->kind == TBUS_KIND_LOST && lister->input)
        loss_summary_add(&lister->counts.losses, event);
}

static void on_entered(void *context, const struct input *input, size_t slice)
{
    struct span_lister *lister = context;
    lister->input = input;
    lister->piece.number = slice;
}

static void on_left(void *context)
{
    struct span_lister *lister = context;
    lister->input = NULL;
    ordered_output_finish(lister->output, &lister->piece);
}

static void finish_lister(struct span_lister *lister, struct span_counts *counts)
{
    counts->seen += lister->counts.seen;
    counts->listed += lister->counts.listed;
    loss_summary_merge(&counts->losses, &lister->counts.losses);
    for (size_t i = 0; i < lister->spare.count; i++) {
        field_list_free(lister->spare.items[i]);
        free(lister->spare.items[i]);
    }
    free(lister->spare.items);
    buffer_free(&lister->piece.text);
    row_printer_free(lister->printer);
}

static struct span_counts list_spans(const struct spans_settings *settings, struct input *input)
{
    struct output out;
    output_open(&out, "-");
    struct ordered_output output = {.out = &out};
    struct span_lister listers[MOST_SHARES];
    struct slice_consumer consumers[MOST_SHARES] = {0};
    size_t count = shares_for_cpus();
    for (size_t i = 0; i < count; i++) {
        listers[i] = (struct span_lister){
            settings, &output,
            row_printer_new(settings->format, tbus_reader_totals(input_reader(input)))};
        consumers[i] = (struct slice_consumer){.spans = {.context = &listers[i],
                                                         .opened = on_opened,
                                                         .stepped = keep_fields,
                                                         .closed = on_closed,
                                                         .event = on_event,
                                                         .spans_outlive_threads = true},
                                               .entered = on_entered,
                                               .left = on_left};
        if (i == 0)
            row_print_heading(listers[i].printer, &out);
    }
    slices_run(input, SLICES_FOR_ROWS, consumers, count);
    output_close(&out);

    struct span_counts counts = {0};
    for (size_t i = 0; i < count; i++)
        finish_lister(&listers[i], &counts);
    buffer_free(&output.spare);
    return counts;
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
    struct span_counts counts = list_spans(&settings, input);

    if (counts.seen > 0 && counts.listed == 0)
        say("none of %s spans passes --where and --min-duration; without them, all are listed with "
            "their fields",
            count_text(counts.seen).text);
    else if (counts.seen == 0 && totals->events > 0 && !input_filtered_everything(input))
        say("those events include no span or flow; 'tracebus dump' shows them");
    say_losses(&counts.losses, totals->clock, "spans among them are missing or incomplete");
    return input_close(input);
}
