#include "writerd/kernel/tasks.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "common/ticks.h"
#include "writerd/kernel/procfs.h"

#define PATIENCE SECOND /* for a ring to claim a task */
#define PROBE_INTERVAL (10 * SECOND)

/* In switches. */
enum {
    ALWAYS_HELD = 256,
    MOST_IN_HISTORY = 32 << 10,
    MOST_WAITING = 256 << 10,
    MOST_IN_ALL = 1 << 20,
};

/* In tasks. */
enum {
    MOST_ENDED_IN_HISTORY = 4096,
    MOST_SEARCHED = 4096, /* or a flood of brief threads would take quadratic time */
};

static struct task *latest(const struct tasks *tasks, pid_t tid)
{
    return map_get(&tasks->latest, (uint64_t)tid, 0);
}

void tasks_pass(struct tasks *tasks, struct task *task, size_t count)
{
    task->passed += count;
    task->switches.count -= count;
    if (task->switches.count > 0) {
        memmove(task->switches.items, task->switches.items + count,
                task->switches.count * sizeof *task->switches.items);
        return;
    }
    tasks->room -= task->switches.capacity;
    free(task->switches.items);
    task->switches.items = NULL;
    task->switches.capacity = 0;
}

static bool is_traced(const struct tasks *tasks, const struct task *task)
{
    const struct task *first =
        tasks_find(tasks, (struct task_id){task->id.pid, task->id.pid}, task->heard_at);
    return task->thread || (first && first->traced);
}

/* Drops some of a task's switches, unless their array may double. */
static void make_room(struct tasks *tasks, struct task *task)
{
    size_t count = task->switches.count;
    if (count < ALWAYS_HELD)
        return;
    /* Any task may turn out to be traced, but those that are known to be come first. */
    size_t most_in_all = is_traced(tasks, task) ? MOST_IN_ALL : MOST_IN_ALL / 4;
    if (count >= (tasks->keeps_history ? MOST_IN_HISTORY : MOST_WAITING) ||
        tasks->room + count > most_in_all)
        tasks_pass(tasks, task, count / 4);
}

static struct context_switch *hold(struct tasks *tasks, struct task *task, enum perf_news news,
                                   const struct perf_record *record)
{
    if (task->switches.count == task->switches.capacity)
        make_room(tasks, task);
    tasks->room -= task->switches.capacity;
    struct context_switch *held = array_push(&task->switches);
    tasks->room += task->switches.capacity;
    *held = (struct context_switch){record->time, 0, (uint16_t)record->cpu, (uint8_t)news};
    return held;
}

void tasks_translate(struct tasks *tasks, struct task *task)
{
    if (!task->own_tid && (task->own_tid = procfs_own_id(task->id.tid)))
        map_put(&tasks->by_own_tid, (uint64_t)task->id.pid, (uint64_t)task->own_tid, task);
}

static struct task *begin_life(struct tasks *tasks, struct task_id id, int64_t time)
{
    struct task *task = xcalloc(1, sizeof *task);
    *task = (struct task){id, latest(tasks, id.tid), time, time};
    if (task->earlier)
        task->earlier->ended = true;
    map_put(&tasks->latest, (uint64_t)id.tid, 0, task);
    const struct task *first = latest(tasks, id.pid);
    if (first && first->foreign)
        tasks_translate(tasks, task);
    return task;
}

struct task *tasks_meet(struct tasks *tasks, struct task_id id)
{
    struct task *task = latest(tasks, id.tid);
    return task && task->id.pid == id.pid ? task : begin_life(tasks, id, BEFORE_WE_LOOKED);
}

struct task *tasks_find(const struct tasks *tasks, struct task_id id, int64_t time)
{
    struct task *task = latest(tasks, id.tid);
    while (task && (task->born_at > time || task->id.pid != id.pid))
        task = task->earlier;
    return task;
}

static size_t count_before(const struct task *task, int64_t time)
{
    size_t count = 0;
    while (count < task->switches.count && task->switches.items[count].time < time)
        count++;
    return count;
}

static bool ran(const struct task *task, uint32_t cpu, int64_t time)
{
    size_t before = count_before(task, time);
    return before > 0 && before < task->switches.count &&
           task->switches.items[before - 1].news == PERF_CAME &&
           task->switches.items[before - 1].cpu == cpu;
}

struct task *tasks_find_runner(const struct tasks *tasks, uint32_t cpu, int64_t time)
{
    if (tasks->latest.count > MOST_SEARCHED)
        return NULL;
    map_for_each (entry, &tasks->latest)
        for (struct task *task = entry->value; task; task = task->earlier)
            if (task->ended && !task->thread && task->born_at <= time && time <= task->heard_at &&
                ran(task, cpu, time))
                return task;
    return NULL;
}

/* The kernel reports no last switch, but the thread has left its CPU for good. */
static void end_life(struct tasks *tasks, struct task *task, const struct perf_record *record)
{
    hold(tasks, task, PERF_BLOCKED, record);
    task->ended = true;
}

static struct task *note_birth(struct tasks *tasks, const struct perf_record *record)
{
    struct task *task = begin_life(tasks, record->task, record->time);
    struct task *parent = latest(tasks, record->other.tid);
    if (!parent)
        return task;
    memcpy(task->name, parent->name, sizeof task->name);
    if (parent->watched_at && record->time > parent->watched_at) {
        if (!parent->may_be_cloning || record->time - parent->watched_at > SECOND)
            task->watched_at = record->time;
        parent->may_be_cloning = false;
    }
    return task;
}

/* What follows an exec belongs to another traced process, if to any. */
static struct task *note_exec(struct tasks *tasks, struct task *before,
                              const struct perf_record *record)
{
    bool same_thread = !before->ended; /* or another one has taken over the first one's tid */
    if (same_thread)
        end_life(tasks, before, record);
    struct task *task = begin_life(tasks, record->task, record->time);
    task->watched_at = same_thread ? before->watched_at : 0;
    memcpy(task->name, record->name, sizeof task->name);
    hold(tasks, task, PERF_CAME, record);
    return task;
}

static void name_successor(struct tasks *tasks, struct context_switch *held, struct task_id id)
{
    struct task *successor = tasks_meet(tasks, id);
    if (!successor->name[0])
        procfs_name(id.tid, successor->name);
    if (!successor->name[0])
        snprintf(successor->name, sizeof successor->name, "(unknown)");
    held->by_tid = id.tid;
    memcpy(held->by, successor->name, sizeof held->by);
}

static bool is_visible(struct task_id id)
{
    return id.pid > 0 && id.tid > 0;
}

struct task *tasks_apply(struct tasks *tasks, const struct perf_record *record)
{
    if (!is_visible(record->task))
        return NULL;
    if (record->news == PERF_BORN)
        return note_birth(tasks, record);
    struct task *task = tasks_meet(tasks, record->task);
    if (task->ended && record->news != PERF_EXECUTED)
        return NULL;
    task->heard_at = record->time;
    if (record->news == PERF_EXECUTED)
        return note_exec(tasks, task, record);

    if (record->news == PERF_RENAMED) {
        memcpy(task->name, record->name, sizeof task->name);
    } else if (record->news == PERF_EXITED) {
        end_life(tasks, task, record);
    } else {
        struct context_switch *held = hold(tasks, task, record->news, record);
        if (record->news != PERF_CAME && is_visible(record->other))
            name_successor(tasks, held, record->other);
    }
    return task;
}

static void free_task(struct tasks *tasks, struct task *task)
{
    uint64_t pid = (uint64_t)task->id.pid, own_tid = (uint64_t)task->own_tid;
    if (map_get(&tasks->by_own_tid, pid, own_tid) == task)
        map_remove(&tasks->by_own_tid, pid, own_tid);
    tasks_pass(tasks, task, task->switches.count);
    free(task->thread);
    free(task);
}

/* Returns whether the task is still of use. */
static bool tidy_task(struct tasks *tasks, struct task *task, int64_t now)
{
    /* The record of its exit may have been lost. */
    if (now >= tasks->probe_at && !task->ended && task->heard_at < now - PATIENCE)
        task->ended = tgkill(task->id.pid, task->id.tid, 0) != 0 && errno == ESRCH;
    if (tasks->keeps_history && is_traced(tasks, task))
        return !task->ended || task->heard_at >= tasks->forgotten_until;
    size_t unclaimed = task->thread ? 0 : count_before(task, now - PATIENCE);
    if (unclaimed > 0) {
        tasks_pass(tasks, task, unclaimed);
        task->passed = 0; /* it was not a traced thread then, so nothing is lost */
    }
    return !task->ended || task->heard_at >= now - PATIENCE || task->switches.count > 0;
}

struct census {
    ARRAY(struct task *) useless;
    size_t ended;
    int64_t first_end;
};

static void take_census(struct tasks *tasks, struct census *census, int64_t now)
{
    map_for_each (entry, &tasks->latest) {
        for (struct task *task = entry->value; task; task = task->earlier) {
            if (!tidy_task(tasks, task, now)) {
                *array_push(&census->useless) = task;
            } else if (task->ended) {
                census->ended++;
                if (task->heard_at < census->first_end)
                    census->first_end = task->heard_at;
            }
        }
    }
}

static void forget(struct tasks *tasks, struct task *task)
{
    struct task *later = latest(tasks, task->id.tid);
    while (later != task && later->earlier != task)
        later = later->earlier;
    if (later != task)
        later->earlier = task->earlier;
    else if (task->earlier)
        map_put(&tasks->latest, (uint64_t)task->id.tid, 0, task->earlier);
    else
        map_remove(&tasks->latest, (uint64_t)task->id.tid, 0);
    free_task(tasks, task);
}

void tasks_tidy(struct tasks *tasks, int64_t now)
{
    struct census census = {.first_end = now};
    take_census(tasks, &census, now);
    for (size_t i = 0; i < census.useless.count; i++)
        forget(tasks, census.useless.items[i]);
    free(census.useless.items);
    if (now >= tasks->probe_at)
        tasks->probe_at = now + PROBE_INTERVAL;
    /* The living come first: the older half of the ended goes next time. */
    if (census.ended > MOST_ENDED_IN_HISTORY || tasks->room > MOST_IN_ALL / 2)
        tasks->forgotten_until = census.first_end / 2 + now / 2;
}

void tasks_free(struct tasks *tasks)
{
    map_for_each (entry, &tasks->latest) {
        for (struct task *task = entry->value, *earlier; task; task = earlier) {
            earlier = task->earlier;
            free_task(tasks, task);
        }
    }
    map_free(&tasks->latest);
    map_free(&tasks->by_own_tid);
}
