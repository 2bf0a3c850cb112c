/* The spans that are open at a window's start, against a model, far beyond what is replayed. */
#include "tests/fabric/scratch.h"

enum {
    THREADS = 3,
    TURNS = 1500,
    MAX_DEPTH = 64,
    BALLAST = 30000, /* bytes a turn */
};

#define TURN_TIME(turn) (SECOND + (int64_t)(turn)*10 * MILLISECOND)

/* The numbers of the open begins. */
struct stack {
    uint64_t begins[MAX_DEPTH];
    size_t depth;
};

static struct stack before_turn[TURNS][THREADS];

static void take_turn(struct fabric *fabric, struct batch *batch, struct stack *stack, size_t turn,
                      uint64_t *seed)
{
    static uint64_t serial;
    struct pack_event events[8];
    uint64_t numbers[8];
    size_t count = 1 + next_random(seed) % 8;
    for (size_t i = 0; i < count; i++) {
        bool begins = stack->depth <= 1 || (stack->depth < MAX_DEPTH && next_random(seed) % 2);
        uint32_t end = serial % 2 ? fabric_shape(TBUS_KIND_END) : fabric_scope_end(TBUS_KIND_BEGIN);
        numbers[i] = ++serial;
        events[i] =
            (struct pack_event){2 * (uint64_t)TURN_TIME(turn) + i,
                                begins ? fabric_shape(TBUS_KIND_BEGIN) : end, 0, &numbers[i]};
        if (begins)
            stack->begins[stack->depth++] = serial;
        else
            stack->depth--;
    }
    fabric_events(fabric, batch, events, count);
}

static void add_ballast(struct fabric *fabric, struct batch *batch, size_t turn)
{
    static const uint8_t zeros[BALLAST];
    const uint64_t word = BALLAST << TBUS_TEXT_SIZE_SHIFT;
    fabric_events(fabric, batch,
                  &(struct pack_event){2 * (uint64_t)TURN_TIME(turn), fabric_shape(TBUS_KIND_STACK),
                                       0, &word, zeros, BALLAST},
                  1);
}

/* Thread 0 falls asleep early, thread 1 is replaced midway, and one segment is never sealed. */
static void record(struct fabric *fabric, const char *prefix, size_t turns_a_segment)
{
    struct batch batches[THREADS], ballast = fabric_stream(42, 0, 9999);
    struct stack stacks[THREADS] = {0};
    uint64_t seed = 1;
    for (uint32_t i = 0; i < THREADS; i++)
        batches[i] = fabric_stream(41, i, i + THREADS);
    for (size_t turn = 0; turn < TURNS; turn++) {
        size_t segment = turn / turns_a_segment;
        if (turn % turns_a_segment == 0)
            fabric_open(fabric, "%s%zu.tbs%s", prefix, segment, segment == 2 ? ".open" : "");
        memcpy(before_turn[turn], stacks, sizeof stacks);
        if (turn == TURNS / 3) {
            batches[1].thread += THREADS;
            stacks[1].depth = 0;
        }
        for (uint32_t i = turn > 20; i < THREADS; i++)
            take_turn(fabric, &batches[i], &stacks[i], turn, &seed);
        add_ballast(fabric, &ballast, turn);
        if ((turn + 1) % turns_a_segment == 0)
            fabric_close(fabric, segment != 2);
    }
}

static void forget_thread(void *context, const struct timeline_thread *thread)
{
    struct stack *stacks = context;
    if (thread->exited)
        stacks[thread->info.number % THREADS].depth = 0;
}

static void check_window_at(struct scratch *scratch, size_t turn)
{
    struct stack stacks[THREADS] = {0};
    struct tbus_reader *reader = scratch_read_plainly(scratch);
    tbus_reader_window(reader, TURN_TIME(turn), TURN_TIME(turn));
    timeline_include_open_spans(reader);
    timeline_on_thread_end(reader, forget_thread, stacks);
    const struct tbus_event *event;
    while ((event = tbus_reader_next(reader))->ts < TURN_TIME(turn)) {
        struct stack *stack = &stacks[event->thread->number % THREADS];
        assert_true(event->kind == TBUS_KIND_BEGIN ? stack->depth < MAX_DEPTH : stack->depth > 0);
        if (event->kind == TBUS_KIND_BEGIN)
            stack->begins[stack->depth++] = first_field(event);
        else
            stack->depth--;
    }
    for (size_t i = 0; i < THREADS; i++) {
        assert_int_equal(stacks[i].depth, before_turn[turn][i].depth);
        assert_memory_equal(stacks[i].begins, before_turn[turn][i].begins,
                            stacks[i].depth * sizeof(uint64_t));
    }
    assert_string_equal(scratch->said, "");
}

static void open_spans_are_found_without_reading_all_before(void **state)
{
    struct scratch *scratch = *state;
    record(scratch->fabric, "", 100);
    for (size_t turn = 3; turn < TURNS; turn += 37) {
        check_window_at(scratch, turn);
        assert_in_range(tbus_reader_totals(scratch->reader)->bytes_read, 0, 10 << 20);
    }
}

static void copies_open_no_span_twice(void **state)
{
    struct scratch *scratch = *state;
    record(scratch->fabric, "", 100);
    for (size_t segment = 0; segment < TURNS / 100; segment += 3) {
        char name[32], copy[32];
        snprintf(name, sizeof name, "%zu.tbs", segment);
        snprintf(copy, sizeof copy, "copy%zu.tbs", segment);
        assert_int_equal(link(name, copy), 0);
    }
    for (size_t turn = 3; turn < TURNS; turn += 111)
        check_window_at(scratch, turn);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(open_spans_are_found_without_reading_all_before),
        scratch_test(copies_open_no_span_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
