#include "writerd/kernel/polling.h"

#include "writerd/kernel/switches.h"
#include "writerd/kernel/waits.h"

/* The counter of time run lags by up to a scheduler's tick. More than this is no such lag. */
#define LARGEST_LAG (5 * MILLISECOND)

enum {
    FAULTS_WORTH_NOTING = 64
};

/* What happened between two readings. */
struct poll_interval {
    int64_t since, until;
    int64_t ran, queued;
    uint64_t turns;
    bool is_blocked; /* at its end */
};

/* After a late reading: the thread has been blocked for long, and it is not known in which wait. */
static bool hides_wait(const struct kernel_task *task, const struct poll_interval *interval)
{
    bool is_one_wait = task->state == RUN_BLOCKED && interval->turns == 1 && !interval->is_blocked;
    return interval->turns > 0 && !is_one_wait &&
           interval->until - interval->since - interval->ran - interval->queued > LARGEST_LAG;
}

static int64_t clamp(int64_t time, int64_t earliest, int64_t latest)
{
    if (time < earliest)
        return earliest;
    return time > latest ? latest : time;
}

static void add_switch(struct journal *journal, struct kernel_task *task, enum run_state state,
                       int64_t time, int64_t error)
{
    const struct journal_value values[] = {value_number(state == RUN_QUEUED), value_time(error)};
    if (state == RUN_ON_CPU)
        journal_add(journal, &task->journal, EVIDENCE_POLLED_IN, time, PACK_NO_CPU, values + 1);
    else
        journal_add(journal, &task->journal, EVIDENCE_POLLED_OUT, time, PACK_NO_CPU, values);
    task->state = state;
    task->state_since = time;
}

void polling_add_block(struct journal *journal, struct kernel_task *task, int64_t time,
                       int64_t error)
{
    add_switch(journal, task, RUN_BLOCKED, time, error);
}

/* The counter of queued time grows when the wait ends, so the wait may have begun long before. */
static void add_turn(struct journal *journal, struct cgroups *cgroups, struct kernel_task *task,
                     const struct poll_interval *interval)
{
    int64_t error = interval->until - interval->since;
    int64_t earliest = task->state_since + 1;
    if (task->state == RUN_BLOCKED && task->seen.at >= earliest)
        earliest = task->seen.at + 1;
    int64_t latest = clamp(interval->until - interval->ran, interval->since, interval->until);
    int64_t in_at = clamp(interval->since / 2 + latest / 2, earliest + interval->queued, latest);
    if (latest - in_at > MILLISECOND && (!interval->is_blocked || !task->seen.at))
        in_at = latest - MILLISECOND;
    in_at = clamp(in_at, earliest, interval->until);

    const struct queue_wait wait = {.since = clamp(in_at - interval->queued, earliest, in_at),
                                    .until = in_at,
                                    .error = interval->until - in_at,
                                    .cpu = PACK_NO_CPU};
    bool is_long = wait.until - wait.since >= LONG_QUEUE_WAIT;
    if (is_long && task->state == RUN_BLOCKED)
        switches_add_wakeup(journal, task, wait.since, WAKER_UNKNOWN, NULL);
    else if (is_long)
        add_switch(journal, task, RUN_QUEUED, wait.since, error);
    if (is_long)
        cgroups_explain(cgroups, journal, task, &wait);
    if (task->state != RUN_ON_CPU)
        add_switch(journal, task, RUN_ON_CPU, in_at, error);
}

static void add_faults(struct journal *journal, struct kernel_task *task, uint64_t *known,
                       uint64_t count, bool major, int64_t time)
{
    if (count - *known < (major ? 1 : FAULTS_WORTH_NOTING))
        return;
    journal_add(journal, &task->journal, EVIDENCE_FAULT, time, PACK_NO_CPU,
                (const struct journal_value[]){value_text(""), value_number(count - *known),
                                               value_number(major)});
    *known = count;
}

static void add_interval(struct journal *journal, struct cgroups *cgroups, struct kernel_task *task,
                         const struct poll_interval *interval, const struct proc_stat *stat)
{
    if (hides_wait(task, interval)) {
        /* A blocked state with no reason, so that neither neighbour's is stretched over it. */
        int64_t error = interval->until - interval->since;
        int64_t start = task->seen.at > interval->since ? task->seen.at : interval->since;
        if (task->state == RUN_BLOCKED)
            add_switch(journal, task, RUN_ON_CPU, start + 1, error);
        add_switch(journal, task, RUN_BLOCKED, start + 2, error);
        task->seen = (struct seen_wait){0};
    }
    if (task->state == RUN_BLOCKED || interval->queued >= LONG_QUEUE_WAIT)
        add_turn(journal, cgroups, task, interval);
    int64_t from = task->state_since > interval->since ? task->state_since : interval->since;
    int64_t until = interval->is_blocked ? clamp(from + interval->ran, from + 2, interval->until)
                                         : interval->until;
    add_faults(journal, task, &task->minor_faults, stat->minor_faults, false, until - 1);
    add_faults(journal, task, &task->major_faults, stat->major_faults, true, until - 1);
    if (interval->is_blocked) {
        polling_add_block(journal, task, until, interval->until - interval->since);
        task->seen = (struct seen_wait){0};
    }
}

/* Returns the life that follows an exec, if there has been one. */
static struct kernel_task *follow_exec(struct kernel_tasks *tasks, struct kernel_task *task,
                                       const struct proc_stat *stat)
{
    uint64_t known = task->process->stack_start;
    if (task->id.tid == task->id.pid && known && stat->stack_start && stat->stack_start != known) {
        /* As early as it can have been, so that a region opened since belongs to the new life. */
        task = tasks_note_exec(tasks, task, stat->name, task->polled_at + 1);
        tasks_identify(tasks, task);
    }
    if (task->id.tid == task->id.pid && stat->stack_start)
        task->process->stack_start = stat->stack_start;
    return task;
}

struct kernel_task *polling_read(struct kernel_tasks *tasks, struct cgroups *cgroups,
                                 struct kernel_task *task)
{
    struct proc_schedstat counters;
    struct proc_stat stat;
    procfs_schedstat(&task->proc, &counters);
    int64_t now = tbus_monotonic_ns();
    bool has_turned = counters.slices != task->counters.slices || counters.slices == 0;
    if (task->state == RUN_BLOCKED && !has_turned) {
        task->polled_at = now;
        if (task->seen.runnable_at)
            cgroups_follow(cgroups, task->process);
        else if (!task->seen.at || waits_next_look(task) <= now)
            waits_look(tasks, task);
        return task;
    }
    if (!procfs_stat(&task->proc, &stat) || strchr("ZX", stat.state)) {
        tasks_note_exit(tasks, task, now);
        return task;
    }
    task = follow_exec(tasks, task, &stat);
    if (strcmp(stat.name, task->journal.identity.name) != 0)
        tasks_rename(tasks, task, stat.name);

    /* Again, as it may have had another turn before it came to be in this state. */
    if (stat.state != 'R')
        procfs_schedstat(&task->proc, &counters);
    const struct poll_interval interval = {.since = task->polled_at,
                                           .until = tbus_monotonic_ns(),
                                           .ran = counters.ran - task->counters.ran,
                                           .queued = counters.queued - task->counters.queued,
                                           .turns = counters.slices - task->counters.slices,
                                           .is_blocked = stat.state != 'R'};
    /* It may instead be waiting for a CPU, which shows only once it has had one again. */
    if (task->state != RUN_UNKNOWN && !interval.is_blocked && hides_wait(task, &interval) &&
        (!task->undecided_ran || task->undecided_ran == counters.ran)) {
        task->undecided_ran = counters.ran;
        cgroups_follow(cgroups, task->process);
        return task;
    }
    task->undecided_ran = 0;
    if (task->state != RUN_UNKNOWN) {
        add_interval(tasks->journal, cgroups, task, &interval, &stat);
    } else {
        add_switch(tasks->journal, task, interval.is_blocked ? RUN_BLOCKED : RUN_ON_CPU,
                   interval.until, 0);
        task->minor_faults = stat.minor_faults;
        task->major_faults = stat.major_faults;
    }
    task->counters = counters;
    task->ran_at = interval.ran > 0 ? interval.until : task->ran_at;
    task->polled_at = interval.until;
    if (interval.is_blocked)
        waits_look(tasks, task);
    else if (interval.until - task->ran_at > LARGEST_LAG)
        cgroups_follow(cgroups, task->process); /* it may be waiting for a CPU */
    return task;
}
