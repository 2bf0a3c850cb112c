/* A windowed read against a full one: the same losses and gaps, and every span that covers it. */
#include "tests/fabric/scratch.h"

#define MARK fabric_shape(TBUS_KIND_MARK)
#define TICKS(time) (2 * (uint64_t)(time))

enum {
    STREAMS = 5,
    BALLAST = 30000, /* bytes a step */
    STEPS = 900,     /* enough for 8 MiB on either side of the middle, and more */
};

struct seen {
    int64_t ts, start;
    uint64_t value; /* a loss's count, or a mark's field */
    uint32_t thread;
    enum tbus_loss reason;
};

typedef ARRAY(struct seen) seen_list;

static seen_list read_window(struct scratch *scratch, int64_t from, int64_t to)
{
    seen_list list = {0};
    struct tbus_reader *reader = scratch_read_plainly(scratch);
    tbus_reader_window(reader, from, to);
    for (const struct tbus_event *event; (event = tbus_reader_next(reader));) {
        uint32_t thread = event->thread->number;
        if (event->kind == TBUS_KIND_LOST)
            *array_push(&list) = (struct seen){event->ts, event->as.lost.start,
                                               event->as.lost.count, thread, event->as.lost.reason};
        else
            *array_push(&list) = (struct seen){event->ts, event->ts, first_field(event), thread};
    }
    return list;
}

/* Streams fall silent for many segments, lose events in several ways, and lack whole segments. */
static int64_t record_lossy_streams(struct fabric *fabric, uint64_t *seed)
{
    struct batch batches[STREAMS];
    int64_t last[STREAMS] = {0}, now = SECOND;
    for (uint32_t i = 0; i < STREAMS; i++)
        batches[i] = fabric_stream(41, i, i + 1);
    for (int segment = 0; segment < 12; segment++) {
        uint64_t sort = next_random(seed) % 8;
        fabric_open(fabric,
                    sort == 0   ? "/dev/null"
                    : sort == 1 ? "%d.tbs.open"
                                : "%d.tbs",
                    segment);
        for (int step = 0; step < 25; step++) {
            now += (int64_t)(1 + next_random(seed) % 9) * MILLISECOND;
            uint32_t i = (uint32_t)__builtin_ctzll(next_random(seed) | 1 << 2 * (STREAMS - 1)) / 2;
            uint64_t dice = next_random(seed) % 12;
            struct stream_place size = {dice == 0 ? 7 : 0, dice == 0 ? 0 : 5};
            if (dice > 2)
                fabric_event(fabric, &batches[i], TICKS(now), MARK, batches[i].from.written);
            else
                fabric_loss_between(fabric, &batches[i],
                                    TICKS(dice == 1 ? (last[i] + now) / 2 : now), TICKS(now),
                                    dice == 0 ? TBUS_LOSS_OVERWRITTEN : TBUS_LOSS_FULL, size);
            last[i] = now;
        }
        if (sort == 2)
            fabric_close_without_outline(fabric);
        else
            fabric_close(fabric, sort != 1);
    }
    return now;
}

static void a_window_has_the_losses_of_a_full_read_that_overlap_it(void **state)
{
    struct scratch *scratch = *state;
    size_t ending_later = 0;
    for (uint64_t round = 0, seed = 1; round < 25; round++) {
        int64_t end = record_lossy_streams(scratch->fabric, &seed);
        seen_list all = read_window(scratch, INT64_MIN, INT64_MAX);
        for (int i = 0; i < 12; i++) {
            int64_t from = SECOND + (int64_t)(next_random(&seed) % (uint64_t)(end - SECOND));
            int64_t to = from + (int64_t)(next_random(&seed) % 300 >> i) * MILLISECOND;
            seen_list part = read_window(scratch, from, to);
            size_t count = 0;
            for (const struct seen *seen = all.items; seen < all.items + all.count; seen++) {
                if (seen->ts < from || (seen->ts > to && seen->start >= to))
                    continue;
                assert_true(count < part.count);
                assert_memory_equal(&part.items[count++], seen, sizeof *seen);
                ending_later += seen->ts > to;
            }
            assert_int_equal(part.count, count);
            free(part.items);
        }
        free(all.items);
        scratch_empty(scratch);
    }
    assert_true(ending_later > 100);
}

static void a_loss_starts_where_it_says_or_at_the_event_before(void **state)
{
    struct scratch *scratch = *state;
    struct fabric *fabric = scratch->fabric;
    struct batch batch = fabric_stream(41, 0, 1);
    fabric_open(fabric, "a.tbs");
    fabric_event(fabric, &batch, TICKS(1000), MARK, 0);
    fabric_loss(fabric, &batch, TICKS(2000), TBUS_LOSS_FULL, (struct stream_place){0, 3});
    fabric_loss_between(fabric, &batch, TICKS(2500), TICKS(3000), TBUS_LOSS_FULL,
                        (struct stream_place){0, 4});
    fabric_close(fabric, true);
    seen_list all = read_window(scratch, INT64_MIN, INT64_MAX);
    const struct seen expected[] = {
        {1000, 1000, 0, 1}, {2000, 1000, 3, 1, TBUS_LOSS_FULL}, {3000, 2500, 4, 1, TBUS_LOSS_FULL}};
    assert_int_equal(all.count, ARRAY_SIZE(expected));
    assert_memory_equal(all.items, expected, sizeof expected);
    free(all.items);
}

static uint64_t lost_between(struct scratch *scratch, int64_t from, int64_t to)
{
    free(read_window(scratch, from, to).items);
    return tbus_reader_totals(scratch->reader)->lost;
}

static void events_from_the_middle_of_a_loss_hide_none_of_the_rest(void **state)
{
    struct scratch *scratch = *state;
    struct fabric *fabric = scratch->fabric;
    struct batch middle = fabric_stream(41, 0, 1), whole = middle;
    middle.from.written = 100;
    fabric_open(fabric, "collected.tbs");
    fabric_event(fabric, &middle, TICKS(2 * SECOND), MARK, 0);
    fabric_event(fabric, &middle, TICKS(3 * SECOND), MARK, 0);
    fabric_close(fabric, true);
    fabric_open(fabric, "snapshot.tbs");
    fabric_loss_between(fabric, &whole, TICKS(SECOND), TICKS(5 * SECOND), TBUS_LOSS_OVERWRITTEN,
                        (struct stream_place){1000, 0});
    fabric_close(fabric, true);

    assert_int_equal(lost_between(scratch, INT64_MIN, INT64_MAX), 998);
    assert_int_equal(lost_between(scratch, SECOND + 5, SECOND + 9), 100);
    assert_int_equal(lost_between(scratch, 2 * SECOND + 5, 2 * SECOND + 9), 0);
    assert_int_equal(lost_between(scratch, 4 * SECOND, 4 * SECOND), 898);
}

static void switches_that_were_not_kept_are_not_put_down_to_the_kernel(void **state)
{
    struct scratch *scratch = *state;
    struct fabric *fabric = scratch->fabric;
    struct batch switches = fabric_stream(41, 0, 1);
    fabric_open(fabric, "a.tbs");
    fabric_loss(fabric, &switches, TICKS(1), TBUS_LOSS_KERNEL, (struct stream_place){9, 0});
    fabric_event(fabric, &switches, TICKS(2), fabric_shape(TBUS_KIND_SWITCH_IN), 0);
    switches.from.written += 4;
    fabric_event(fabric, &switches, TICKS(3), fabric_shape(TBUS_KIND_SWITCH_IN), 0);
    fabric_close(fabric, true);
    seen_list all = read_window(scratch, INT64_MIN, INT64_MAX);
    assert_true(all.count == 4 && all.items[0].reason == TBUS_LOSS_UNKEPT &&
                all.items[2].reason == TBUS_LOSS_UNKEPT);
    assert_int_equal(tbus_reader_totals(scratch->reader)->lost, 0);
    free(all.items);
}

#define STEP_TIME(step) (SECOND + (int64_t)(step)*10 * MILLISECOND)

/* Calls `act` at each step of a trace that is far larger than what a window decodes. */
static void record_long_trace(struct fabric *fabric,
                              void (*act)(struct fabric *, struct batch *, int step))
{
    static uint8_t noise[BALLAST];
    const uint64_t word = BALLAST << TBUS_TEXT_SIZE_SHIFT;
    struct batch batches[] = {fabric_stream(41, 0, 1), fabric_stream(41, 1, 2)},
                 ballast = fabric_stream(42, 0, 9);
    for (int step = 0; step < STEPS; step++) {
        if (step % 50 == 0)
            fabric_open(fabric, "%d.tbs", step);
        act(fabric, batches, step);
        fabric_events(fabric, &ballast,
                      &(struct pack_event){TICKS(STEP_TIME(step)), fabric_shape(TBUS_KIND_STACK), 0,
                                           &word, noise, BALLAST},
                      1);
        if (step % 50 == 49)
            fabric_close(fabric, true);
    }
}

static struct tbus_reader *read_middle(struct scratch *scratch)
{
    struct tbus_reader *reader = scratch_read_plainly(scratch);
    tbus_reader_window(reader, STEP_TIME(STEPS / 2) + 1, STEP_TIME(STEPS / 2) + 2);
    timeline_include_open_spans(reader);
    return reader;
}

/* Each step ends what the step before began on the other thread, except for two that stay open. */
static void pass_ids_along(struct fabric *fabric, struct batch *batches, int step)
{
    uint64_t ticks = TICKS(STEP_TIME(step)), id = (uint64_t)step;
    struct batch *batch = &batches[step % 2];
    if (step > 0 && step != 4)
        fabric_event(fabric, batch, ticks, fabric_shape(TBUS_KIND_ASYNC_END), id - 1);
    if (step > 0 && step != 61)
        fabric_event(fabric, batch, ticks, fabric_shape(TBUS_KIND_FLOW_END), id - 1);
    fabric_event(fabric, batch, ticks, fabric_shape(TBUS_KIND_ASYNC_BEGIN), id);
    fabric_event(fabric, batch, ticks, fabric_shape(TBUS_KIND_FLOW_BEGIN), id);
}

static void async_spans_and_flows_are_found_however_old(void **state)
{
    struct scratch *scratch = *state;
    record_long_trace(scratch->fabric, pass_ids_along);
    bool open[2][STEPS] = {0};
    struct tbus_reader *reader = read_middle(scratch);
    for (const struct tbus_event *event; (event = tbus_reader_next(reader));) {
        const struct tbus_kind_traits *traits = tbus_kind_traits(event->kind);
        assert_int_equal(traits->operands, TBUS_OPERANDS_ID);
        open[traits->family == TBUS_FAMILY_FLOW][event->as.id] = traits->edge == TBUS_EDGE_BEGIN;
    }
    for (int id = 0; id < STEPS; id++) {
        assert_int_equal(open[0][id], id == 3 || id == STEPS / 2);
        assert_int_equal(open[1][id], id == 60 || id == STEPS / 2);
    }
}

static void report_spans_late(struct fabric *fabric, struct batch *batches, int step)
{
    uint64_t length = step == STEPS - 1 ? TICKS(STEP_TIME(step) - STEP_TIME(2)) : 100;
    fabric_event(fabric, batches, TICKS(STEP_TIME(step)), fabric_shape(TBUS_KIND_SPAN), length);
}

static void a_back_dated_span_is_found_however_late(void **state)
{
    struct scratch *scratch = *state;
    record_long_trace(scratch->fabric, report_spans_late);
    struct tbus_reader *reader = read_middle(scratch);
    const struct tbus_event *event = tbus_reader_next(reader);
    assert_true(event && event->kind == TBUS_KIND_SPAN);
    assert_int_equal(event->as.span.start, STEP_TIME(2));
    assert_null(tbus_reader_next(reader));
}

/* Two scopes begin on one thread, and the other thread ends the first of them by name. */
static void end_by_name(struct fabric *fabric, struct batch *batches, int step)
{
    uint64_t ticks = TICKS(STEP_TIME(step));
    if (step == 1 || step == 2)
        fabric_event(fabric, &batches[0], ticks, fabric_shape(TBUS_KIND_BEGIN), (uint64_t)step);
    if (step == 70)
        fabric_event(fabric, &batches[1], ticks, fabric_named_end(TBUS_KIND_BEGIN),
                     TICKS(STEP_TIME(1)) & TBUS_STAMP_MASK);
    if (step == 130)
        fabric_event(fabric, &batches[1], ticks, fabric_shape(SITE_TASK), 77);
}

static void named_ends_and_tasks_are_found_however_old(void **state)
{
    struct scratch *scratch = *state;
    record_long_trace(scratch->fabric, end_by_name);
    struct tbus_reader *reader = read_middle(scratch);
    const struct tbus_event *event = tbus_reader_next(reader);
    assert_int_equal(first_field(event), 1);
    uint64_t stamp = timeline_event(event)->ticks & TBUS_STAMP_MASK;
    assert_int_equal(first_field(tbus_reader_next(reader)), 2);
    event = tbus_reader_next(reader);
    assert_true(event && timeline_site(event)->named && event->as.id == stamp);
    event = tbus_reader_next(reader);
    assert_true(event && event->kind == TBUS_KIND_TASK && event->as.id == 77);
    assert_null(tbus_reader_next(reader));
}

/* The third segment starts first, because it holds a batch that was stored late. */
static void store_a_batch_late(struct fabric *fabric, struct batch *batches, int step)
{
    uint32_t shape = step == 1 ? fabric_shape(TBUS_KIND_BEGIN) : MARK;
    fabric_event(fabric, &batches[0], TICKS(STEP_TIME(step)), shape, (uint64_t)step);
    if (step == 120)
        fabric_event(fabric, &batches[1], TICKS(SECOND / 2), MARK, 0);
}

static void a_batch_that_is_stored_late_hides_no_open_span(void **state)
{
    struct scratch *scratch = *state;
    record_long_trace(scratch->fabric, store_a_batch_late);
    struct tbus_reader *reader = read_middle(scratch);
    assert_int_equal(first_field(tbus_reader_next(reader)), 1);
    assert_null(tbus_reader_next(reader));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_window_has_the_losses_of_a_full_read_that_overlap_it),
        scratch_test(a_loss_starts_where_it_says_or_at_the_event_before),
        scratch_test(events_from_the_middle_of_a_loss_hide_none_of_the_rest),
        scratch_test(switches_that_were_not_kept_are_not_put_down_to_the_kernel),
        scratch_test(async_spans_and_flows_are_found_however_old),
        scratch_test(a_back_dated_span_is_found_however_late),
        scratch_test(a_batch_that_is_stored_late_hides_no_open_span),
        scratch_test(named_ends_and_tasks_are_found_however_old),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
