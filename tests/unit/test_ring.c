/*
 * The real producer and the real cursor on one ring, against a model: event n carries n and text
 * made from n, so whatever is read must be the next number, or a loss must say how many are
 * missing.
 */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/alloc.h"
#include "libbus/state.h"
#include "libcontrol/cursor.h"
#include "tests/fabric/fabric.h"
#include "tests/unit/unit.h"

enum {
    STEPS = 20000,
    CONCURRENT_EVENTS = 300000,
    LONGEST_TEXT = 3000,
};

struct rig {
    struct tbus_ring *ring;
    struct ring_cursor cursor;
    struct packer packer;
    uint64_t emitted;
    uint64_t accounted; /* read or reported lost */
    uint64_t lost;
    uint64_t accounted_at_release;
    _Atomic bool finished;
};

static uint8_t text[LONGEST_TEXT + 256];

static uint32_t text_size(uint64_t n)
{
    return n % 5 ? 0 : (uint32_t)(n * 2654435761U % (n % 100 ? 64 : LONGEST_TEXT));
}

static void emit(struct rig *rig)
{
    uint64_t n = rig->emitted++;
    if (text_size(n) > 0)
        TBUS_MARK("large", TBUS_U64("n", n), TBUS_BYTES("text", text + n % 256, text_size(n)));
    else
        TBUS_MARK("small", TBUS_U64("n", n));
}

static void check_event(void *context, const struct pack_event *event)
{
    struct rig *rig = context;
    uint64_t n = rig->accounted++;
    assert_int_equal(event->words[0], n);
    assert_int_equal(event->blob_size, text_size(n));
    if (text_size(n) > 0)
        assert_memory_equal(event->blob, text + n % 256, text_size(n));
}

static bool read_batch(struct rig *rig)
{
    struct batch batch;
    enum cursor_result result = cursor_next(&rig->cursor, UINT64_MAX, &rig->packer, &batch);
    assert_int_not_equal(result, CURSOR_CORRUPT);
    if (result == CURSOR_EMPTY)
        return false;
    assert_int_equal(batch.from.written + batch.from.dropped, rig->accounted);
    if (batch.loss) {
        rig->lost += batch.to.written + batch.to.dropped - rig->accounted;
        rig->accounted = batch.to.written + batch.to.dropped;
    } else {
        assert_true(fabric_unpack(&batch, rig->packer.body, check_event, rig));
    }
    return true;
}

static void release(struct rig *rig)
{
    cursor_release(rig->ring, rig->cursor.at);
    rig->accounted_at_release = rig->accounted;
}

/* As after a kill -9: all that is left is what the ring says. */
static void restart(struct rig *rig)
{
    cursor_start(&rig->cursor,
                 (struct tbus_ring_map){rig->ring, rig->ring->capacity, TBUS_MAX_REGION_SIZE},
                 cursor_stored(rig->ring));
    rig->accounted = rig->accounted_at_release;
}

static struct rig *open_sized_rig(enum tbus_on_full on_full, size_t ring_size)
{
    char name[32];
    snprintf(name, sizeof name, "test-ring-%llx", (unsigned long long)tbus_random_id());
    struct tbus_options options = {sizeof options, name, .enable = "*", .ring_size = ring_size,
                                   .on_full = on_full};
    tbus_close();
    assert_int_equal(tbus_open(&options), 0);
    struct tbus_bus *bus = &tbus_program.config.bus;
    tbus_bus_remove_regions(bus);
    shm_unlink(tbus_control_name(bus).text);

    /* The producer's own mapping, so that ThreadSanitizer sees both sides. */
    struct rig *rig = xcalloc(1, sizeof *rig);
    rig->ring = tbus_self.ring;
    restart(rig);
    return rig;
}

static struct rig *open_rig(enum tbus_on_full on_full)
{
    return open_sized_rig(on_full, 64 << 10);
}

static void close_rig(struct rig *rig)
{
    while (read_batch(rig))
        continue;
    assert_int_equal(rig->accounted, rig->emitted);
    free(rig);
}

static void take_turns(enum tbus_on_full on_full, uint64_t seed)
{
    struct rig *rig = open_rig(on_full);
    for (int step = 0; step < STEPS; step++) {
        uint64_t dice = next_random(&seed) % 100;
        if (dice < 40)
            for (uint64_t left = next_random(&seed) % (dice == 0 ? 3000 : 30); left > 0; left--)
                emit(rig);
        else if (dice < 85)
            read_batch(rig);
        else if (dice < 98)
            release(rig);
        else
            restart(rig);
    }
    assert_in_range(rig->lost, 1, rig->emitted - 1);
    close_rig(rig);
}

static void dropping_accounts_for_every_event(void **state)
{
    for (uint64_t seed = 1; seed <= 3; seed++)
        take_turns(TBUS_ON_FULL_DROP, seed);
}

static void overwriting_accounts_for_every_event(void **state)
{
    for (uint64_t seed = 1; seed <= 3; seed++)
        take_turns(TBUS_ON_FULL_OVERWRITE, seed);
}

static void a_drained_ring_loses_nothing(void **state)
{
    struct rig *rig = open_rig(TBUS_ON_FULL_DROP);
    for (int round = 0; round < 500; round++) {
        for (int i = 0; i < 200; i++)
            emit(rig);
        while (read_batch(rig))
            release(rig);
    }
    assert_int_equal(rig->lost, 0);
    close_rig(rig);
}

static void a_ring_grows_beside_its_reader_until_it_is_at_its_capacity(void **state)
{
    struct rig *rig = open_sized_rig(TBUS_ON_FULL_DROP, 0);
    uint64_t seed = 1;
    /* The reader falls ever further behind, and starts over now and then. */
    while (atomic_load(&rig->ring->dropped) == 0) {
        for (uint64_t left = next_random(&seed) % 5000; left > 0; left--)
            emit(rig);
        if (next_random(&seed) % 4 == 0 && read_batch(rig))
            release(rig);
        if (next_random(&seed) % 16 == 0)
            restart(rig);
    }
    uint64_t held = tbus_ring_records_between(&rig->cursor.map, atomic_load(&rig->ring->oldest),
                                              cursor_head(&rig->cursor));
    assert_in_range(held, rig->ring->capacity,
                    rig->ring->capacity + tbus_chunk_records(rig->ring->capacity));
    close_rig(rig);
}

static void check_texts(void *context, const struct pack_event *event)
{
    struct rig *rig = context;
    uint64_t n = rig->accounted++, second = n % 3 ? n % 40 : 0;
    assert_int_equal(event->words[0], n << TBUS_TEXT_SIZE_SHIFT);
    assert_int_equal(event->words[1], n);
    assert_int_equal(event->words[2], n % 3 ? second << TBUS_TEXT_SIZE_SHIFT : TBUS_TEXT_NULL);
    assert_int_equal(event->blob_size, n + second);
    for (uint32_t i = 0; i < event->blob_size; i++)
        assert_int_equal(((const char *)event->blob)[i], i < n ? 'a' : 'b');
}

/* The shortcut gives up at a null or a long text, which may be after it has stored another. */
static void texts_of_every_length_arrive_whole(void **state)
{
    static char first[1500], second[41];
    struct rig *rig = open_rig(TBUS_ON_FULL_DROP);
    memset(first, 'a', sizeof first - 1);
    memset(second, 'b', sizeof second - 1);
    for (uint64_t n = 0; n < sizeof first; n++) {
        TBUS_MARK("texts", TBUS_STR("first", first + sizeof first - 1 - n), TBUS_U64("n", n),
                  TBUS_STR("second", n % 3 ? second + 40 - n % 40 : NULL));
        struct batch batch;
        while (cursor_next(&rig->cursor, UINT64_MAX, &rig->packer, &batch) == CURSOR_BATCH)
            assert_true(fabric_unpack(&batch, rig->packer.body, check_texts, rig));
        release(rig);
    }
    assert_int_equal(rig->accounted, sizeof first);
    free(rig);
}

static void portable_code_packs_the_same_bytes(void **state)
{
    struct rig *rig = open_rig(TBUS_ON_FULL_DROP);
    struct packer *portable = xcalloc(1, sizeof *portable);
    uint64_t seed = 1, bytes = 0;
    for (int round = 0; round < 100; round++) {
        for (int i = 0; i < 100; i++) {
            emit(rig);
            TBUS_MARK("random", TBUS_U64("a", next_random(&seed) >> i % 64), TBUS_I64("b", -i));
        }
        struct ring_cursor twin = rig->cursor;
        portable->portable = true;
        struct batch own, other;
        while (cursor_next(&rig->cursor, UINT64_MAX, &rig->packer, &own) == CURSOR_BATCH) {
            assert_int_equal(cursor_next(&twin, UINT64_MAX, portable, &other), CURSOR_BATCH);
            assert_int_equal(own.body_size, other.body_size);
            assert_memory_equal(rig->packer.body, portable->body, own.body_size);
            bytes += own.body_size;
        }
        release(rig);
    }
    assert_true(bytes > 100000);
    free(portable);
    free(rig);
}

static void *consume(void *context)
{
    struct rig *rig = context;
    while (!atomic_load(&rig->finished))
        if (read_batch(rig))
            release(rig);
    return NULL;
}

static void run_side_by_side(enum tbus_on_full on_full)
{
    struct rig *rig = open_rig(on_full);
    pthread_t consumer;
    assert_int_equal(pthread_create(&consumer, NULL, consume, rig), 0);
    while (rig->emitted < CONCURRENT_EVENTS)
        emit(rig);
    atomic_store(&rig->finished, true);
    pthread_join(consumer, NULL);
    close_rig(rig);
}

static void dropping_beside_a_reader(void **state)
{
    run_side_by_side(TBUS_ON_FULL_DROP);
}

static void overwriting_beside_a_reader(void **state)
{
#if defined(__SANITIZE_THREAD__)
    print_message("the reader copies and then checks: a race by design, which spin verifies\n");
    skip();
#endif
    run_side_by_side(TBUS_ON_FULL_OVERWRITE);
}

int main(void)
{
    uint64_t seed = 0;
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (uint8_t)next_random(&seed);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dropping_accounts_for_every_event),
        cmocka_unit_test(overwriting_accounts_for_every_event),
        cmocka_unit_test(a_drained_ring_loses_nothing),
        cmocka_unit_test(a_ring_grows_beside_its_reader_until_it_is_at_its_capacity),
        cmocka_unit_test(texts_of_every_length_arrive_whole),
        cmocka_unit_test(portable_code_packs_the_same_bytes),
        cmocka_unit_test(dropping_beside_a_reader),
        cmocka_unit_test(overwriting_beside_a_reader),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
