/* What each thread was doing, from switches, evidence, stalls and losses. */
#include "tests/unit/transcript.h"
#include "tools/export/cpus.h"

static void note_interval(void *context, const struct thread_interval *interval,
                          const struct span *inside)
{
    static const char *const names[] = {
        [THREAD_UNRECORDED] = "unrecorded", [THREAD_RUNNING] = "running",
        [THREAD_RUNNABLE] = "runnable",     [THREAD_BLOCKED] = "blocked",
        [THREAD_STALLED] = "stalled",       [THREAD_LOST] = "lost"};
    if (interval->thread->info.tid != 101)
        return;
    transcribe_next();
    transcribe("%s %lld-%lld", names[interval->state], microseconds(interval->start),
               microseconds(interval->end));
    if (inside)
        transcribe(" in %s", inside->site->info.name);
    if (interval->events_lost)
        transcribe(" events");
    if (interval->wait)
        transcribe(" %s %s at %s", evidence_waits[interval->wait->kind], interval->wait->syscall,
                   interval->wait->stack.frames.items[0].function);
    if (*interval->holder.name)
        transcribe(" held by %s", interval->holder.name);
    if (*interval->waker.name)
        transcribe(" woken by %s", interval->waker.name);
    for (size_t i = 0; interval->cpu_wait && i < interval->cpu_wait->holder_count; i++)
        transcribe(" %s %lld", interval->cpu_wait->holders[i].task.name,
                   microseconds(interval->cpu_wait->holders[i].held));
    if (interval->cpu_wait && interval->cpu_wait->throttled)
        transcribe(" throttled %lld", microseconds(interval->cpu_wait->throttled));
}

static const char *states_within(struct window window, const char *lines)
{
    return run_model(lines, window, &(struct span_consumer){.interval = note_interval});
}

static const char *states_of(const char *lines)
{
    return states_within((struct window){0}, lines);
}

static void without_switches_nothing_is_claimed(void **state)
{
    assert_string_equal(states_of("10 1 begin a; 90 1 end a"), "unrecorded 10-90 in a");
}

static void switches_divide_the_time_within_spans(void **state)
{
    assert_string_equal(states_of("0 1 in 0; 10 1 begin a; 20 1 out 0; 40 1 in 0; 50 1 preempted 0;"
                                  "80 1 in 1; 90 1 end a"),
                        "running 0-10; running 10-20 in a; blocked 20-40 in a; running 40-50 in a; "
                        "runnable 50-80 in a; running 80-90 in a");
}

static void a_woken_thread_waits_for_whoever_held_the_cpu_longest(void **state)
{
    assert_string_equal(
        states_of("10 1 mark m; 20 1 out 0; 25 1 kernel.wait 0x10 mutex futex - - 0 1 102 janitor;"
                  "30 1 kernel.wait 0x10 mutex futex - - 0 1 103 porter;"
                  "40 1 kernel.wakeup task 1 103 porter;"
                  "89 1 kernel.cpu_holder 50000 45000 9 9 hog;"
                  "89 1 kernel.cpu_holder 50000 5000 8 8 ticker; 90 1 in 0; 95 1 mark m"),
        "running 10-20; blocked 20-30 mutex futex at 0x10 held by janitor; "
        "blocked 30-40 mutex futex at 0x10 held by porter woken by porter; "
        "runnable 40-90 hog 45 ticker 5; running 90-95");
}

static void the_length_of_a_wait_for_a_cpu_dates_a_missing_wake_up(void **state)
{
    assert_string_equal(states_of("10 1 mark m; 20 1 out 0; 90 1 kernel.throttle 30000 25000;"
                                  "90 1 in 0; 95 1 mark m"),
                        "running 10-20; blocked 20-60; runnable 60-90 throttled 25; running 90-95");
}

static void a_stall_by_tracing_is_not_the_programs_wait(void **state)
{
    assert_string_equal(states_of("10 1 mark m; 30 1 out 0; 80 1 in 0; 90 1 stall 70; 90 1 mark m"),
                        "running 10-20; stalled 20-30; stalled 30-80; stalled 80-90");
}

static void lost_events_hide_the_time_from_the_first_of_them(void **state)
{
    assert_string_equal(states_of("10 1 mark m; 80 1 lost 30; 90 1 mark m; 95 1 mark m"),
                        "unrecorded 10-30; lost 30-90 events; unrecorded 90-95");
}

static void switches_that_the_kernel_dropped_may_be_anyones(void **state)
{
    assert_string_equal(states_of("10 1 mark m; 20 1 out 0; 70 0.0 lost_switches 40; 80 1 in 0;"
                                  "90 1 mark m"),
                        "running 10-20; blocked 20-40; lost 40-70; lost 70-80; running 80-90");
}

static void switches_that_contradict_each_other_are_not_believed(void **state)
{
    assert_string_equal(states_of("10 1 mark m; 20 1 out 0; 80 1 mark m; 90 1 mark m"),
                        "running 10-20; lost 20-80; lost 80-90");
    assert_string_equal(states_of("10 1 in 0; 20 1 mark m; 80 1 in 0; 90 1 mark m"),
                        "running 10-20; lost 20-80; running 80-90");
    assert_string_equal(states_of("10 1 in 0; 20 1 mark m; 30 2 in 0; 90 1 mark m"),
                        "running 10-20; lost 20-90");
}

static void estimated_switches_give_way_to_events(void **state)
{
    assert_string_equal(
        states_of("10 1 mark m; 20 1 polled_out 15000; 30 1 mark m; 80 1 mark m;"
                  "88 1 polled_in 15000; 90 1 mark m"),
        "running 10-20; running 20-30; blocked 30-80; running 80-88; running 88-90");
}

static void a_window_starts_and_ends_in_the_true_state(void **state)
{
    assert_string_equal(states_within((struct window){100, 200},
                                      "10 1 begin a; 20 1 out 0; 150 1 in 0; 160 1 out 0;"
                                      "290 1 in 0; 300 1 end a"),
                        "blocked 100-150 in a; running 150-160 in a; blocked 160-200 in a");
}

static struct span_run *run;

static void want_later_intervals(void *context, struct span *span, const struct tbus_event *begin)
{
    spans_skip_intervals(run, 0, 55 * MICROSECOND);
}

static void unwanted_intervals_leave_no_trace_in_later_ones(void **state)
{
    struct span_consumer consumer = {
        .opened = want_later_intervals, .interval = note_interval, .run = &run};
    assert_string_equal(run_model("10 1 begin a; 20 1 mark m; 40 1 begin b; 60 1 end b",
                                  (struct window){0}, &consumer),
                        "unrecorded 40-60 in b");
}

enum {
    STEPS = 20000,
    CPUS = 3,
    THREADS = 5,
    MOST_THREADS = 100,
};

struct machine {
    struct viewer viewer; /* first, so that its address converts */
    struct cpus cpus;
    uint32_t running[CPUS];
    int64_t last[CPUS];
    int64_t covered_until[MOST_THREADS];
    size_t switches, intervals;
};

static void check_switch(struct viewer *viewer, const struct cpu_switch *change)
{
    struct machine *machine = (struct machine *)viewer;
    bool enters = change->type == CPU_ENTERED;
    assert_true(change->ts >= machine->last[change->cpu]);
    assert_int_equal(machine->running[change->cpu], enters ? 0 : change->tid);
    for (size_t cpu = 0; cpu < CPUS && enters; cpu++)
        assert_int_not_equal(machine->running[cpu], change->tid);
    machine->running[change->cpu] = enters ? change->tid : 0;
    machine->last[change->cpu] = change->ts;
    machine->switches++;
}

static void draw_change(void *context, const struct cpu_change *change)
{
    cpus_draw(&((struct machine *)context)->cpus, change, change->thread->info.tid);
}

static void check_interval(void *context, const struct thread_interval *interval,
                           const struct span *inside)
{
    struct machine *machine = context;
    int64_t *until = &machine->covered_until[interval->thread->info.tid % MOST_THREADS];
    if (*until)
        assert_int_equal(interval->start, *until);
    assert_true(interval->end > interval->start);
    *until = interval->end;
    machine->intervals++;
}

static void any_events_leave_no_hole_and_give_each_cpu_one_thread_at_a_time(void **state)
{
    static const char *const others[] = {"mark m", "stall 25", "kernel.wakeup timer",
                                         "kernel.wait 1 timer", "kernel.throttle 30000 1"};
    struct buffer lines = {0};
    int threads[THREADS] = {1, 2, 3, 4, 5}, last_thread = THREADS;
    uint64_t seed = 2;
    for (int now = 100; now < 100 + 10 * STEPS; now += 10) {
        int *thread = &threads[next_random(&seed) % THREADS];
        int choice = (int)(next_random(&seed) % 256), cpu = (int)(next_random(&seed) % CPUS);
        char *start = (char *)buffer_room(&lines, 64);
        char *at = start + sprintf(start, "%d %d ", now, *thread);
        if (choice == 0 && last_thread < MOST_THREADS - 1) {
            at += sprintf(at, "exit;");
            *thread = ++last_thread;
        } else if (choice < 8) {
            at += sprintf(at, "%s %d;", choice % 2 ? "lost" : "lost_switches", now - 5);
        } else if (choice < 64) {
            at += sprintf(at, "%s;", others[choice % ARRAY_SIZE(others)]);
        } else {
            at += sprintf(at, "%s %d;", choice % 2 ? "in" : "out", cpu);
        }
        lines.size += (size_t)(at - start);
    }
    struct machine machine = {.viewer.switched = check_switch, .cpus.viewer = &machine.viewer};
    run_model((char *)lines.data, (struct window){0},
              &(struct span_consumer){
                  .context = &machine, .interval = check_interval, .cpu_changed = draw_change});
    cpus_free(&machine.cpus);
    buffer_free(&lines);
    assert_true(machine.switches > STEPS / 2 && machine.intervals > STEPS / 2);
    assert_memory_equal(machine.running, (uint32_t[CPUS]){0}, sizeof machine.running);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(without_switches_nothing_is_claimed),
        scratch_test(switches_divide_the_time_within_spans),
        scratch_test(a_woken_thread_waits_for_whoever_held_the_cpu_longest),
        scratch_test(the_length_of_a_wait_for_a_cpu_dates_a_missing_wake_up),
        scratch_test(a_stall_by_tracing_is_not_the_programs_wait),
        scratch_test(lost_events_hide_the_time_from_the_first_of_them),
        scratch_test(switches_that_the_kernel_dropped_may_be_anyones),
        scratch_test(switches_that_contradict_each_other_are_not_believed),
        scratch_test(estimated_switches_give_way_to_events),
        scratch_test(a_window_starts_and_ends_in_the_true_state),
        scratch_test(unwanted_intervals_leave_no_trace_in_later_ones),
        scratch_test(any_events_leave_no_hole_and_give_each_cpu_one_thread_at_a_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
