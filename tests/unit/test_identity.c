/* One thread and one process for each of the kernel's, and evidence only for those who ask. */
#include "tests/fabric/scratch.h"

#define MARK fabric_shape(TBUS_KIND_MARK)

static struct batch evidence_about(uint64_t source, uint32_t tid)
{
    return (struct batch){source, tid, BATCH_EVIDENCE, .tid = tid, .thread_name = "comm"};
}

static void define_source(struct fabric *fabric, uint64_t id, uint64_t process, uint64_t former)
{
    composer_define_source(
        &fabric->composer,
        &(struct source){id, process, 7, process == 41 ? "server" : "sh", former});
}

static struct tbus_reader *read_with_evidence(struct scratch *scratch)
{
    return scratch_read(scratch, (struct tbus_reader_options){.evidence = true});
}

static void streams_with_one_tid_are_one_thread(void **state)
{
    struct scratch *scratch = *state;
    struct fabric *fabric = scratch->fabric;
    struct batch first = fabric_stream(41, 0, 1), copy = fabric_stream(42, 0, 2);
    struct batch evidence = evidence_about(43, first.tid), other = evidence_about(43, 5);
    copy.tid = first.tid;
    fabric_open(fabric, "a.tbs");
    for (uint64_t source = 41; source <= 43; source++)
        define_source(fabric, source, 41, 0);
    fabric_event(fabric, &first, 10, MARK, 0);
    fabric_event(fabric, &copy, 20, MARK, 0);
    fabric_event(fabric, &evidence, 30, MARK, 0);
    fabric_event(fabric, &other, 40, MARK, 0);
    fabric_close(fabric, true);

    struct tbus_reader *reader = read_with_evidence(scratch);
    const struct tbus_thread *thread = tbus_reader_next(reader)->thread;
    assert_ptr_equal(tbus_reader_next(reader)->thread, thread);
    assert_ptr_equal(tbus_reader_next(reader)->thread, thread);
    assert_string_equal(thread->name, "worker");
    thread = tbus_reader_next(reader)->thread;
    assert_true(thread->tid == 5 && thread->number > 2);
}

static void notices_belong_to_no_thread(void **state)
{
    struct scratch *scratch = *state;
    struct batch notices = {41, .tid = 41};
    fabric_open(scratch->fabric, "a.tbs");
    fabric_event(scratch->fabric, &notices, 10, fabric_shape(SITE_NOTICE), 0);
    fabric_close(scratch->fabric, true);
    const struct tbus_thread *thread = tbus_reader_next(scratch_read_plainly(scratch))->thread;
    assert_true(thread->number == 0 && thread->tid == 41);
}

static void evidence_changes_nothing_unless_it_is_asked_for(void **state)
{
    struct scratch *scratch = *state;
    struct fabric *fabric = scratch->fabric;
    for (int sealed = 0; sealed < 2; sealed++) {
        struct batch ring = fabric_stream(41, 0, 1), evidence = evidence_about(43, 5);
        fabric_open(fabric, sealed ? "a.tbs" : "a.tbs.open");
        fabric_event(fabric, &evidence, 10, MARK, 0);
        fabric_event(fabric, &ring, 20, MARK, 0);
        fabric_loss(fabric, &evidence, 30, TBUS_LOSS_OVERWRITTEN, (struct stream_place){5});
        fabric_close(fabric, sealed);

        for (int asked = 0; asked < 2; asked++) {
            struct tbus_reader *reader =
                asked ? read_with_evidence(scratch) : scratch_read_plainly(scratch);
            int count = 0;
            for (const struct tbus_event *event; (event = tbus_reader_next(reader)); count++)
                assert_int_equal(event->site->evidence, event->ts != 10);
            assert_int_equal(count, asked ? 3 : 1);
            const struct tbus_reader_totals *totals = tbus_reader_totals(reader);
            assert_true(totals->events == 1 && totals->lost == 0);
            assert_true(totals->first == 10 && totals->last == 10);
        }
        scratch_empty(scratch);
    }
}

static void a_process_that_opens_the_bus_late_stays_one_process(void **state)
{
    struct scratch *scratch = *state;
    struct fabric *fabric = scratch->fabric;
    struct batch ring = fabric_stream(41, 0, 1), early = evidence_about(50, ring.tid),
                 late = evidence_about(51, ring.tid);
    fabric_open(fabric, "a.tbs");
    define_source(fabric, 50, 99, 0);
    fabric_event(fabric, &early, 2 * SECOND, MARK, 0);
    fabric_close(fabric, true);
    fabric_open(fabric, "b.tbs");
    define_source(fabric, 41, 41, 0);
    define_source(fabric, 51, 41, 99);
    fabric_event(fabric, &ring, 4 * SECOND, MARK, 0);
    fabric_event(fabric, &late, 6 * SECOND, MARK, 0);
    fabric_close(fabric, true);

    struct tbus_reader *reader = read_with_evidence(scratch);
    const struct tbus_thread *thread = tbus_reader_next(reader)->thread;
    assert_ptr_equal(tbus_reader_next(reader)->thread, thread);
    assert_ptr_equal(tbus_reader_next(reader)->thread, thread);
    assert_int_equal(thread->process->id, 41);
    assert_string_equal(thread->process->name, "server");
}

static void a_wait_for_writerd_is_told_with_the_event_after_it(void **state)
{
    struct scratch *scratch = *state;
    struct batch batch = fabric_stream(41, 0, 1);
    const uint64_t word = 0;
    const struct pack_event events[] = {{9000, MARK, 0, &word}, {9100, MARK, 0, &word}};
    batch.stalled_ticks = 600;
    fabric_open(scratch->fabric, "a.tbs");
    fabric_events(scratch->fabric, &batch, events, ARRAY_SIZE(events));
    fabric_close(scratch->fabric, true);
    struct tbus_reader *reader = scratch_read_plainly(scratch);
    assert_int_equal(timeline_event(tbus_reader_next(reader))->stalled, 300);
    assert_int_equal(timeline_event(tbus_reader_next(reader))->stalled, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(streams_with_one_tid_are_one_thread),
        scratch_test(notices_belong_to_no_thread),
        scratch_test(evidence_changes_nothing_unless_it_is_asked_for),
        scratch_test(a_process_that_opens_the_bus_late_stays_one_process),
        scratch_test(a_wait_for_writerd_is_told_with_the_event_after_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
