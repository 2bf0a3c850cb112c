/* The encoders against their decoders. */
#include "common/heap.h"
#include "libsegment/clockmap.h"
#include "libsegment/codec.h"
#include "libsegment/column_put.h"
#include "libsegment/reader/tournament.h"
#include "tests/fabric/fabric.h"
#include "tests/unit/unit.h"

static uint64_t random_of_any_width(uint64_t *seed)
{
    uint64_t bits = next_random(seed);
    return bits >> next_random(seed) % 64;
}

static void check_varint(uint64_t value, size_t size)
{
    uint8_t bytes[VARINT_MAX];
    memset(bytes, 0xff, sizeof bytes);
    assert_int_equal(varint_put(bytes, value) - bytes, size);
    memset(bytes + size, 0xff, sizeof bytes - size);
    struct decoder whole = {bytes, bytes + size}, cut = {bytes, bytes + size - 1};
    assert_int_equal(decode_number(&whole), value);
    assert_true(!whole.failed && whole.at == whole.end);
    decode_number(&cut);
    assert_true(cut.failed);
}

static void varints_take_a_byte_for_seven_bits(void **state)
{
    check_varint(0, 1);
    for (unsigned size = 1; size <= 8; size++) {
        check_varint((UINT64_C(1) << 7 * size) - 1, size);
        check_varint(UINT64_C(1) << 7 * size, size + 1);
    }
    check_varint(UINT64_MAX, 9);
    for (uint64_t seed = 1, i = 0; i < 10000; i++) {
        uint64_t value = random_of_any_width(&seed), difference = i % 2 ? value : -value;
        check_varint(value, value >> 56 ? 9 : (63 - (size_t)__builtin_clzll(value | 1)) / 7 + 1);
        assert_int_equal(unzigzag(zigzag(difference)), difference);
    }
}

enum {
    MAX_EVENTS = 7000
};

struct sample_event {
    struct pack_event event;
    uint64_t words[TBUS_MAX_WORDS];
};

/* Runs of regular events, broken by surprises of every sort. With a period, sites take turns. */
static void make_event(struct sample_event *next, const struct sample_event *last, uint64_t period,
                       uint64_t *seed)
{
    static const char text[300] = "some text that a blob is cut from";
    *next = *last;
    next->event.words = next->words;
    next->event.ticks += next_random(seed) % 4 ? 26 : random_of_any_width(seed) >> 33;
    next->event.ticks += (uint64_t)(next_random(seed) % 20000 == 0) << 40;
    if (period || next_random(seed) % 4 == 0) {
        uint32_t before = (last->event.shape & TBUS_SHAPE_SITE_MASK) - PACK_FIRST_SITE;
        uint32_t site =
            (period && next_random(seed) % 30 ? before + period : next_random(seed)) % 12;
        uint32_t words = site == 11 ? TBUS_MAX_WORDS : site % 4;
        next->event.shape = (PACK_FIRST_SITE + site) | words << TBUS_SHAPE_WORDS_SHIFT |
                            (site > 8 ? TBUS_SHAPE_BLOB : 0) |
                            (site == 5 || site == 6 ? TBUS_SHAPE_KEYED : 0);
        next->event.blob = text + next_random(seed) % 2;
        next->event.blob_size = site > 8 ? next_random(seed) % 5 * (site == 9 ? 3 : 11) : 0;
    }
    if (next_random(seed) % 50 == 0)
        next->event.cpu = next_random(seed) % 2 ? PACK_NO_CPU : next_random(seed) % 1000;
    for (size_t i = 0; i < TBUS_MAX_WORDS; i++)
        next->words[i] = next_random(seed) % 16 ? last->words[i] + i : random_of_any_width(seed);
    if (next->event.shape & TBUS_SHAPE_KEYED)
        next->words[0] %= 3;
}

/* As writerd does it. Returns how many of the events it took. */
static size_t pack_as_records(struct packer *packer, const struct sample_event *events,
                              size_t count)
{
    static uint64_t records[MAX_EVENTS * 64];
    static size_t ends[MAX_EVENTS];
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        const struct pack_event *event = &events[i].event;
        uint64_t *record = &records[used * PACK_RECORD_SIZE / 8];
        uint32_t words = tbus_shape_words(event->shape);
        record[0] = event->ticks;
        record[1] = event->shape | (uint64_t)event->cpu << 32 | (uint64_t)event->blob_size << 48;
        memcpy(&record[2], event->words, words * sizeof *record);
        memcpy(&record[2 + words], event->blob, event->blob_size);
        ends[i] = used += pack_event_records(record[1], UINT32_MAX);
    }
    size_t taken = packer_add_records(packer, records, used);
    while (ends[count - 1] > taken)
        count--;
    assert_int_equal(ends[count - 1], taken);
    return count;
}

static size_t pack_one_by_one(struct packer *packer, const struct sample_event *events,
                              size_t count)
{
    size_t taken = 0;
    while (taken < count && packer_add(packer, &events[taken].event))
        taken++;
    return taken;
}

static void check_event(void *context, const struct pack_event *event)
{
    const struct sample_event **next = context;
    const struct pack_event *expected = &(*next)++->event;
    assert_int_equal(event->shape, expected->shape);
    assert_int_equal(event->ticks, expected->ticks);
    assert_int_equal(event->cpu, expected->cpu);
    assert_memory_equal(event->words, expected->words,
                        tbus_shape_words(event->shape) * sizeof *event->words);
    assert_int_equal(event->blob_size, expected->blob_size);
    assert_memory_equal(event->blob, expected->blob, event->blob_size);
}

static enum tbus_kind kind_of(void *context, uint32_t site)
{
    return TBUS_KIND_MARK + site % 3;
}

static void check_nesting(const struct batch *batch, const struct sample_event *events)
{
    uint32_t closes = 0, opens = 0;
    for (size_t i = 0; i < batch->to.written; i++) {
        enum tbus_kind kind = kind_of(NULL, events[i].event.shape & TBUS_SHAPE_SITE_MASK);
        if (kind == TBUS_KIND_END && opens == 0)
            closes++;
        else
            opens += (kind == TBUS_KIND_BEGIN) - (kind == TBUS_KIND_END);
    }
    assert_int_equal(batch->closes, closes);
    assert_int_equal(batch->opens, opens);
}

static void events_unpack_as_they_were_packed(void **state)
{
    static struct packer packer = {kind_of}, portable = {kind_of, .portable = true};
    static struct sample_event events[MAX_EVENTS];
    for (uint64_t round = 0, seed = 2; round < 120; round++) {
        struct sample_event before = {.event = {seed >> 1, PACK_FIRST_SITE, .blob = ""}};
        size_t count = 1 + (next_random(&seed) % MAX_EVENTS >> round % 3 * 4);
        for (size_t i = 0; i < count; i++)
            make_event(&events[i], i ? &events[i - 1] : &before, round % 5, &seed);
        packer_start(&packer, events[0].event.ticks);
        packer_start(&portable, events[0].event.ticks);
        size_t (*pack)(struct packer *, const struct sample_event *, size_t) =
            round % 2 ? pack_as_records : pack_one_by_one;
        size_t taken = pack(&packer, events, count);
        assert_int_equal(pack(&portable, events, count), taken);

        struct batch packed = {.source = seed, .thread_name = "t"}, twin = packed, batch;
        struct buffer out = {0};
        struct block block;
        packer_finish(&packer, &packed);
        packer_finish(&portable, &twin);
        assert_int_equal(twin.body_size, packed.body_size);
        assert_memory_equal(portable.body, packer.body, packed.body_size);
        encode_batch(&out, &packed, packer.body, NULL);
        assert_true(block_check(out.data, out.size, &block));
        assert_true(decode_batch(&block.payload, &batch));
        assert_true(batch.source == seed && batch.to.written == taken);
        const struct sample_event *next = events;
        assert_true(fabric_unpack(&batch, block.payload.at, check_event, &next));
        assert_int_equal(next - events, taken);
        check_nesting(&batch, events);
        buffer_free(&out);
    }
}

static void a_batch_ends_when_the_lists_of_its_slots_have_no_room(void **state)
{
    enum {
        SITES = 600,
        EACH = 65 /* one more than a list's fourth size holds */
    };
    static struct packer packer;
    static struct sample_event events[SITES * EACH];
    for (uint32_t i = 0; i < ARRAY_SIZE(events); i++) {
        events[i].words[0] = i;
        events[i].event =
            (struct pack_event){.shape = (PACK_FIRST_SITE + i / EACH) | 1 << TBUS_SHAPE_WORDS_SHIFT,
                                .words = events[i].words,
                                .blob = ""};
    }
    packer_start(&packer, 0);
    size_t taken = pack_one_by_one(&packer, events, ARRAY_SIZE(events));
    struct batch batch = {0};
    packer_finish(&packer, &batch);
    assert_in_range(taken, GROUP_MAX_EVENTS, ARRAY_SIZE(events) - 1);
    assert_true(batch.body_size < PACK_TARGET_SIZE);
    const struct sample_event *next = events;
    assert_true(fabric_unpack(&batch, packer.body, check_event, &next));
    assert_int_equal(next - events, taken);
}

/* The packer knows a blob by samples of it. */
static void blobs_that_differ_in_any_one_byte_stay_apart(void **state)
{
    static struct packer packer;
    static struct sample_event events[200];
    static char blobs[100][100];
    for (uint32_t size = 1; size < ARRAY_SIZE(blobs); size++) {
        size_t count = 2 * (size + 1);
        for (size_t i = 0; i < count; i++) {
            char *blob = blobs[i % (size + 1)];
            blob[i % (size + 1)] = 1;
            events[i].event = (struct pack_event){.shape = PACK_FIRST_SITE | TBUS_SHAPE_BLOB,
                                                  .words = events[i].words,
                                                  .blob = blob,
                                                  .blob_size = size};
        }
        struct batch batch = {0};
        packer_start(&packer, 0);
        assert_int_equal(pack_as_records(&packer, events, count), count);
        packer_finish(&packer, &batch);
        const struct sample_event *next = events;
        assert_true(fabric_unpack(&batch, packer.body, check_event, &next));
        assert_int_equal(next - events, count);
    }
}

/* Values of one width, with some wider ones among them, about a base and along a stride. */
static void columns_of_every_width_and_length_read_back(void **state)
{
    static struct column_scratch scratch;
    static uint64_t words[GROUP_MAX_EVENTS], copy[GROUP_MAX_EVENTS + COLUMN_SLACK];
    static uint8_t bytes[16 * GROUP_MAX_EVENTS], by_vectors[sizeof bytes];
    for (uint64_t round = 0, seed = 5; round < 4000; round++) {
        size_t count = 1 + (next_random(&seed) % GROUP_MAX_EVENTS >> round % 11);
        uint64_t base = round % 3 ? 0 : next_random(&seed),
                 stride = round % 7 ? 0 : random_of_any_width(&seed);
        uint64_t odds = 1 + next_random(&seed) % 300;
        for (size_t i = 0; i < count; i++) {
            uint64_t usual = round % 65 ? next_random(&seed) >> (64 - round % 65) : 0;
            copy[i] = words[i] = base + i * stride +
                                 (next_random(&seed) % odds ? usual : random_of_any_width(&seed));
        }
        scratch.avx2 = false;
        const uint8_t *end = column_put_words(bytes, copy, count, &scratch);
        scratch.avx2 = HAS_AVX2();
        memcpy(copy, words, count * sizeof *words);
        assert_int_equal(column_put_words(by_vectors, copy, count, &scratch) - by_vectors,
                         end - bytes);
        assert_memory_equal(by_vectors, bytes, (size_t)(end - bytes));
        assert_in_range(end - bytes, 1, 14 * count);
        struct decoder whole = {bytes, end}, skipped = whole, cut = {bytes, end - 1};
        assert_true(column_get_words(&whole, copy, count) && whole.at == end);
        assert_memory_equal(copy, words, count * sizeof *words);
        assert_true(column_get_words(&skipped, NULL, count) && skipped.at == end);
        assert_false(column_get_words(&cut, copy, count));
    }
}

static void a_drifting_counter_converts_within_a_few_nanoseconds(void **state)
{
    struct clockmap map = {.ticks_per_second = 3 * SECOND};
    struct clock_sample sample = {{5 * SECOND, SECOND}};
    uint64_t seed = 3;
    for (int i = 0; i < 200; i++) {
        assert_true(clockmap_add(&map, &sample));
        assert_false(clockmap_add(&map, &sample));
        sample.at[COLUMN_TICKS] += 3 * SECOND + (int64_t)(next_random(&seed) % 600000) - 300000;
        sample.at[COLUMN_MONOTONIC] += SECOND;
    }
    assert_false(clockmap_add(&map, &(struct clock_sample){{1, 1000 * SECOND}}));

    for (size_t i = 0; i + 1 < map.samples.count; i++) {
        const int64_t *a = map.samples.items[i].at, *b = map.samples.items[i + 1].at;
        int64_t run = b[COLUMN_TICKS] - a[COLUMN_TICKS],
                part = (int64_t)(next_random(&seed) % (uint64_t)run);
        int64_t exact = a[COLUMN_MONOTONIC] + part * SECOND / run;
        assert_in_range(
            clockmap_convert(&map, COLUMN_TICKS, COLUMN_MONOTONIC, a[COLUMN_TICKS] + part),
            exact - 1, exact);
        assert_true(clockmap_convert(&map, COLUMN_TICKS, COLUMN_MONOTONIC, b[COLUMN_TICKS] - 1) <=
                    b[COLUMN_MONOTONIC]);
    }
    assert_in_range(clockmap_convert(&map, COLUMN_TICKS, COLUMN_MONOTONIC, 2 * SECOND), 0, 1);
    clockmap_free(&map);
}

static void a_step_of_the_wall_clock_is_not_smeared(void **state)
{
    struct clockmap map = {.ticks_per_second = SECOND};
    clockmap_add(&map, &(struct clock_sample){{0, 0, 0, 0, 5000 * SECOND}});
    clockmap_add(&map, &(struct clock_sample){{SECOND, SECOND, SECOND, SECOND, 1401 * SECOND}});
    assert_int_equal(clockmap_convert(&map, COLUMN_TICKS, COLUMN_REAL, 7), 5000 * SECOND + 7);
    assert_int_equal(clockmap_convert(&map, COLUMN_TICKS, COLUMN_REAL, SECOND), 1401 * SECOND);
    clockmap_free(&map);
}

static void the_tournament_and_the_heap_agree(void **state)
{
    struct tournament tournament = {0};
    struct heap heap = {0};
    int64_t latest = INT64_MIN;
    for (uint64_t i = 1, seed = 4; i < 20000; i++) {
        bool growing = i / 1000 % 2 == 0;
        if (heap.count == 0 || next_random(&seed) % 4 < (growing ? 3 : 1)) {
            int64_t time = (latest < -100 ? -100 : latest) + (int64_t)(next_random(&seed) % 9);
            tournament_add(&tournament, (void *)i, time, i << TOURNAMENT_LEAF_BITS);
            heap_push(&heap, (struct heap_entry){time, i, (void *)i});
            continue;
        }
        assert_true(heap_top_key(&heap) >= latest);
        latest = heap_top_key(&heap);
        assert_int_equal(tournament.keys[1].time, latest);
        assert_ptr_equal(tournament.items[key_leaf(tournament.keys[1])], heap_pop(&heap));
        if (heap.count > 0)
            assert_int_equal(tournament_runner_up(&tournament), heap_top_key(&heap));
        tournament_remove_winner(&tournament);
    }
    tournament_free(&tournament);
    free(heap.items);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(varints_take_a_byte_for_seven_bits),
        cmocka_unit_test(events_unpack_as_they_were_packed),
        cmocka_unit_test(a_batch_ends_when_the_lists_of_its_slots_have_no_room),
        cmocka_unit_test(blobs_that_differ_in_any_one_byte_stay_apart),
        cmocka_unit_test(columns_of_every_width_and_length_read_back),
        cmocka_unit_test(a_drifting_counter_converts_within_a_few_nanoseconds),
        cmocka_unit_test(a_step_of_the_wall_clock_is_not_smeared),
        cmocka_unit_test(the_tournament_and_the_heap_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
