#include "writerd/kernel/polling.h"

#include "writerd/kernel/waits.h"

/* The counter of time run lags by up to a scheduler's tick. More than this is no such lag. */
#define LARGEST_LAG (5 * MILLISECOND)

enum {
    FAULTS_WORTH_NOTING = 64,
    MOST_THREADS_COMPARED = 512, /* to infer a waker */
};

/* What happened between two readings. */
struct poll_interval {
    int64_t since, until;
    int64_t ran, queued;
    uint64_t turns;
    bool has_unseen_block; /* it was on a CPU at both ends, and blocked in between */
    bool is_blocked;       /* at its end */
    uint32_t cpu;          /* likewise */
};

/* After a late reading: the thread has been blocked for long, and it is not known in which wait. */
static bool hides_wait(const struct kernel_task *task, const struct poll_interval *interval)
{
    bool is_one_wait = task->state == RUN_BLOCKED && interval->turns == 1 && !interval->is_blocked;
    return interval->turns > 0 && !is_one_wait &&
           interval->until - interval->since - interval->ran - interval->queued > LARGEST_LAG;
}

/* The counter of blocks is costly to read, and needed only if there are turns to account for. */
static bool has_blocked_unseen(struct kernel_task *task, const struct poll_interval *interval)
{
    uint64_t known = task->blocks;
    bool was_blocked = task->state == RUN_BLOCKED;
    if (interval->turns > was_blocked)
        task->blocks = procfs_blocks(&task->proc);
    else if (known)
        task->blocks += interval->is_blocked;
    return known && task->blocks > known && !was_blocked && !interval->is_blocked &&
           interval->until - interval->since > interval->ran + interval->queued;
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

void polling_add_first_block(struct journal *journal, struct kernel_task *task, int64_t time)
{
    add_switch(journal, task, RUN_BLOCKED, time, 0);
    task->found_blocked_at = time;
}

static bool may_have_run(struct kernel_task *task, int64_t since)
{
    if (task->ended)
        return task->heard_at > since;
    struct proc_schedstat counters;
    return task->state != RUN_BLOCKED || task->stirred_at > since ||
           !procfs_schedstat(&task->proc, &counters) || counters.slices != task->counters.slices;
}

static struct kernel_task *infer_waker(struct switches *switches, struct kernel_task *waiter,
                                       const struct poll_interval *interval)
{
    if (switches->tasks->latest.count > MOST_THREADS_COMPARED ||
        !wakers_may_infer(&switches->wakers, &waiter->seen, interval->until - waiter->state_since))
        return NULL;
    struct runners runners = {0};
    int64_t start = tbus_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    map_for_each (entry, &switches->tasks->latest) {
        struct kernel_task *task = entry->value;
        if (task != waiter && task_is_watched(task) &&
            may_have_run(task, interval->since - interval->queued - LONG_QUEUE_WAIT))
            runners_add(&runners, task);
    }
    switches->wakers.allowance -= tbus_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
    return wakers_infer(&switches->wakers, waiter, &waiter->seen.object, &runners);
}

/* The counter of queued time grows when the wait ends, so the wait may have begun long before. */
static void add_turn(struct switches *switches, struct kernel_task *task,
                     const struct poll_interval *interval)
{
    struct journal *journal = switches->tasks->journal;
    int64_t error = interval->until - interval->since;
    int64_t earliest = task->state_since + 1;
    if (task->state == RUN_BLOCKED && task->seen.at >= earliest)
        earliest = task->seen.at + 1;
    int64_t latest = clamp(interval->until - interval->ran, interval->since, interval->until);
    int64_t in_at = clamp(interval->since / 2 + latest / 2, earliest + interval->queued, latest);
    if (latest - in_at > MILLISECOND && (!interval->is_blocked || !task->seen.at))
        in_at = latest - MILLISECOND;
    in_at = clamp(interval->has_unseen_block ? latest : in_at, earliest, interval->until);

    const struct queue_wait wait = {.since = clamp(in_at - interval->queued, earliest, in_at),
                                    .until = in_at,
                                    .error = interval->until - in_at,
                                    .cpu = task->state == RUN_BLOCKED ? interval->cpu : task->cpu};
    if (task->state == RUN_BLOCKED && !task->seen.at)
        task->unseen += wait.since - task->state_since;
    if (task->state == RUN_BLOCKED) {
        switches_end_wait(switches, task, &wait,
                          wakers_timed_out(&task->seen, wait.since - task->state_since, error),
                          infer_waker(switches, task, interval));
    } else if (wait.until - wait.since >= LONG_QUEUE_WAIT) {
        add_switch(journal, task, RUN_QUEUED, wait.since, error);
        switches_explain_queue_wait(switches, task, &wait);
    }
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

static void add_interval(struct switches *switches, struct kernel_task *task,
                         const struct poll_interval *interval, const struct proc_stat *stat)
{
    struct journal *journal = switches->tasks->journal;
    if (hides_wait(task, interval) || interval->has_unseen_block) {
        /* A blocked state with no reason, so that neither neighbour's is stretched over it. */
        int64_t error = interval->until - interval->since;
        int64_t start = task->seen.at > interval->since ? task->seen.at : interval->since;
        if (task->state == RUN_BLOCKED)
            add_switch(journal, task, RUN_ON_CPU, start + 1, error);
        add_switch(journal, task, RUN_BLOCKED, start + 2, error);
        task->seen = (struct seen_wait){0};
    }
    if (task->state == RUN_BLOCKED || interval->queued >= LONG_QUEUE_WAIT)
        add_turn(switches, task, interval);
    int64_t from = task->state_since > interval->since ? task->state_since : interval->since;
    int64_t until = interval->is_blocked ? clamp(from + interval->ran, from + 2, interval->until)
                                         : interval->until;
    add_faults(journal, task, &task->minor_faults, stat->minor_faults, false, until - 1);
    add_faults(journal, task, &task->major_faults, stat->major_faults, true, until - 1);
    if (interval->is_blocked) {
        add_switch(journal, task, RUN_BLOCKED, until, interval->until - interval->since);
        task->seen = (struct seen_wait){0};
        if (interval->until - interval->since > LARGEST_LAG)
            task->found_blocked_at = until;
    }
}

/* Without a last switch, nothing would say that its state lasted until the reading before. */
static void add_exit(struct journal *journal, struct kernel_task *task, int64_t now)
{
    if (task->state == RUN_UNKNOWN || task->ended)
        return;
    int64_t last_seen = task->seen.at > task->polled_at ? task->seen.at : task->polled_at;
    if (task->state == RUN_BLOCKED)
        add_switch(journal, task, RUN_ON_CPU, last_seen + 1, now - last_seen);
    add_switch(journal, task, RUN_BLOCKED, last_seen + 2, now - last_seen);
}

/* Returns the life that follows an exec, if there has been one. */
static struct kernel_task *follow_exec(struct kernel_tasks *tasks, struct kernel_task *task,
                                       const struct proc_stat *stat)
{
    uint64_t known = task->process->stack_start;
    if (task->id.tid == task->id.pid && known && stat->stack_start && stat->stack_start != known) {
        add_exit(tasks->journal, task, tbus_monotonic_ns());
        /* As early as it can have been, so that a region opened since belongs to the new life. */
        task = tasks_note_exec(tasks, task, stat->name, task->polled_at + 1);
        tasks_identify(tasks, task);
    }
    if (task->id.tid == task->id.pid && stat->stack_start)
        task->process->stack_start = stat->stack_start;
    return task;
}

struct kernel_task *polling_read(struct switches *switches, struct kernel_task *task)
{
    struct kernel_tasks *tasks = switches->tasks;
    struct cgroups *cgroups = switches->cgroups;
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
        add_exit(tasks->journal, task, now);
        tasks_note_exit(tasks, task, now);
        return task;
    }
    task = follow_exec(tasks, task, &stat);
    if (strcmp(stat.name, task->journal.identity.name) != 0)
        tasks_rename(tasks, task, stat.name);

    /* Again, as it may have had another turn before it came to be in this state. */
    if (stat.state != 'R')
        procfs_schedstat(&task->proc, &counters);
    struct poll_interval interval = {.since = task->polled_at,
                                     .until = tbus_monotonic_ns(),
                                     .ran = counters.ran - task->counters.ran,
                                     .queued = counters.queued - task->counters.queued,
                                     .turns = counters.slices - task->counters.slices,
                                     .is_blocked = stat.state != 'R',
                                     .cpu = stat.cpu};
    task->stirred_at = interval.until;
    /* It may instead be waiting for a CPU, which shows only once it has had one again. */
    if (task->state != RUN_UNKNOWN && !interval.is_blocked && hides_wait(task, &interval) &&
        (!task->undecided_ran || task->undecided_ran == counters.ran)) {
        task->undecided_ran = counters.ran;
        cgroups_follow(cgroups, task->process);
        return task;
    }
    task->undecided_ran = 0;
    if (task->state != RUN_UNKNOWN) {
        interval.has_unseen_block = has_blocked_unseen(task, &interval);
        add_interval(switches, task, &interval, &stat);
        if (interval.ran > 0)
            switches_note_turn(switches, stat.cpu, task->id, interval.until - interval.ran,
                               interval.until);
    } else {
        if (interval.is_blocked)
            polling_add_first_block(tasks->journal, task, interval.until);
        else
            add_switch(tasks->journal, task, RUN_ON_CPU, interval.until, 0);
        task->minor_faults = stat.minor_faults;
        task->major_faults = stat.major_faults;
    }
    task->counters = counters;
    task->cpu = stat.cpu;
    task->ran_at = interval.ran > 0 ? interval.until : task->ran_at;
    task->polled_at = interval.until;
    if (interval.is_blocked)
        waits_look(tasks, task);
    else if (interval.until - task->ran_at > LARGEST_LAG)
        cgroups_follow(cgroups, task->process); /* it may be waiting for a CPU */
    return task;
}
