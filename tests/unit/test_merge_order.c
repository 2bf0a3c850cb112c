/* The reader against a model: random histories, recorded in random pieces, several times over. */
#include "tests/fabric/scratch.h"

enum {
    STREAMS = 7,
    LENGTH = 400,
    ROUNDS = 40,
};

/* An event, or if `dropped` is not 0 a loss. */
struct happening {
    uint64_t ticks;
    uint64_t number; /* of the event in its stream */
    uint32_t thread;
    uint32_t dropped;
};

static struct happening history[STREAMS][LENGTH];
static bool recorded[STREAMS][LENGTH];

static void invent_history(uint64_t *seed)
{
    for (uint32_t stream = 0; stream < STREAMS; stream++) {
        struct happening next = {2 * SECOND, .thread = 1000 * stream + 1};
        for (size_t i = 0; i < LENGTH; i++) {
            uint64_t pause = next_random(seed) % 100;
            next.ticks += pause < 30 ? 0 : pause < 97 ? 26 * (pause % 4) : 20 * MILLISECOND;
            next.thread += next_random(seed) % 60 == 0;
            next.dropped = next_random(seed) % 40 ? 0 : 1 + next_random(seed) % 9;
            history[stream][i] = next;
            next.number += !next.dropped;
        }
    }
    memset(recorded, 0, sizeof recorded);
}

static struct batch header_at(uint32_t stream, size_t index)
{
    struct batch batch = fabric_stream(41 + stream / 3, stream % 3, history[stream][index].thread);
    batch.from.written = history[stream][index].number;
    for (size_t i = 0; i < index; i++)
        batch.from.dropped += history[stream][i].dropped;
    return batch;
}

/* Writes one batch, of at most `limit` happenings. Returns how many it took. */
static size_t record_batch(struct fabric *fabric, uint32_t stream, size_t index, size_t limit)
{
    const struct happening *first = &history[stream][index];
    struct batch batch = header_at(stream, index);
    struct pack_event events[LENGTH];
    size_t count = 0;
    for (; count < limit && !first[count].dropped && first[count].thread == first->thread; count++)
        events[count] = (struct pack_event){first[count].ticks, fabric_shape(TBUS_KIND_MARK), 0,
                                            &first[count].number};
    if (count > 0)
        fabric_events(fabric, &batch, events, count);
    else
        fabric_loss(fabric, &batch, first->ticks, TBUS_LOSS_FULL,
                    (struct stream_place){0, first->dropped});
    count += count == 0;
    memset(&recorded[stream][index], true, count);
    return count;
}

/* Records each stream from start to end, or a random part of it, in segments with random names. */
static void record(struct fabric *fabric, bool whole, uint64_t *seed)
{
    size_t at[STREAMS], end[STREAMS], left = 0;
    for (uint32_t stream = 0; stream < STREAMS; stream++) {
        at[stream] = whole ? 0 : next_random(seed) % LENGTH;
        end[stream] = whole ? LENGTH : at[stream] + 1 + next_random(seed) % (LENGTH - at[stream]);
        left += end[stream] - at[stream];
    }
    while (left > 0) {
        bool seal = next_random(seed) % 4;
        fabric->compress = next_random(seed) % 2;
        fabric_open(fabric, "%lx.tbs%s", next_random(seed), seal ? "" : ".open");
        for (uint64_t batches = 1 + next_random(seed) % 60; batches > 0 && left > 0; batches--) {
            uint32_t stream = next_random(seed) % STREAMS;
            size_t limit = 1 + next_random(seed) % 120, room = end[stream] - at[stream];
            size_t count =
                room ? record_batch(fabric, stream, at[stream], limit < room ? limit : room) : 0;
            at[stream] += count;
            left -= count;
        }
        fabric_close(fabric, seal);
    }
}

struct progress {
    size_t at[STREAMS];
    uint32_t in_slot[STREAMS]; /* the number of the thread that has each slot */
    uint64_t order;            /* a hash of it */
};

static void note_end(void *context, const struct timeline_thread *thread)
{
    struct progress *progress = context;
    assert_int_equal(progress->in_slot[thread->slot], thread->info.number);
    progress->in_slot[thread->slot] = 0;
}

static void check_slot(struct progress *progress, const struct tbus_event *event)
{
    assert_in_range(timeline_thread(event)->slot, 0, STREAMS - 1);
    uint32_t *number = &progress->in_slot[timeline_thread(event)->slot];
    assert_true(*number == 0 || *number == event->thread->number);
    *number = event->thread->number;
}

static void check_event(struct progress *progress, const struct tbus_event *event)
{
    uint32_t stream = event->thread->number / 1000;
    size_t *at = &progress->at[stream];
    assert_in_range(*at, 0, LENGTH - 1);
    if (!recorded[stream][*at]) {
        uint64_t missing = 0;
        for (; *at < LENGTH && !recorded[stream][*at]; ++*at)
            missing += history[stream][*at].dropped ? history[stream][*at].dropped : 1;
        assert_true(event->kind == TBUS_KIND_LOST && event->as.lost.reason == TBUS_LOSS_MISSING);
        assert_int_equal(event->as.lost.count, missing);
        return;
    }
    const struct happening *expected = &history[stream][(*at)++];
    assert_int_equal(event->ts, expected->ticks / 2);
    assert_int_equal(event->thread->number, expected->thread);
    assert_int_equal(event->kind, expected->dropped ? TBUS_KIND_LOST : TBUS_KIND_MARK);
    if (expected->dropped)
        assert_int_equal(event->as.lost.count, expected->dropped);
    else
        assert_int_equal(first_field(event), expected->number);
}

/* Returns a hash of the order in which the streams took turns. */
static uint64_t check_reading(struct scratch *scratch, int64_t from, int64_t to)
{
    struct progress progress = {0};
    for (uint32_t stream = 0; stream < STREAMS; stream++)
        for (size_t *at = &progress.at[stream]; *at < LENGTH; ++*at)
            if (recorded[stream][*at] && (int64_t)history[stream][*at].ticks / 2 >= from)
                break;

    struct tbus_reader *reader = scratch_read_plainly(scratch);
    tbus_reader_window(reader, from, to);
    timeline_on_thread_end(reader, note_end, &progress);
    int64_t latest = from;
    for (const struct tbus_event *event; (event = tbus_reader_next(reader)); latest = event->ts) {
        bool ends_later = event->kind == TBUS_KIND_LOST && event->as.lost.start < to;
        assert_in_range(event->ts, latest, ends_later ? INT64_MAX : to);
        check_slot(&progress, event);
        check_event(&progress, event);
        progress.order = progress.order * 31 + event->thread->number;
    }
    for (uint32_t stream = 0; stream < STREAMS; stream++) {
        assert_int_equal(progress.in_slot[stream], 0);
        for (size_t i = progress.at[stream]; i < LENGTH; i++)
            assert_true(!recorded[stream][i] || (int64_t)history[stream][i].ticks / 2 > to);
    }
    assert_string_equal(scratch->said, "");
    return progress.order;
}

static void overlapping_recordings_read_as_one(void **state)
{
    struct scratch *scratch = *state;
    for (uint64_t round = 0, seed = 1; round < ROUNDS; round++) {
        invent_history(&seed);
        record(scratch->fabric, true, &seed);
        uint64_t order = check_reading(scratch, 0, INT64_MAX);
        for (int i = 0; i < 3; i++)
            record(scratch->fabric, i == 0, &seed);
        assert_int_equal(check_reading(scratch, 0, INT64_MAX), order);
        scratch_empty(scratch);
    }
}

static void what_no_recording_holds_is_counted_missing(void **state)
{
    struct scratch *scratch = *state;
    for (uint64_t round = 0, seed = 2; round < ROUNDS; round++) {
        invent_history(&seed);
        for (int i = 0; i < 3; i++)
            record(scratch->fabric, false, &seed);
        check_reading(scratch, 0, INT64_MAX);
        scratch_empty(scratch);
    }
}

static void a_window_holds_its_events_and_no_false_loss(void **state)
{
    struct scratch *scratch = *state;
    for (uint64_t round = 0, seed = 3; round < ROUNDS; round++) {
        invent_history(&seed);
        record(scratch->fabric, true, &seed);
        record(scratch->fabric, false, &seed);
        for (int i = 0; i < 5; i++) {
            int64_t a = (int64_t)history[0][next_random(&seed) % LENGTH].ticks / 2;
            int64_t b = (int64_t)history[1][next_random(&seed) % LENGTH].ticks / 2;
            check_reading(scratch, a < b ? a : b, a < b ? b : a);
        }
        scratch_empty(scratch);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(overlapping_recordings_read_as_one),
        scratch_test(what_no_recording_holds_is_counted_missing),
        scratch_test(a_window_holds_its_events_and_no_false_loss),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
