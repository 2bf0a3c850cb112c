#include "writerd/kernel/switches.h"

#include <sys/param.h>

#include "common/compare.h"

/* From the waker's call until the thread is queued. An idle CPU must first wake up to do that. */
#define WAKEUP_DELAY (30 * MICROSECOND)
#define WAKEUP_DELAY_WHEN_IDLE (200 * MICROSECOND)

enum {
    TURNS_KEPT = 1 << 15,  /* of each CPU */
    TURNS_SEARCHED = 4096, /* for one wait */
    HOLDERS_COUNTED = 32,
    HOLDERS_LISTED = 3,
    SMALLEST_SHARE = 10, /* a listed holder had a tenth of the wait, unless it is the first */
};

/* From this time on, that task had the CPU: zero for the idle task, or one that we do not see. */
struct cpu_turn {
    int64_t time;
    struct task_id task;
};

struct cpu_history {
    uint64_t count;
    struct cpu_turn turns[TURNS_KEPT];
};

static struct cpu_history *history_of(struct switches *switches, uint32_t cpu)
{
    struct cpu_history **history = array_at(&switches->cpus, cpu);
    if (!*history)
        *history = xcalloc(1, sizeof **history);
    return *history;
}

static struct cpu_turn *last_turn(struct cpu_history *history)
{
    return &history->turns[(history->count - 1) % TURNS_KEPT];
}

static void add_turn(struct cpu_history *history, struct cpu_turn turn)
{
    history->count++;
    *last_turn(history) = turn;
}

void switches_note_turn(struct switches *switches, uint32_t cpu, struct task_id task, int64_t since,
                        int64_t until)
{
    struct cpu_history *history = history_of(switches, cpu);
    add_turn(history, (struct cpu_turn){MAX(since, last_turn(history)->time), task});
    add_turn(history, (struct cpu_turn){.time = until});
}

void switches_note_cpu(struct switches *switches, const struct perf_record *record)
{
    struct cpu_turn turn = {.time = record->time};
    if (record->type == PERF_SWITCHED_IN || record->type == PERF_EXECUTED)
        turn.task = record->task;
    else if (record->type == PERF_BLOCKED || record->type == PERF_PREEMPTED)
        turn.task = record->other;
    else if (record->type == PERF_LOST)
        turn.time = record->lost.since;
    else if (record->type != PERF_EXITED)
        return;
    struct cpu_history *history = history_of(switches, record->cpu);
    if (last_turn(history)->task.tid != turn.task.tid || record->type == PERF_EXECUTED)
        add_turn(history, turn);
}

/* The turn that is so many before the latest, or NULL. */
static const struct cpu_turn *turn_before(const struct switches *switches, uint32_t cpu,
                                          size_t steps)
{
    const struct cpu_history *history =
        cpu < switches->cpus.count ? switches->cpus.items[cpu] : NULL;
    if (!history || steps >= history->count || steps >= TURNS_KEPT)
        return NULL;
    return &history->turns[(history->count - 1 - steps) % TURNS_KEPT];
}

struct task_id switches_find_runner(const struct switches *switches, uint32_t cpu, int64_t time)
{
    const struct cpu_turn *turn;
    for (size_t steps = 0; (turn = turn_before(switches, cpu, steps)); steps++)
        if (turn->time <= time)
            return turn->task;
    return (struct task_id){0};
}

struct cpu_holder {
    struct kernel_task *task;
    int64_t held;
};

static int by_time_held(const void *a, const void *b)
{
    const struct cpu_holder *first = a, *second = b;
    return COMPARE(second->held, first->held);
}

static size_t count_holders(const struct switches *switches, const struct kernel_task *waiter,
                            const struct queue_wait *wait, struct cpu_holder *holders)
{
    size_t count = 0;
    int64_t end = wait->until;
    const struct cpu_turn *turn;
    for (size_t steps = 0; steps < TURNS_SEARCHED && end > wait->since &&
                           (turn = turn_before(switches, wait->cpu, steps));
         steps++) {
        if (turn->time >= end)
            continue;
        int64_t held = end - (turn->time > wait->since ? turn->time : wait->since);
        end = turn->time;
        struct kernel_task *task = tasks_find(switches->tasks, turn->task, turn->time);
        size_t i = 0;
        while (i < count && holders[i].task != task)
            i++;
        if (!task || task == waiter || i == HOLDERS_COUNTED)
            continue;
        if (i == count)
            holders[count++] = (struct cpu_holder){.task = task};
        holders[i].held += held;
    }
    qsort(holders, count, sizeof *holders, by_time_held);
    return count;
}

void switches_explain_queue_wait(struct switches *switches, struct kernel_task *task,
                                 const struct queue_wait *wait)
{
    struct journal *journal = switches->tasks->journal;
    int64_t waited = wait->until - wait->since;
    if (waited < LONG_QUEUE_WAIT || !task_is_watched(task) ||
        cgroups_explain(switches->cgroups, journal, task, wait) > waited / 2)
        return;
    struct cpu_holder holders[HOLDERS_COUNTED];
    size_t count = count_holders(switches, task, wait, holders);
    for (size_t i = 0; i < count && i < HOLDERS_LISTED; i++) {
        if (i > 0 && holders[i].held < waited / SMALLEST_SHARE)
            break;
        struct task_label label = tasks_label(switches->tasks, task, holders[i].task);
        journal_add(journal, &task->journal, EVIDENCE_CPU_HOLDER, wait->until - 1, wait->cpu,
                    (const struct journal_value[]){value_time(waited), value_time(holders[i].held),
                                                   value_number((uint64_t)label.pid),
                                                   value_number((uint64_t)label.tid),
                                                   value_text(label.name)});
    }
}

void switches_add_wakeup(struct journal *journal, struct kernel_task *task, int64_t time,
                         enum evidence_waker source, const struct task_label *waker)
{
    waker = waker ? waker : &(const struct task_label){0};
    journal_add(journal, &task->journal, EVIDENCE_WAKEUP, time, PACK_NO_CPU,
                (const struct journal_value[]){
                    value_text(evidence_wakers[source]), value_number((uint64_t)waker->pid),
                    value_number((uint64_t)waker->tid), value_text(waker->name)});
}

void switches_end_wait(struct switches *switches, struct kernel_task *task,
                       const struct queue_wait *wait, bool timed_out, struct kernel_task *waker)
{
    struct journal *journal = switches->tasks->journal;
    if (waker) {
        struct task_label label = tasks_label(switches->tasks, task, waker);
        switches_add_wakeup(journal, task, wait->since, WAKER_INFERRED, &label);
    } else if (timed_out || wait->until - wait->since >= LONG_QUEUE_WAIT) {
        switches_add_wakeup(journal, task, wait->since, timed_out ? WAKER_TIMER : WAKER_UNKNOWN,
                            NULL);
    }
    switches_explain_queue_wait(switches, task, wait);
}

static void find_runners(const struct switches *switches, const struct kernel_task *waiter,
                         int64_t since, int64_t until, struct runners *runners)
{
    for (uint32_t cpu = 0; cpu < switches->cpus.count; cpu++) {
        const struct cpu_turn *turn;
        for (size_t steps = 0; (turn = turn_before(switches, cpu, steps)); steps++) {
            struct kernel_task *task =
                turn->time <= until ? tasks_find(switches->tasks, turn->task, turn->time) : NULL;
            if (task && task != waiter && task_is_watched(task))
                runners_add(runners, task);
            if (turn->time <= since)
                break;
            if (steps == TURNS_SEARCHED) {
                runners->count = MOST_RUNNERS + 1;
                return;
            }
        }
    }
}

/* The thread was put on a run queue between these two times. */
static struct kernel_task *infer_waker(struct switches *switches, struct kernel_task *task,
                                       const struct ended_wait *ended, int64_t earliest,
                                       int64_t latest)
{
    if (switches->is_partial ||
        !wakers_may_infer(&switches->wakers, &ended->seen, latest - ended->since))
        return NULL;
    bool was_busy = switches_find_runner(switches, ended->cpu, earliest - WAKEUP_DELAY).tid != 0;
    struct runners runners = {0};
    find_runners(switches, task, earliest - (was_busy ? WAKEUP_DELAY : WAKEUP_DELAY_WHEN_IDLE),
                 latest, &runners);
    return wakers_infer(&switches->wakers, task, &ended->seen.object, &runners);
}

void switches_divide_wait(struct switches *switches, struct kernel_task *task)
{
    struct ended_wait ended = task->ended_wait;
    task->ended_wait.until = 0;
    int64_t woken_at = ended.until, earliest = 0;
    struct proc_schedstat counters;
    if (ended.seen.at && !task->ended && procfs_schedstat(&task->proc, &counters)) {
        /* Whatever else the counter has gained was gained off a CPU since. */
        int64_t later = task->off_cpu - ended.off_cpu;
        if (task->state != RUN_ON_CPU)
            later += tbus_monotonic_ns() - task->state_since;
        if (counters.slices == ended.seen.slices + 1)
            later = 0;
        earliest = MAX(ended.until - (counters.queued - ended.seen.queued), ended.seen.at + 1);
        woken_at = MAX(ended.until - (counters.queued - ended.seen.queued - later), earliest);
    }
    if (ended.seen.runnable_at && ended.seen.runnable_at < woken_at)
        woken_at = ended.seen.runnable_at;
    woken_at = MIN(woken_at, ended.until - 1);
    switches_end_wait(
        switches, task,
        &(struct queue_wait){.since = woken_at, .until = ended.until, .cpu = ended.cpu},
        wakers_timed_out(&ended.seen, woken_at - ended.since, 0),
        earliest ? infer_waker(switches, task, &ended, MIN(earliest, woken_at), woken_at) : NULL);
}

void switches_in(struct switches *switches, struct kernel_task *task, int64_t time, uint32_t cpu)
{
    if (task->state == RUN_QUEUED)
        switches_explain_queue_wait(switches, task,
                                    &(struct queue_wait){.since = task->state_since,
                                                         .until = time,
                                                         .cpu = task->was_woken ? cpu : task->cpu});
    if (task->state == RUN_QUEUED || task->state == RUN_BLOCKED)
        task->off_cpu += time - task->state_since;
    if (task->state == RUN_BLOCKED && !task->seen.at)
        task->unseen += time - task->state_since;
    if (task->state == RUN_BLOCKED && (task->seen.at || task->seen.runnable_at))
        task->ended_wait = (struct ended_wait){.since = task->state_since,
                                               .until = time,
                                               .seen = task->seen,
                                               .off_cpu = task->off_cpu,
                                               .cpu = cpu};
    task->state = RUN_ON_CPU;
    task->state_since = time;
    task->cpu = cpu;
    journal_add(switches->tasks->journal, &task->journal, EVIDENCE_SWITCH_IN, time, cpu, NULL);
}

void switches_out(struct switches *switches, struct kernel_task *task,
                  const struct perf_record *record)
{
    struct journal *journal = switches->tasks->journal;
    bool preempted = record->type == PERF_PREEMPTED;
    task->state = preempted ? RUN_QUEUED : RUN_BLOCKED;
    task->state_since = record->time;
    task->cpu = record->cpu;
    task->was_woken = false;
    task->seen = (struct seen_wait){0};

    struct journal_value values[3] = {value_number(preempted)};
    bool names_next = record->other.pid > 0 && record->other.tid > 0 &&
                      (preempted || (record->type == PERF_BLOCKED && journal->settings->sched));
    if (names_next) {
        struct kernel_task *next = tasks_meet(switches->tasks, record->other);
        const char *name = next->journal.identity.name;
        if (!name[0])
            tasks_identify(switches->tasks, next);
        values[1] = value_text(name[0] ? name : "(unknown)");
        values[2] = value_number((uint64_t)next->id.tid);
    }
    journal_add(journal, &task->journal, names_next ? EVIDENCE_SWITCH_OUT_BY : EVIDENCE_SWITCH_OUT,
                record->time, record->cpu, values);
}

void switches_free(struct switches *switches)
{
    for (size_t i = 0; i < switches->cpus.count; i++)
        free(switches->cpus.items[i]);
    free(switches->cpus.items);
}
