/* The reader on inputs that are made to order. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "tests/fabric/scratch.h"

#define MARK fabric_shape(TBUS_KIND_MARK)
#define TICKS(time) (2 * (uint64_t)(time))

static uint64_t count_rest(struct tbus_reader *reader)
{
    uint64_t count = 0;
    while (tbus_reader_next(reader))
        count++;
    return count;
}

static void write_marks(struct fabric *fabric, struct batch *batch, const char *name, int count)
{
    fabric_open(fabric, "%s", name);
    for (uint64_t n = batch->from.written; count-- > 0; n++)
        fabric_event(fabric, batch, TICKS(SECOND * (n + 1)), MARK, n);
    fabric_close(fabric, !strstr(name, ".open"));
}

static off_t size_of(const char *path)
{
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return status.st_size;
}

static void overwrite(const char *path, off_t offset, const void *data, size_t size)
{
    int fd = open(path, O_WRONLY);
    assert_int_equal(pwrite(fd, data, size, offset), size);
    close(fd);
}

static void flip(const char *path, off_t offset)
{
    uint8_t byte;
    int fd = open(path, O_RDONLY);
    assert_int_equal(pread(fd, &byte, 1, offset), 1);
    close(fd);
    byte ^= 1 << offset % 8;
    overwrite(path, offset, &byte, 1);
}

/* Ten batches of one mark. `ends` gets where each one's block ends. */
static void write_ten(struct fabric *fabric, const char *name, bool seal, off_t ends[10])
{
    struct batch batch = fabric_stream(41, 0, 1);
    fabric_open(fabric, "%s", name);
    for (uint64_t n = 0; n < 10; n++) {
        fabric_event(fabric, &batch, TICKS(SECOND * (n + 1)), MARK, n);
        ends[n] = (off_t)fabric->composer.size;
    }
    fabric_close(fabric, seal);
}

static void any_flipped_bit_costs_one_block_at_most(void **state)
{
    struct scratch *scratch = *state;
    off_t ends[10];
    write_ten(scratch->fabric, "a.tbs", true, ends);
    for (off_t offset = 0; offset < size_of("a.tbs"); offset++) {
        flip("a.tbs", offset);
        struct tbus_reader *reader = scratch_read_plainly(scratch);
        for (const struct tbus_event *event; (event = tbus_reader_next(reader));) {
            assert_string_equal(event->thread->process->host, "a");
            if (event->kind == TBUS_KIND_LOST)
                continue;
            assert_string_equal(event->site->name, "mark");
            assert_int_equal(event->ts, SECOND * (first_field(event) + 1));
        }
        const struct tbus_reader_totals *totals = tbus_reader_totals(reader);
        bool between_two = offset >= ends[0] && offset < ends[8];
        assert_in_range(totals->events, offset < ends[9] ? 9 : 10, 10);
        assert_int_equal(totals->lost, between_two);
        assert_int_equal(totals->damaged_blocks, 1);
        assert_non_null(strstr(scratch->said, "a.tbs"));
        flip("a.tbs", offset);
    }
}

static void check_every_cut(struct scratch *scratch, const char *name, bool sealed, off_t zeros)
{
    off_t ends[10];
    write_ten(scratch->fabric, name, sealed, ends);
    off_t shortest = sealed ? 0 : (off_t)sizeof(struct segment_header);
    for (off_t size = size_of(name) - 80; size >= shortest; size--) {
        assert_int_equal(truncate(name, size) || truncate(name, size + zeros), 0);
        uint64_t whole = 0;
        while (whole < 10 && ends[whole] <= size + (zeros > 0))
            whole++;
        uint64_t count = count_rest(scratch_read_plainly(scratch));
        assert_in_range(count, whole - (zeros > 0 && whole > 0), whole);
        assert_int_equal(tbus_reader_totals(scratch->reader)->damaged_blocks > 0, sealed);
    }
    unlink(name);
}

static void a_cut_is_damage_unless_the_segment_is_open(void **state)
{
    for (off_t zeros = 0; zeros <= 5000; zeros += 5000) {
        check_every_cut(*state, "a.tbs", true, zeros);
        check_every_cut(*state, "a.tbs.open", false, zeros);
    }
}

static void a_sound_copy_fills_the_gap(void **state)
{
    struct scratch *scratch = *state;
    off_t ends[10];
    write_ten(scratch->fabric, "a.tbs", true, ends);
    write_ten(scratch->fabric, "b.tbs", true, ends);
    flip("a.tbs", ends[2] + 30);
    flip("b.tbs", ends[6] + 30);
    assert_int_equal(count_rest(scratch_read_plainly(scratch)), 10);
    const struct tbus_reader_totals *totals = tbus_reader_totals(scratch->reader);
    assert_true(totals->events == 10 && totals->segments == 1 && totals->damaged_blocks == 2);
}

static void events_without_definitions_still_count(void **state)
{
    struct scratch *scratch = *state;
    off_t ends[10];
    write_ten(scratch->fabric, "a.tbs.open", false, ends);
    flip("a.tbs.open", sizeof(struct segment_header) + 30);
    const struct tbus_event *event = tbus_reader_next(scratch_read_plainly(scratch));
    assert_string_equal(event->site->name, "unknown.1");
    assert_string_equal(event->thread->process->name, "unknown");
    assert_int_equal(count_rest(scratch->reader), 9);
    assert_int_equal(tbus_reader_totals(scratch->reader)->damaged_blocks, 1);
}

static void an_answer_sorts_after_what_it_answers(void **state)
{
    struct scratch *scratch = *state;
    fabric_open(scratch->fabric, "a.tbs");
    for (uint64_t flow = 0; flow < 20; flow++) {
        for (uint32_t kind = TBUS_KIND_FLOW_END; kind >= TBUS_KIND_FLOW_BEGIN; kind--) {
            struct batch batch = fabric_stream(100 * flow + kind, 0, 1);
            fabric_event(scratch->fabric, &batch, TICKS(flow), MARK, 0);
            fabric_event(scratch->fabric, &batch, TICKS(flow), fabric_shape(kind), flow);
        }
    }
    fabric_close(scratch->fabric, true);
    struct tbus_reader *reader = scratch_read_plainly(scratch);
    uint64_t seen = 0;
    for (const struct tbus_event *event; (event = tbus_reader_next(reader));)
        if (event->kind != TBUS_KIND_MARK)
            assert_int_equal(3 * event->as.id + event->kind - TBUS_KIND_FLOW_BEGIN, seen++);
    assert_int_equal(seen, 60);
}

static void ticks_that_step_back_keep_their_order(void **state)
{
    struct scratch *scratch = *state;
    static const int64_t stamps[] = {5, 9, 2, 3, 10}, expected[] = {5, 9, 9, 9, 10};
    struct batch batch = fabric_stream(41, 0, 1);
    fabric_open(scratch->fabric, "a.tbs");
    for (size_t i = 0; i < ARRAY_SIZE(stamps); i++)
        fabric_event(scratch->fabric, &batch, TICKS(stamps[i] * SECOND), MARK, i);
    fabric_close(scratch->fabric, true);
    struct tbus_reader *reader = scratch_read_plainly(scratch);
    for (size_t i = 0; i < ARRAY_SIZE(stamps); i++) {
        const struct tbus_event *event = tbus_reader_next(reader);
        assert_int_equal(first_field(event), i);
        assert_int_equal(event->ts, expected[i] * SECOND);
    }
}

static void a_wall_clock_that_is_set_back_reorders_nothing(void **state)
{
    struct scratch *scratch = *state;
    struct batch batch = fabric_stream(41, 0, 1);
    write_marks(scratch->fabric, &batch, "a.tbs", 2);
    fabric_sample(scratch->fabric, 3 * SECOND, FABRIC_WALL - 3600 * SECOND);
    write_marks(scratch->fabric, &batch, "b.tbs", 2);
    struct tbus_reader *reader =
        scratch_read(scratch, (struct tbus_reader_options){.clock = TBUS_TIME_REAL});
    const struct tbus_event *event = tbus_reader_next(reader);
    int64_t start = timeline_event(event)->steady;
    for (uint64_t n = 1; n < 4; n++) {
        event = tbus_reader_next(reader);
        assert_int_equal(first_field(event), n);
        assert_int_equal(event->ts, FABRIC_WALL + 2 * SECOND);
        assert_int_equal(timeline_event(event)->steady - start, n * SECOND);
    }
}

static void segments_may_be_sealed_or_deleted_meanwhile(void **state)
{
    struct scratch *scratch = *state;
    struct batch batch = fabric_stream(41, 0, 1);
    write_marks(scratch->fabric, &batch, "a.tbs", 2);
    write_marks(scratch->fabric, &batch, "b.tbs", 3);
    write_marks(scratch->fabric, &batch, "c.tbs.open", 4);
    struct tbus_reader *reader = scratch_read_plainly(scratch);
    assert_int_equal(unlink("b.tbs") || rename("c.tbs.open", "c.tbs"), 0);
    count_rest(reader);
    const struct tbus_reader_totals *totals = tbus_reader_totals(reader);
    assert_true(totals->events == 6 && totals->lost == 3 && totals->damaged_blocks == 0);
    assert_non_null(strstr(scratch->said, "b.tbs: deleted"));
}

static void only_missing_events_of_programs_count_as_lost(void **state)
{
    struct scratch *scratch = *state;
    struct batch notices = fabric_stream(41, 0, 0), switches = fabric_stream(41, 1, 1);
    fabric_open(scratch->fabric, "a.tbs");
    for (int i = 0; i < 2; i++, notices.from.written += 5, switches.from.written += 7) {
        fabric_event(scratch->fabric, &notices, TICKS(i), fabric_shape(SITE_NOTICE), 0);
        fabric_event(scratch->fabric, &switches, TICKS(i), fabric_shape(TBUS_KIND_SWITCH_IN), 0);
    }
    fabric_close(scratch->fabric, true);
    assert_int_equal(count_rest(scratch_read_plainly(scratch)), 5);
    const struct tbus_reader_totals *totals = tbus_reader_totals(scratch->reader);
    assert_true(totals->events == 0 && totals->lost == 0);
}

static void text_never_reaches_past_its_blob(void **state)
{
    struct scratch *scratch = *state;
    struct batch batch = fabric_stream(41, 0, 1);
    const uint64_t words[7] = {
        [5] = 1000 << TBUS_TEXT_SIZE_SHIFT, [6] = UINT64_MAX << TBUS_TEXT_SIZE_SHIFT};
    fabric_open(scratch->fabric, "a.tbs");
    fabric_events(scratch->fabric, &batch,
                  &(struct pack_event){1, fabric_shape(SITE_EVERY_TYPE), 0, words, "abc", 3}, 1);
    fabric_close(scratch->fabric, true);
    const struct tbus_event *event = tbus_reader_next(scratch_read_plainly(scratch));
    struct tbus_field_value text = tbus_event_field(event, 5), bytes = tbus_event_field(event, 6);
    assert_true(text.cut && text.size == 3 && bytes.cut && bytes.size == 0);
}

static void count_end(void *context, const struct timeline_thread *thread)
{
    ++*(int *)context;
}

static void a_thread_lasts_while_any_stream_serves_it(void **state)
{
    struct scratch *scratch = *state;
    struct batch ring = fabric_stream(41, 0, 1), switches = fabric_stream(41, 1, 1),
                 other = fabric_stream(41, 2, 2);
    fabric_open(scratch->fabric, "a.tbs");
    fabric_event(scratch->fabric, &ring, 10, MARK, 0);
    fabric_event(scratch->fabric, &switches, 20, fabric_shape(TBUS_KIND_SWITCH_IN), 0);
    fabric_exit(scratch->fabric, &ring, 30);
    fabric_event(scratch->fabric, &switches, 40, fabric_shape(TBUS_KIND_SWITCH_OUT), 0);
    fabric_exit(scratch->fabric, &switches, 50);
    fabric_event(scratch->fabric, &other, 60, MARK, 0);
    fabric_close(scratch->fabric, true);

    int ended = 0;
    struct tbus_reader *reader = scratch_read_plainly(scratch);
    timeline_on_thread_end(reader, count_end, &ended);
    for (int i = 0; i < 4; i++) {
        assert_int_equal(timeline_thread(tbus_reader_next(reader))->slot, 0);
        assert_int_equal(ended, i == 3);
    }
    assert_null(tbus_reader_next(reader));
    assert_int_equal(ended, 2);
}

/* All of them must be found before the first can be read, and their bodies do not fit in memory. */
static void batches_far_out_of_order_are_read_again(void **state)
{
    struct scratch *scratch = *state;
    static uint8_t blob[TBUS_MAX_BLOB];
    const uint64_t word = sizeof blob << TBUS_TEXT_SIZE_SHIFT;
    fabric_open(scratch->fabric, "a.tbs");
    for (uint32_t i = 700; i-- > 0;) {
        struct batch batch = fabric_stream(41, i, i + 1);
        memcpy(blob, &i, sizeof i);
        fabric_events(scratch->fabric, &batch,
                      &(struct pack_event){TICKS(i * SECOND), fabric_shape(TBUS_KIND_STACK), 0,
                                           &word, blob, sizeof blob},
                      1);
    }
    fabric_close(scratch->fabric, true);
    struct tbus_reader *reader = scratch_read_plainly(scratch);
    for (uint32_t i = 0; i < 700; i++)
        assert_memory_equal(timeline_event(tbus_reader_next(reader))->blob, &i, sizeof i);
}

static const struct tbus_event *wait_for_event(struct tbus_reader *reader)
{
    const struct tbus_event *event;
    while (!(event = tbus_reader_next(reader)))
        usleep(5000);
    return event;
}

static void following_crosses_rotation_and_keeps_late_events(void **state)
{
    struct scratch *scratch = *state;
    struct fabric *fabric = scratch->fabric;
    struct tbus_reader *reader =
        scratch_read(scratch, (struct tbus_reader_options){.follow = true});
    assert_null(tbus_reader_next(reader));

    struct batch quick = fabric_stream(41, 0, 1), slow = fabric_stream(41, 1, 2);
    fabric_open(fabric, "a.tbs.open");
    fabric_event(fabric, &quick, TICKS(2 * SECOND), MARK, 2);
    fabric_event(fabric, &slow, TICKS(SECOND), MARK, 1);
    fflush(fabric->file);
    assert_int_equal(first_field(wait_for_event(reader)), 1);
    assert_int_equal(first_field(wait_for_event(reader)), 2);

    fabric_event(fabric, &slow, TICKS(SECOND + 5), MARK, 3);
    fabric_close(fabric, true);
    assert_int_equal(rename("a.tbs.open", "a.tbs"), 0);
    fabric_open(fabric, "b.tbs.open");
    fabric_event(fabric, &quick, TICKS(3 * SECOND), MARK, 4);
    fabric_close(fabric, false);
    assert_int_equal(wait_for_event(reader)->ts, SECOND + 5);
    assert_int_equal(first_field(wait_for_event(reader)), 4);
    assert_null(tbus_reader_next(reader));
    assert_string_equal(scratch->said, "");
}

/* The second batch has been found, but is not yet due, when an earlier one arrives behind it. */
static void following_waits_for_events_that_are_written_later(void **state)
{
    struct scratch *scratch = *state;
    struct fabric *fabric = scratch->fabric;
    struct batch quick = fabric_stream(41, 0, 1), slow = fabric_stream(41, 1, 2),
                 other = fabric_stream(42, 0, 1);
    fabric_open(fabric, "b.tbs");
    fabric_event(fabric, &other, TICKS(2 * SECOND), MARK, 2);
    fabric_close(fabric, true);
    fabric_open(fabric, "a.tbs.open");
    fabric_event(fabric, &quick, TICKS(3 * SECOND), MARK, 3);
    fflush(fabric->file);
    struct tbus_reader *reader =
        scratch_read(scratch, (struct tbus_reader_options){.follow = true});
    const struct tbus_event *early = tbus_reader_next(reader);
    fabric_event(fabric, &slow, TICKS(SECOND), MARK, 1);
    fabric_close(fabric, false);
    assert_null(early);
    for (uint64_t n = 1; n <= 3; n++)
        assert_int_equal(first_field(wait_for_event(reader)), n);
}

static void options_may_be_older_or_newer(void **state)
{
    struct scratch *scratch = *state;
    struct {
        struct tbus_reader_options known;
        uint64_t later;
    } options = {{sizeof options}};
    const char *path = ".";
    assert_int_equal(tbus_reader_open(&scratch->reader, &path, 1, &options.known), -ENODATA);
    options.later = 1;
    assert_int_equal(tbus_reader_open(&scratch->reader, &path, 1, &options.known), -E2BIG);
    options.known = (struct tbus_reader_options){sizeof(size_t), .follow = true};
    assert_int_equal(tbus_reader_open(&scratch->reader, &path, 1, &options.known), -ENODATA);
    path = "absent";
    assert_int_equal(tbus_reader_open(&scratch->reader, &path, 1, NULL), -ENOENT);
}

static void sites_and_losses_of_a_later_release_are_no_damage(void **state)
{
    struct scratch *scratch = *state;
    struct fabric *fabric = scratch->fabric;
    struct batch batch = fabric_stream(41, 0, 1);
    const struct site_definition later[] = {
        {TBUS_KIND_MARK, .kind = 99, .name = "new.kind", .file = ""},
        {TBUS_KIND_COUNTER, 0, TBUS_KIND_MARK, false, "new.type", "", 1, {{"n", 99}}},
    };
    fabric_open(fabric, "a.tbs");
    for (size_t i = 0; i < ARRAY_SIZE(later); i++)
        composer_define_site(&fabric->composer, 41, &later[i]);
    fabric_event(fabric, &batch, 10, fabric_shape(TBUS_KIND_BEGIN), 7);
    for (size_t i = 0; i < ARRAY_SIZE(later); i++)
        fabric_event(fabric, &batch, 20, fabric_shape(later[i].id), 0);
    fabric_loss(fabric, &batch, 30, 99, (struct stream_place){0, 5});
    fabric_close(fabric, true);

    struct tbus_reader *reader = scratch_read_plainly(scratch);
    assert_int_equal(first_field(tbus_reader_next(reader)), 7);
    assert_string_equal(tbus_reader_next(reader)->site->name, "unknown.1");
    assert_string_equal(tbus_reader_next(reader)->site->name, "unknown.5");
    assert_int_equal(tbus_reader_next(reader)->as.lost.reason, 99);
    assert_null(tbus_reader_next(reader));
    assert_int_equal(tbus_reader_totals(reader)->lost, 5);
    assert_int_equal(tbus_reader_totals(reader)->damaged_blocks, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(any_flipped_bit_costs_one_block_at_most),
        scratch_test(a_cut_is_damage_unless_the_segment_is_open),
        scratch_test(a_sound_copy_fills_the_gap),
        scratch_test(events_without_definitions_still_count),
        scratch_test(sites_and_losses_of_a_later_release_are_no_damage),
        scratch_test(an_answer_sorts_after_what_it_answers),
        scratch_test(ticks_that_step_back_keep_their_order),
        scratch_test(a_wall_clock_that_is_set_back_reorders_nothing),
        scratch_test(segments_may_be_sealed_or_deleted_meanwhile),
        scratch_test(only_missing_events_of_programs_count_as_lost),
        scratch_test(text_never_reaches_past_its_blob),
        scratch_test(a_thread_lasts_while_any_stream_serves_it),
        scratch_test(batches_far_out_of_order_are_read_again),
        scratch_test(following_crosses_rotation_and_keeps_late_events),
        scratch_test(following_waits_for_events_that_are_written_later),
        scratch_test(options_may_be_older_or_newer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
