/* The model over a reader that leaves out spans, against the model over one that does not. */
#include "libanalysis/spans.h"
#include "tests/fabric/scratch.h"

enum {
    STREAMS = 3,
    MOST_IN_BATCH = 3000,
    PERIOD = 1000, /* nanoseconds, of which the first WINDOW are wanted */
    WINDOW = 20,
};

struct tracer {
    struct batch batch;
    uint32_t open[8]; /* the shapes that will end its spans */
    size_t depth;
};

/* Mostly sound nesting. Some ends are missing, some have no begin, and some are another name's. */
static uint32_t next_shape(struct tracer *tracer, uint64_t *seed)
{
    const uint32_t others[] = {fabric_shape(TBUS_KIND_FLOW_STEP), fabric_shape(TBUS_KIND_END),
                               fabric_scope_end(SITE_FUNCTION_BEGIN), fabric_shape(TBUS_KIND_BEGIN),
                               fabric_scope_end(TBUS_KIND_BEGIN) | TBUS_SHAPE_STRAY};
    uint64_t choice = next_random(seed) % 1000;
    if (choice < 4 * ARRAY_SIZE(others))
        return others[choice / 4];
    if (choice < 100)
        return fabric_shape(choice % 2 ? TBUS_KIND_MARK : TBUS_KIND_COUNTER);
    if (tracer->depth == ARRAY_SIZE(tracer->open) || (choice < 700 && tracer->depth > 0))
        return tracer->open[--tracer->depth];
    uint32_t site = choice % 8 ? TBUS_KIND_BEGIN : SITE_FUNCTION_BEGIN;
    bool is_scope = site == SITE_FUNCTION_BEGIN || choice % 2;
    tracer->open[tracer->depth++] = is_scope ? fabric_scope_end(site) : fabric_shape(TBUS_KIND_END);
    return fabric_shape(site);
}

static void record(struct fabric *fabric, uint64_t seed)
{
    static struct pack_event events[MOST_IN_BATCH];
    static const uint64_t words[] = {1};
    struct tracer tracers[STREAMS];
    for (uint32_t i = 0; i < STREAMS; i++)
        tracers[i] = (struct tracer){fabric_stream(41, i, i + 1)};
    uint64_t ticks = 2 * SECOND;
    fabric_open(fabric, "a.tbs");
    for (int round = 0; round < 100; round++) {
        struct tracer *tracer = &tracers[next_random(&seed) % STREAMS];
        if (round % 7 == 6) {
            fabric_loss(fabric, &tracer->batch, ticks += 2, TBUS_LOSS_FULL,
                        (struct stream_place){0, 3});
            tracer->batch.lost_ends = tracer->batch.lost_begins = 1;
        }
        size_t count = 1 + next_random(&seed) % MOST_IN_BATCH;
        for (size_t i = 0; i < count; i++)
            events[i] = (struct pack_event){ticks += 2 * (next_random(&seed) % 4),
                                            next_shape(tracer, &seed), 0, words};
        fabric_events(fabric, &tracer->batch, events, count);
    }
    fabric_close(fabric, true);
}

static struct timeline_gap gap_at(void *context, const struct tbus_thread *thread, int64_t ts)
{
    int64_t start = ts - ts % PERIOD;
    return (struct timeline_gap){start + WINDOW, start + PERIOD};
}

static bool is_function(void *context, const struct timeline_site *begin)
{
    return begin->function;
}

struct summary {
    const struct timeline_span_filter *filter;
    struct span_run *run;
    ARRAY(int64_t) wanted; /* all that is known of the wanted spans, and of the flows' steps */
    int64_t last_seen[STREAMS + 1]; /* by thread */
    uint64_t spans, events;
};

static bool is_wanted(const struct summary *summary, const struct span *span)
{
    if (summary->filter->needs && !span->site->function)
        return false;
    if (!summary->filter->gap)
        return true;
    struct timeline_gap gap = gap_at(NULL, NULL, span->start);
    return span->start <= gap.after || span->end >= gap.before;
}

/* A span with no begin starts at the edge before it, which may have been left out. */
static int64_t start_of(const struct span *span)
{
    return span && !(span->flaws & SPAN_NO_BEGIN) ? span->start : 0;
}

/* The event before one that is wanted tells what its thread was doing until then. */
static void note_event(struct summary *summary, const struct tbus_event *event)
{
    if (!event)
        return;
    int64_t *last_seen = &summary->last_seen[event->thread->number];
    if (!summary->filter->needs && event->ts % PERIOD <= WINDOW)
        *array_push(&summary->wanted) = *last_seen;
    *last_seen = event->ts;
}

static void on_opened(void *context, struct span *span, const struct tbus_event *begin)
{
    note_event(context, begin);
}

static void on_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    note_event(context, event);
}

static void on_closed(void *context, struct span *span, const struct tbus_event *end)
{
    struct summary *summary = context;
    summary->spans++;
    note_event(summary, end);
    if (!is_wanted(summary, span))
        return;
    const int64_t facts[] = {start_of(span), span->end, span->flaws, start_of(span->parent),
                             span->holds_loss};
    for (size_t i = 0; i < ARRAY_SIZE(facts); i++)
        *array_push(&summary->wanted) = facts[i];
}

static void on_stepped(void *context, struct span *flow, const struct tbus_event *step)
{
    struct summary *summary = context;
    note_event(summary, step);
    *array_push(&summary->wanted) = start_of(spans_inside(summary->run, timeline_thread(step)));
}

static struct summary summarize(const struct timeline_span_filter *filter, bool applies)
{
    char *path = "a.tbs";
    struct input_config config = {.paths = &path, .path_count = 1, .pairs = true, .nameless = true};
    struct input *input;
    assert_int_equal(input_new(&input, &config), 0);
    if (applies)
        timeline_filter_spans(input_reader(input), filter);
    struct summary summary = {filter};
    spans_run(input, &(struct span_consumer){.context = &summary,
                                             .opened = on_opened,
                                             .event = on_event,
                                             .closed = on_closed,
                                             .stepped = on_stepped,
                                             .run = &summary.run});
    summary.events = tbus_reader_totals(input_reader(input))->events;
    input_free(input);
    return summary;
}

static void check_filter(struct scratch *scratch, const struct timeline_span_filter *filter)
{
    for (uint64_t seed = 1; seed <= 5; seed++) {
        record(scratch->fabric, seed);
        struct summary all = summarize(filter, false), some = summarize(filter, true);
        assert_in_range(some.spans, 1000, all.spans / 2);
        assert_int_equal(some.events, all.events);
        assert_int_equal(some.wanted.count, all.wanted.count);
        assert_memory_equal(some.wanted.items, all.wanted.items,
                            all.wanted.count * sizeof *all.wanted.items);
        free(all.wanted.items);
        free(some.wanted.items);
    }
}

static void spans_that_reach_out_of_a_gap_pair_as_before(void **state)
{
    check_filter(*state, &(struct timeline_span_filter){.gap = gap_at});
}

static void spans_of_needed_sites_pair_as_before(void **state)
{
    check_filter(*state, &(struct timeline_span_filter){.needs = is_function});
    check_filter(*state, &(struct timeline_span_filter){.gap = gap_at, .needs = is_function});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(spans_that_reach_out_of_a_gap_pair_as_before),
        scratch_test(spans_of_needed_sites_pair_as_before),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
