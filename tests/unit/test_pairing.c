/* Which begin each end closes: on threads, among coroutines, and in tasks. */
#include "tests/unit/transcript.h"

static void note_span(void *context, struct span *span, const struct tbus_event *end)
{
    transcribe_next();
    transcribe("%s %lld-%lld", span->site->info.name, microseconds(span->start),
               microseconds(span->end));
    if (span->parent)
        transcribe(" in %s", span->parent->site->info.name);
    if (span->self != span->duration)
        transcribe(" self %lld", microseconds(span->self));
    if (span->task)
        transcribe(" task %d", (int)span->task);
    if (span->suspended)
        transcribe(" suspended %lld", microseconds(span->suspended));
    if (span->off_cpu >= 0)
        transcribe(" off %lld", microseconds(span->off_cpu));
    transcribe(
        "%s%s%s%s%s%s", span->recurs_in ? " recurs" : "", span->interleaved ? " interleaved" : "",
        span->flaws & SPAN_NO_BEGIN ? " no-begin" : "", span->flaws & SPAN_NO_END ? " no-end" : "",
        span->flaws & SPAN_CUT_BY_WINDOW ? " cut" : "",
        span->flaws & SPAN_DOUBTFUL ? " doubtful" : "");
}

static const char *spans_within(struct window window, const char *lines)
{
    return run_model(lines, window,
                     &(struct span_consumer){.closed = note_span, .spans_outlive_threads = true});
}

static const char *spans_of(const char *lines)
{
    return spans_within((struct window){0}, lines);
}

static void an_ordinary_end_cuts_what_was_jumped_over(void **state)
{
    assert_string_equal(spans_of("10 1 begin a; 20 1 begin b; 50 1 end a; 60 1 end c"),
                        "b 20-50 in a no-end; a 10-50 self 10; c 50-60 no-begin");
}

static void an_end_that_was_cut_short_leaves_its_span_incomplete(void **state)
{
    assert_string_equal(spans_of("10 1 begin a; 20 1 end a cut_short=true;"
                                 "40 1 span b 30 40 cut_short=true"),
                        "a 10-20 no-end; b 30-40 no-end");
}

static void coroutines_keep_their_own_ends(void **state)
{
    assert_string_equal(spans_of("5 1 begin loop; 10 1 begin job; 110 1 begin job;"
                                 "120 1 leave job 10; 400 1 leave job; 405 1 leave loop"),
                        "job 10-120 in loop self 100 interleaved; "
                        "job 110-400 interleaved; loop 5-405 self 290");
}

static void nothing_nests_in_a_span_that_a_scopes_end_has_crossed(void **state)
{
    const char *lines =
        "10 1 begin a; 20 1 begin jumped; 30 1 leave a 10; 40 1 begin b; 50 1 end b";
    assert_string_equal(spans_of(lines),
                        "a 10-30 self 10 interleaved; b 40-50; jumped 20-30 interleaved no-end");
    assert_string_equal(spans_within((struct window){35, 55}, lines), "b 40-50");
}

static void a_scope_may_end_on_another_thread(void **state)
{
    assert_string_equal(
        spans_of("10 1 begin job; 20 2 begin job; 30 2 leave job 10; 40 2 leave job"),
        "job 10-30 interleaved; job 20-40");
    assert_string_equal(spans_of("10 1 begin job; 11 1 exit; 20 2 mark m; 30 2 leave job 10"),
                        "job 10-30 interleaved");
}

static void a_named_end_closes_nothing_of_another_name_or_process(void **state)
{
    assert_string_equal(spans_of("10 1.1 begin a; 10 1.2 begin b; 20 2.1 leave a 10;"
                                 "30 1.3 leave a 10; 40 1.3 leave b 10"),
                        "a 20-20 no-begin; a 10-30 interleaved; b 10-40 interleaved");
}

static void tasks_have_their_own_stacks_and_move(void **state)
{
    assert_string_equal(
        spans_of("5 1 begin loop; 10 1 task 7; 10 1 begin get; 20 1 task 8; 20 1 begin get;"
                 "30 1 task 0; 50 2 task 7; 55 2 begin parse; 60 2 end parse; 70 2 end get;"
                 "80 1 task 8; 90 1 end get; 90 1 task 0; 105 1 end loop"),
        "parse 55-60 in get task 7; get 10-70 self 55 task 7 suspended 30; "
        "get 20-90 task 8 suspended 50; loop 5-105 self 70");
}

static void a_task_outlives_its_first_thread(void **state)
{
    assert_string_equal(spans_of("10 1 task 7; 10 1 begin get; 20 1 task 0; 21 1 exit;"
                                 "50 2 task 7; 60 2 end get; 60 2 begin put; 70 2 task 0"),
                        "get 10-60 task 7 suspended 30; put 60-70 task 7 no-end");
}

static void a_tasks_time_off_the_cpu_is_its_own(void **state)
{
    assert_string_equal(spans_of("1 1 in 0; 10 1 task 7; 10 1 begin get; 20 1 out 0; 30 1 in 0;"
                                 "40 1 task 8; 50 1 out 0; 80 1 in 0; 90 1 task 7; 100 1 end get"),
                        "get 10-100 task 7 suspended 50 off 60");
}

static void a_span_may_end_just_after_its_task_was_left(void **state)
{
    assert_string_equal(spans_of("10 1 task 7; 10 1 begin get; 20 1 task 0; 25 1 end get"),
                        "get 10-25 task 7 suspended 5");
}

static void a_loss_among_tasks_is_trusted_only_with_named_ends(void **state)
{
    assert_string_equal(spans_of("10 1 task 7; 10 1 begin a; 11 1 begin b; 30 1 lost 20;"
                                 "40 1 task 7; 50 1 end b; 60 1 leave a 10"),
                        "b 11-50 in a task 7 suspended 29 doubtful; "
                        "a 10-60 self 11 task 7 suspended 29");
}

static void a_window_knows_which_task_runs(void **state)
{
    assert_string_equal(spans_within((struct window){100, 200},
                                     "10 1 task 7; 10 1 begin a; 20 1 task 8; 20 1 begin a;"
                                     "150 1 end a; 300 1 task 7; 310 1 end a"),
                        "a 100-150 task 8 cut; a 100-200 task 7 suspended 100 cut");
}

static void note_recursion(void *context, struct span *span, const struct tbus_event *begin)
{
    if (span->recurs_in && strcmp(span->site->info.name, "rare") == 0)
        transcribe("%lld in %lld ", microseconds(span->start),
                   microseconds(span->recurs_in->start));
}

static void recursion_is_found_at_any_depth(void **state)
{
    char lines[4096] = "1 1 begin rare;", *at = lines + strlen(lines);
    for (int i = 0; i < 100; i++)
        at += sprintf(at, "2 1 begin deep;");
    sprintf(at, "3 1 begin rare; 4 1 end rare; 5 1 begin rare; 6 1 begin rare");
    assert_string_equal(
        run_model(lines, (struct window){0}, &(struct span_consumer){.opened = note_recursion}),
        "3 in 1 5 in 1 6 in 5 ");
}

enum {
    RANDOM_STEPS = 4000
};

/* The name of a span in the next test is one of a few, and its begin's time is its identity. */
static int64_t true_ends[RANDOM_STEPS + 1];

static void check_end(void *context, struct span *span, const struct tbus_event *end)
{
    int64_t *true_end = &true_ends[microseconds(span->start)];
    assert_int_equal(span->flaws, *true_end ? 0 : SPAN_NO_END);
    if (*true_end)
        assert_int_equal(microseconds(span->end), *true_end);
    for (const struct span *parent = span->parent; parent; parent = parent->parent)
        assert_int_not_equal(true_ends[microseconds(parent->start)], -1);
    *true_end = -1;
    ++*(size_t *)context;
}

static void named_ends_pair_in_any_order_on_any_thread(void **state)
{
    struct buffer lines = {0};
    ARRAY(int) open = {0};
    size_t begun = 0, closed = 0;
    uint64_t seed = 5;
    for (int now = 1; now <= RANDOM_STEPS; now++) {
        char *at = (char *)buffer_room(&lines, 64);
        int thread = 1 + (int)(next_random(&seed) % 3), choice = (int)(next_random(&seed) % 20);
        if (choice < 2) {
            lines.size += sprintf(at, "%d %d task %d;", now, thread, (int)(next_random(&seed) % 5));
        } else if (choice < 12 || open.count == 0) {
            lines.size += sprintf(at, "%d %d begin s%d;", now, thread, now % 70);
            *array_push(&open) = now;
            begun++;
        } else {
            int *begin = &open.items[next_random(&seed) % open.count];
            lines.size += sprintf(at, "%d %d leave s%d %d;", now, thread, *begin % 70, *begin);
            true_ends[*begin] = now;
            *begin = open.items[--open.count];
        }
    }
    run_model((char *)lines.data, (struct window){0},
              &(struct span_consumer){.context = &closed, .closed = check_end});
    assert_int_equal(closed, begun);
    free(open.items);
    buffer_free(&lines);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(an_ordinary_end_cuts_what_was_jumped_over),
        scratch_test(an_end_that_was_cut_short_leaves_its_span_incomplete),
        scratch_test(coroutines_keep_their_own_ends),
        scratch_test(nothing_nests_in_a_span_that_a_scopes_end_has_crossed),
        scratch_test(a_scope_may_end_on_another_thread),
        scratch_test(a_named_end_closes_nothing_of_another_name_or_process),
        scratch_test(tasks_have_their_own_stacks_and_move),
        scratch_test(a_task_outlives_its_first_thread),
        scratch_test(a_tasks_time_off_the_cpu_is_its_own),
        scratch_test(a_span_may_end_just_after_its_task_was_left),
        scratch_test(a_loss_among_tasks_is_trusted_only_with_named_ends),
        scratch_test(a_window_knows_which_task_runs),
        scratch_test(recursion_is_found_at_any_depth),
        scratch_test(named_ends_pair_in_any_order_on_any_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
