/*
 * A reader that wants only some sites, threads or parts of the files, against one that wants all.
 */
#include "tests/fabric/scratch.h"

enum {
    STREAMS = 3,
    MOST_IN_BATCH = 6000,
};

static const uint32_t used_sites[] = {TBUS_KIND_MARK,  TBUS_KIND_COUNTER,   TBUS_KIND_TRIGGER,
                                      SITE_EVERY_TYPE, SITE_FUNCTION_BEGIN, SITE_NOTICE};

/* Batches of one event up to several groups, some of them after a loss. */
static void record(struct fabric *fabric, const char *name, uint64_t seed)
{
    static struct pack_event events[MOST_IN_BATCH];
    static uint64_t words[MOST_IN_BATCH][7];
    struct batch batches[STREAMS];
    for (uint32_t i = 0; i < STREAMS; i++)
        batches[i] = fabric_stream(41, i, i + 1);
    uint64_t ticks = 2 * SECOND;
    fabric_open(fabric, "%s", name);
    for (int round = 0; round < 120; round++) {
        struct batch *batch = &batches[next_random(&seed) % STREAMS];
        size_t count = 1 + (next_random(&seed) % MOST_IN_BATCH >> round % 3 * 6);
        if (round % 7 == 6) {
            fabric_loss(fabric, batch, ticks += 2, TBUS_LOSS_FULL, (struct stream_place){0, 3});
            batch->lost_ends = 1;
        }
        for (size_t i = 0; i < count; i++) {
            uint32_t site = used_sites[next_random(&seed) % ARRAY_SIZE(used_sites)];
            size_t size = next_random(&seed) % 5;
            words[i][0] = site == SITE_FUNCTION_BEGIN ? size : next_random(&seed);
            words[i][5] = size << TBUS_TEXT_SIZE_SHIFT;
            events[i] = (struct pack_event){
                ticks += 2 + 2 * size, fabric_shape(site), (uint32_t)i / 999, words[i], "text",
                (uint32_t)size};
        }
        fabric_events(fabric, batch, events, count);
    }
    fabric_close(fabric, true);
}

static void assert_same_event(const struct tbus_event *a, const struct tbus_event *b)
{
    assert_true(a->ts == b->ts && a->kind == b->kind && a->cpu == b->cpu &&
                a->thread->tid == b->thread->tid);
    assert_string_equal(a->site->name, b->site->name);
    for (size_t i = 0; i < a->site->field_count; i++) {
        struct tbus_field_value ours = tbus_event_field(a, i), theirs = tbus_event_field(b, i);
        assert_true(ours.number.u64 == theirs.number.u64 && ours.size == theirs.size);
        if (ours.size > 0)
            assert_memory_equal(ours.data, theirs.data, ours.size);
    }
}

static bool has_name(void *name, const struct timeline_site *site)
{
    return strcmp(site->info.name, name) == 0;
}

/* Returns how many events came although their site was refused. */
static uint64_t check_site(struct scratch *scratch, char *name, int64_t from, int64_t to)
{
    struct tbus_reader *all, *some = scratch_read_plainly(scratch);
    assert_int_equal(tbus_reader_open(&all, (const char *[]){"."}, 1, NULL), 0);
    tbus_reader_window(all, from, to);
    tbus_reader_window(some, from, to);
    timeline_select(some, &(struct timeline_selection){.site = has_name, .context = name});
    uint64_t unwanted = 0;
    const struct tbus_event *next = tbus_reader_next(some);
    for (const struct tbus_event *event; (event = tbus_reader_next(all));) {
        bool wanted = has_name(name, timeline_site(event));
        if (next && next->ts == event->ts) {
            assert_same_event(next, event);
            unwanted += !wanted;
            next = tbus_reader_next(some);
        } else {
            assert_false(wanted || event->kind == TBUS_KIND_LOST ||
                         timeline_event(event)->lost_ends);
        }
    }
    assert_null(next);
    assert_int_equal(tbus_reader_totals(some)->events, tbus_reader_totals(all)->events);
    assert_int_equal(tbus_reader_totals(some)->lost, tbus_reader_totals(all)->lost);
    tbus_reader_close(all);
    return unwanted;
}

static void refused_sites_are_counted_and_left_out(void **state)
{
    struct scratch *scratch = *state;
    record(scratch->fabric, "a.tbs", 1);
    char *names[] = {"mark", "types", "deadline", "function", "none of them"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        assert_in_range(check_site(scratch, names[i], INT64_MIN, INT64_MAX), 1, 300);
    check_site(scratch, "depth", SECOND + 100000, SECOND + 200000);
}

static bool has_tid(void *tid, const struct timeline_process *process, uint32_t own)
{
    return own == *(uint32_t *)tid;
}

static struct tbus_reader_totals read_selection(struct scratch *scratch,
                                                struct timeline_selection selection)
{
    struct tbus_reader *reader = scratch_read_plainly(scratch);
    timeline_select(reader, &selection);
    while (tbus_reader_next(reader))
        continue;
    return *tbus_reader_totals(reader);
}

static void the_threads_add_up_to_the_whole(void **state)
{
    struct scratch *scratch = *state;
    record(scratch->fabric, "a.tbs", 2);
    struct tbus_reader_totals left = read_selection(scratch, (struct timeline_selection){0});
    for (uint32_t tid = 1001; tid <= 1000 + STREAMS; tid++) {
        struct tbus_reader_totals own = read_selection(
            scratch, (struct timeline_selection){.thread = has_tid, .context = &tid});
        assert_true(own.events > 0);
        left.events -= own.events;
        left.lost -= own.lost;
    }
    assert_true(left.events == 0 && left.lost == 0);
}

/* Returns whether the shares say that they have met each event once, and checks them if so. */
static bool check_shares(struct scratch *scratch, uint32_t shares)
{
    struct tbus_reader_totals whole = read_selection(scratch, (struct timeline_selection){0});
    uint64_t events = 0, decoded = 0;
    for (uint32_t share = 0; share <= shares; share++) {
        struct tbus_reader_totals own =
            read_selection(scratch, (struct timeline_selection){.share = share, .shares = shares});
        assert_int_equal(own.lost, whole.lost);
        assert_int_equal(own.events > 0, share < shares);
        events += own.events;
        decoded += timeline_share_counts(scratch->reader).decoded;
    }
    bool once = decoded == timeline_share_counts(scratch->reader).listed;
    assert_int_equal(events == whole.events, once);
    return once;
}

static void shares_add_up_or_say_that_they_do_not(void **state)
{
    struct scratch *scratch = *state;
    record(scratch->fabric, "a.tbs", 3);
    assert_true(check_shares(scratch, 2));
    record(scratch->fabric, "copy.tbs", 3);
    assert_false(check_shares(scratch, 2));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(refused_sites_are_counted_and_left_out),
        scratch_test(the_threads_add_up_to_the_whole),
        scratch_test(shares_add_up_or_say_that_they_do_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
