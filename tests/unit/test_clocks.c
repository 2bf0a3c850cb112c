/* writerd's history of the clocks, fed with a machine whose clocks break. */
#include "libcontrol/clocks.h"
#include "tests/unit/unit.h"

#define FIRST_TICKS (3000 * SECOND)

enum {
    TICKS_PER_NANOSECOND = 3
};

struct machine {
    struct clocks clocks;
    struct clock_sample now;
    int64_t drift; /* of all but the raw clock, in parts per million */
};

static const char *run_for(struct machine *machine, int64_t nanoseconds)
{
    machine->now.at[COLUMN_TICKS] += nanoseconds * TICKS_PER_NANOSECOND;
    for (int column = COLUMN_MONOTONIC; column < CLOCK_COUNT; column++)
        machine->now.at[column] +=
            nanoseconds + (column == COLUMN_RAW ? 0 : nanoseconds * machine->drift / 1000000);
    return clocks_observe(&machine->clocks, machine->now);
}

static int boot(void **state)
{
    struct machine *machine = *state = xcalloc(1, sizeof *machine);
    struct clocks *clocks = &machine->clocks;
    machine->now = (struct clock_sample){{FIRST_TICKS, 1000 * SECOND, 1000 * SECOND}};
    clocks->started = clocks->latest = machine->now;
    clocks->history.ticks_per_second = TICKS_PER_NANOSECOND * SECOND;
    clocks->ticks_per_raw_nanosecond = TICKS_PER_NANOSECOND;
    clocks->latest_is_used = true;
    clockmap_add(&clocks->history, &machine->now);
    *array_push(&clocks->epochs) = (struct epoch){0, machine->now.at[COLUMN_TICKS], 0};
    for (int i = 0; i < 10; i++)
        assert_null(run_for(machine, 10 * MILLISECOND));
    return 0;
}

static int halt(void **state)
{
    clocks_free(&((struct machine *)*state)->clocks);
    free(*state);
    return 0;
}

/* An event stamped at that moment must be read back as that moment. */
static void assert_placed(const struct machine *machine, struct clock_sample moment)
{
    struct batch batch = {0};
    batch.first_ticks = batch.last_ticks = (uint64_t)moment.at[COLUMN_TICKS];
    assert_true(clocks_place(&machine->clocks, &batch, 0));
    int64_t time = clockmap_convert(&machine->clocks.history, COLUMN_TICKS, COLUMN_MONOTONIC,
                                    (int64_t)batch.first_ticks);
    assert_in_range(time, moment.at[COLUMN_MONOTONIC] - MICROSECOND,
                    moment.at[COLUMN_MONOTONIC] + MICROSECOND);
}

static void drift_that_changes_is_no_break(void **state)
{
    struct machine *machine = *state;
    struct clock_sample moments[200];
    uint64_t seed = 1;
    for (size_t i = 0; i < ARRAY_SIZE(moments); i++) {
        machine->drift = i % 7 ? machine->drift : (int64_t)(next_random(&seed) % 1001) - 500;
        assert_null(run_for(machine, 10 * MILLISECOND));
        moments[i] = machine->now;
    }
    for (size_t i = 0; i < ARRAY_SIZE(moments); i++)
        assert_placed(machine, moments[i]);
}

/* No single sample strays far from the line here, but together they do. */
static void a_bend_survives_frequent_samples(void **state)
{
    struct machine *machine = *state;
    for (machine->drift = -500; machine->drift <= 500; machine->drift += 250) {
        struct clock_sample bend = machine->now;
        for (int i = 0; i < 1500; i++)
            run_for(machine, 100 * MICROSECOND);
        assert_placed(machine, bend);
    }
    assert_in_range(machine->clocks.history.samples.count, 1, 100);
}

static void break_and_check(struct machine *machine, enum clock_column column, int64_t jump,
                            const char *cause)
{
    struct clock_sample before = machine->now;
    machine->now.at[column] += jump;
    assert_string_equal(run_for(machine, 10 * MILLISECOND), cause);
    assert_null(run_for(machine, 10 * MILLISECOND));
    assert_placed(machine, before);
    assert_placed(machine, machine->now);
}

static void the_counter_jumps_ahead(void **state)
{
    break_and_check(*state, COLUMN_TICKS, 86400 * SECOND, "the CPU's counter jumped");
}

static void the_counter_is_reset(void **state)
{
    break_and_check(*state, COLUMN_TICKS, -FIRST_TICKS, "the CPU's counter jumped");
}

static void the_wall_clock_steps(void **state)
{
    break_and_check(*state, COLUMN_REAL, 3600 * SECOND, "the wall clock stepped");
    break_and_check(*state, COLUMN_REAL, -7200 * SECOND, "the wall clock stepped");
}

static void the_machine_sleeps(void **state)
{
    break_and_check(*state, COLUMN_BOOT, 3600 * SECOND, "the machine was suspended");
}

static void a_stall_during_a_fast_slew_is_no_break(void **state)
{
    struct machine *machine = *state;
    machine->drift = 83333;
    for (int i = 0; i < 1000; i++)
        assert_null(run_for(machine, (i % 100 ? 10 : 500) * MILLISECOND));
}

static void a_long_run_keeps_a_bounded_history_and_its_bends(void **state)
{
    struct machine *machine = *state;
    struct clock_sample moments[200];
    for (size_t i = 0; i < ARRAY_SIZE(moments); i++) {
        moments[i] = machine->now;
        machine->drift = (int64_t)(i % 3) * 5;
        for (int step = 0; step < 1001; step++)
            run_for(machine, 200 * MILLISECOND);
    }
    assert_in_range(machine->clocks.history.samples.count, 1, 20000);
    for (size_t i = 0; i < ARRAY_SIZE(moments); i++)
        assert_placed(machine, moments[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(drift_that_changes_is_no_break, boot, halt),
        cmocka_unit_test_setup_teardown(a_bend_survives_frequent_samples, boot, halt),
        cmocka_unit_test_setup_teardown(the_counter_jumps_ahead, boot, halt),
        cmocka_unit_test_setup_teardown(the_counter_is_reset, boot, halt),
        cmocka_unit_test_setup_teardown(the_wall_clock_steps, boot, halt),
        cmocka_unit_test_setup_teardown(the_machine_sleeps, boot, halt),
        cmocka_unit_test_setup_teardown(a_stall_during_a_fast_slew_is_no_break, boot, halt),
        cmocka_unit_test_setup_teardown(a_long_run_keeps_a_bounded_history_and_its_bends, boot,
                                        halt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
