#include "writerd/kernel/switches.h"

#include <sys/param.h>

#define TIMER_LEAD (100 * MICROSECOND)
#define TIMER_LATENCY (500 * MICROSECOND)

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
    struct cpu_history **history = array_at(&switches->cpus, record->cpu);
    if (!*history)
        *history = xcalloc(1, sizeof **history);
    const struct cpu_turn *last = &(*history)->turns[((*history)->count - 1) % TURNS_KEPT];
    if (last->task.tid != turn.task.tid || record->type == PERF_EXECUTED)
        (*history)->turns[(*history)->count++ % TURNS_KEPT] = turn;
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
    return (first->held < second->held) - (first->held > second->held);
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

static void explain_queue_wait(struct switches *switches, struct kernel_task *task,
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

/* With no record of the wake-up, a poll that lasted as long as its timeout was ended by it. */
static bool has_timed_out(const struct ended_wait *ended, int64_t woken_at)
{
    int64_t timeout = ended->seen.timeout, late = woken_at - ended->since - timeout;
    /* The timer starts just before the switch, and the kernel adds up to 0.5 % of slack. */
    return timeout > 0 && late > -TIMER_LEAD && late < TIMER_LATENCY + timeout / 200;
}

void switches_divide_wait(struct switches *switches, struct kernel_task *task)
{
    struct ended_wait ended = task->ended_wait;
    task->ended_wait.until = 0;
    int64_t woken_at = ended.until;
    struct proc_schedstat counters;
    if (ended.seen.at && !task->ended && procfs_schedstat(&task->proc, &counters)) {
        /* Whatever else the counter has gained was gained off a CPU since. */
        int64_t later = task->off_cpu - ended.off_cpu;
        if (task->state != RUN_ON_CPU)
            later += tbus_monotonic_ns() - task->state_since;
        woken_at -= counters.queued - ended.seen.queued - later;
        woken_at = woken_at > ended.seen.at ? woken_at : ended.seen.at + 1;
    }
    if (ended.seen.runnable_at && ended.seen.runnable_at < woken_at)
        woken_at = ended.seen.runnable_at;
    woken_at = MIN(woken_at, ended.until - 1);
    bool timed_out = has_timed_out(&ended, woken_at);
    if (!timed_out && ended.until - woken_at < LONG_QUEUE_WAIT)
        return;
    switches_add_wakeup(switches->tasks->journal, task, woken_at,
                        timed_out ? WAKER_TIMER : WAKER_UNKNOWN, NULL);
    explain_queue_wait(
        switches, task,
        &(struct queue_wait){.since = woken_at, .until = ended.until, .cpu = ended.cpu});
}

void switches_in(struct switches *switches, struct kernel_task *task, int64_t time, uint32_t cpu)
{
    if (task->state == RUN_QUEUED)
        explain_queue_wait(switches, task,
                           &(struct queue_wait){.since = task->state_since,
                                                .until = time,
                                                .cpu = task->was_woken ? cpu : task->cpu});
    if (task->state == RUN_QUEUED || task->state == RUN_BLOCKED)
        task->off_cpu += time - task->state_since;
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
