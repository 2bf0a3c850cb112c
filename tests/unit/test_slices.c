/* Several readers that skim each other's slices, against one that reads everything. */
#include "libanalysis/slices.h"
#include "tests/fabric/scratch.h"

enum {
    THREADS = 3,
    ROUNDS = 70,
    ROUND_TICKS = 1200000,
    MOST_IN_ROUND = 20000,
    MOST_SLICES = 1024,
    SLEEP_TICKS = 24000, /* well over the skew that the model forgives */
};

/* What a trace has beside nested spans, marks, flows, losses and context switches. */
enum extra {
    NOTHING,
    BACKDATED,
    TASKS,
    SECOND_STREAM,
    LEAKS
};

struct tracer {
    struct batch events, switches;
    uint32_t open[12]; /* the shapes that will end its spans */
    size_t depth;
};

struct round {
    struct pack_event events[MOST_IN_ROUND], switches[MOST_IN_ROUND];
    uint64_t words[MOST_IN_ROUND][3];
    size_t count, switch_count;
};

/* Mostly sound nesting, in which the outer spans last long. A few ends and begins have no partner.
 */
static uint32_t next_shape(struct tracer *tracer, enum extra extra, uint64_t *seed)
{
    const uint32_t others[] = {
        fabric_shape(TBUS_KIND_FLOW_BEGIN),
        fabric_shape(TBUS_KIND_FLOW_STEP),
        fabric_shape(TBUS_KIND_FLOW_END),
        fabric_shape(extra == BACKDATED ? TBUS_KIND_SPAN
                     : extra == TASKS   ? SITE_TASK
                                        : TBUS_KIND_STACK),
    };
    uint64_t choice = next_random(seed) % 10000;
    if (choice < 20 * ARRAY_SIZE(others))
        return others[choice / 20];
    if (choice == 100)
        return fabric_scope_end(TBUS_KIND_BEGIN) | TBUS_SHAPE_STRAY;
    if (choice == 101 || (extra == LEAKS && choice < 2200))
        return fabric_shape(choice % 2 || extra == LEAKS ? TBUS_KIND_BEGIN : TBUS_KIND_END);
    if (choice < 600)
        return fabric_shape(choice % 2 ? TBUS_KIND_MARK : TBUS_KIND_COUNTER);
    bool ends = choice >= (tracer->depth > 2 ? 3000 : 9990);
    if (tracer->depth == ARRAY_SIZE(tracer->open) || (ends && tracer->depth > 0))
        return tracer->open[--tracer->depth];
    uint32_t site = choice % 4 ? TBUS_KIND_BEGIN : SITE_FUNCTION_BEGIN;
    bool is_scope = site == SITE_FUNCTION_BEGIN || choice % 3;
    tracer->open[tracer->depth++] = is_scope ? fabric_scope_end(site) : fabric_shape(TBUS_KIND_END);
    return fabric_shape(site);
}

/* Returns when the thread runs again. Some switches are missing, with nothing to say so. */
static uint64_t sleep_at(struct round *round, uint64_t ticks, uint32_t cpu, uint64_t *seed)
{
    static const uint64_t not_preempted[] = {0};
    uint64_t choice = next_random(seed) % 100;
    if (choice < 5 && round->switch_count > 0)
        round->switch_count--; /* both ends of its last time on the CPU */
    else if (choice > 5)
        round->switches[round->switch_count++] =
            (struct pack_event){ticks + 2, fabric_shape(TBUS_KIND_SWITCH_OUT), cpu, not_preempted};
    round->switches[round->switch_count++] = (struct pack_event){
        ticks + SLEEP_TICKS, fabric_shape(TBUS_KIND_SWITCH_IN), cpu, not_preempted};
    return ticks + SLEEP_TICKS;
}

static void fill_round(struct round *round, struct tracer *tracer, uint64_t start, enum extra extra,
                       uint64_t *seed)
{
    round->count = round->switch_count = 0;
    for (uint64_t ticks = start, woke = 0;
         ticks < start + ROUND_TICKS - 2 * (uint64_t)SLEEP_TICKS;) {
        if (next_random(seed) % (ticks < woke + 1000 ? 8 : 500) == 0)
            ticks = woke = sleep_at(round, ticks, tracer->events.thread, seed);
        ticks += 2 * (next_random(seed) % 200);
        uint64_t *words = round->words[round->count];
        uint32_t shape = next_shape(tracer, extra, seed);
        bool is_backdated = shape == fabric_shape(TBUS_KIND_SPAN);
        words[0] = is_backdated ? next_random(seed) % ROUND_TICKS : next_random(seed) % 8 * 8;
        words[1] = words[0];
        words[0] = shape == fabric_shape(TBUS_KIND_STACK) ? 0 : words[0];
        round->events[round->count++] = (struct pack_event){ticks, shape, 0, words};
    }
}

static void record(struct fabric *fabric, enum extra extra, uint64_t seed)
{
    static struct round round;
    struct tracer tracers[THREADS];
    for (uint32_t i = 0; i < THREADS; i++)
        tracers[i] = (struct tracer){fabric_stream(41, i, i + 1), fabric_stream(41, 9 + i, i + 1)};
    fabric_open(fabric, "a.tbs");
    for (uint64_t n = 0, start = 2 * SECOND; n < (uint64_t)ROUNDS * THREADS; n++) {
        struct tracer *tracer = &tracers[n % THREADS];
        start += n % THREADS ? 0 : ROUND_TICKS;
        if (next_random(&seed) % 20 == 0) {
            fabric_loss(fabric, &tracer->events, start, TBUS_LOSS_FULL,
                        (struct stream_place){0, 3});
            tracer->events.lost_ends = tracer->events.lost_begins = 1;
        } else if (next_random(&seed) % 20 == 0) {
            fabric_loss(fabric, &tracer->switches, start, TBUS_LOSS_KERNEL,
                        (struct stream_place){0, 3});
        }
        fill_round(&round, tracer, start, extra, &seed);
        fabric_events(fabric, &tracer->events, round.events, round.count);
        fabric_events(fabric, &tracer->switches, round.switches, round.switch_count);
    }
    fabric_close(fabric, true);
}

/* A library's own copy of libbus, on the first thread. */
static void record_second_stream(struct fabric *fabric)
{
    struct batch batch = fabric_stream(42, 0, 1);
    fabric_open(fabric, "b.tbs");
    composer_define_source(&fabric->composer, &(struct source){42, 41, 41, "fabric"});
    for (uint64_t n = 0; n < 10000; n++) {
        uint64_t ticks = 2 * SECOND + n * ROUNDS * ROUND_TICKS / 10000;
        fabric_event(fabric, &batch, ticks, fabric_shape(TBUS_KIND_BEGIN), 1);
        fabric_event(fabric, &batch, ticks + 20, fabric_scope_end(TBUS_KIND_BEGIN), 1);
    }
    fabric_close(fabric, true);
}

typedef ARRAY(int64_t) fact_list;

struct listener {
    fact_list *slices, *own;
    uint64_t opened;
};

static void on_opened(void *context, struct span *span, const struct tbus_event *begin)
{
    ((struct listener *)context)->opened++;
    span->user_numbers[0] = span->parent ? span->parent->start : 0;
}

static void on_closed(void *context, struct span *span, const struct tbus_event *end)
{
    fact_list *own = ((struct listener *)context)->own;
    const int64_t facts[] = {span->start,   span->duration,   span->self,
                             span->off_cpu, span->flaws,      span->depth,
                             span->type,    span->holds_loss, span->user_numbers[0]};
    for (size_t i = 0; own && i < ARRAY_SIZE(facts); i++)
        *array_push(own) = facts[i];
}

static void on_entered(void *context, const struct input *input, size_t slice)
{
    struct listener *listener = context;
    listener->own = &listener->slices[slice < MOST_SLICES ? slice : 0];
}

static void on_left(void *context)
{
    ((struct listener *)context)->own = NULL;
}

struct outcome {
    fact_list facts;
    uint64_t opened; /* for the first reader */
    struct tbus_reader_totals totals;
};

struct question {
    const char *names;
    bool has_window;
};

static struct outcome read_with(size_t readers, struct question question)
{
    char *path = ".";
    struct input_config config = {
        .paths = &path, .path_count = 1, .filter.names = question.names, .pairs = true};
    struct input *input;
    assert_int_equal(input_new(&input, &config), 0);
    if (question.has_window)
        input_set_window(input, SECOND + 5 * MILLISECOND, SECOND + 38 * MILLISECOND);
    fact_list *slices = xcalloc(MOST_SLICES, sizeof *slices);
    struct listener listeners[MOST_SHARES];
    struct slice_consumer consumers[MOST_SHARES];
    for (size_t i = 0; i < readers; i++) {
        listeners[i] = (struct listener){slices};
        consumers[i] = (struct slice_consumer){
            {&listeners[i], on_opened, .closed = on_closed, .spans_outlive_threads = true},
            on_entered,
            on_left};
    }
    slices_run(input, SLICES_FOR_ROWS, consumers, readers);
    struct outcome outcome = {.opened = listeners[0].opened,
                              .totals = *tbus_reader_totals(input_reader(input))};
    assert_true(readers == 1 || listeners[readers - 1].opened > 0);
    for (size_t i = 0; i < MOST_SLICES; i++) {
        for (size_t k = 0; k < slices[i].count; k++)
            *array_push(&outcome.facts) = slices[i].items[k];
        free(slices[i].items);
    }
    free(slices);
    input_free(input);
    return outcome;
}

/* Returns the percentage of the spans that one of these readers had to open. */
static uint64_t check_readers(size_t readers, struct question question)
{
    struct outcome one = read_with(1, question), several = read_with(readers, question);
    assert_true(one.opened > 10000);
    assert_int_equal(several.totals.events, one.totals.events);
    assert_int_equal(several.totals.lost, one.totals.lost);
    assert_int_equal(several.facts.count, one.facts.count);
    for (size_t i = 0; i < one.facts.count; i++)
        if (several.facts.items[i] != one.facts.items[i])
            fail_msg("fact %zu of span %zu differs", i % 9, i / 9);
    free(one.facts.items);
    free(several.facts.items);
    return 100 * several.opened / one.opened;
}

static void skimming_changes_no_span(void **state)
{
    for (size_t readers = 2; readers <= MOST_SHARES; readers += 3) {
        record(((struct scratch *)*state)->fabric, NOTHING, readers);
        assert_in_range(check_readers(readers, (struct question){0}), 100 / readers,
                        100 / readers + 15);
    }
}

static void nor_does_it_with_a_filter_or_a_window(void **state)
{
    record(((struct scratch *)*state)->fabric, NOTHING, 1);
    assert_in_range(check_readers(2, (struct question){.names = "work"}), 50, 80);
    assert_in_range(check_readers(3, (struct question){.has_window = true}), 30, 60);
}

static void spans_that_need_all_the_others_get_them(void **state)
{
    struct fabric *fabric = ((struct scratch *)*state)->fabric;
    for (enum extra extra = BACKDATED; extra <= SECOND_STREAM; extra++) {
        record(fabric, extra, 1);
        if (extra == SECOND_STREAM)
            record_second_stream(fabric);
        check_readers(2, (struct question){0});
    }
}

static void too_many_open_spans_are_cut_at_the_same_moment(void **state)
{
    record(((struct scratch *)*state)->fabric, LEAKS, 1);
    check_readers(2, (struct question){0});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(skimming_changes_no_span),
        scratch_test(nor_does_it_with_a_filter_or_a_window),
        scratch_test(spans_that_need_all_the_others_get_them),
        scratch_test(too_many_open_spans_are_cut_at_the_same_moment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
