#include "writerd/kernel/looks.h"

#include <sys/param.h>

#include "writerd/kernel/polling.h"
#include "writerd/kernel/waits.h"

#define SHORTEST_WAIT (50 * MICROSECOND)
#define SHORTEST_WAIT_WHEN_HOT (500 * MICROSECOND)
#define SHORTEST_WAIT_WHEN_BUSY (4 * MILLISECOND)
#define SHORTEST_THROTTLING (2 * MILLISECOND)
#define LONGEST_POLL_INTERVAL (50 * MILLISECOND)
#define HOLDER_MATTERS (200 * MILLISECOND)
#define LARGEST_ALLOWANCE (10 * MILLISECOND)
#define LARGEST_CHARGE                                                                       \
    (200 * MICROSECOND)                /* more went on opening a file, or on being preempted \
                                        */
#define RETRY_PRICE (25 * MILLISECOND) /* of the time that must pass, on average */
#define LONGEST_UNSEEN (2 * MILLISECOND)

enum {
    ALLOWED_SHARE = 10,
    MOST_RETRIES = 200, /* in a burst */
};

/* The allowance that is left for it. The second half is only for the threads that matter most. */
static int64_t allowance_for(const struct looks *looks, const struct kernel_task *task)
{
    bool matters = task->journal.identity.number || task->id.tid == task->id.pid ||
                   task->holds_until > looks->allowed_at;
    return looks->allowance - (matters ? 0 : LARGEST_ALLOWANCE / 2);
}

static bool is_busy(const struct looks *looks, const struct kernel_task *task)
{
    return allowance_for(looks, task) < LARGEST_ALLOWANCE / 4;
}

static int64_t next_poll(const struct looks *looks, const struct kernel_task *task)
{
    int64_t idle = task->state == RUN_BLOCKED ? task->polled_at - task->state_since : 0;
    int64_t interval = is_busy(looks, task) ? idle / 8 : 0;
    return task->polled_at + 1 +
           (interval < LONGEST_POLL_INTERVAL ? interval : LONGEST_POLL_INTERVAL);
}

static int64_t shortest_wait(const struct looks *looks, const struct kernel_task *task)
{
    if (is_busy(looks, task))
        return SHORTEST_WAIT_WHEN_BUSY;
    if (looks->wants_retry && task->unseen >= LONGEST_UNSEEN)
        return 1;
    return task->is_hot ? SHORTEST_WAIT_WHEN_HOT : SHORTEST_WAIT;
}

/* Or INT64_MAX. */
static int64_t next_look(const struct looks *looks, const struct kernel_task *task)
{
    if (task->ended)
        return INT64_MAX;
    if (looks->polls)
        return next_poll(looks, task);
    if (task->ended_wait.until)
        return task->ended_wait.until;
    if (task->state == RUN_QUEUED || (task->state == RUN_BLOCKED && task->seen.runnable_at)) {
        int64_t due = task->state_since + SHORTEST_THROTTLING;
        return task->looked_at < due ? due : INT64_MAX;
    }
    if (!looks->inspects || task->state == RUN_ON_CPU)
        return INT64_MAX;
    if (task->state == RUN_UNKNOWN)
        return task->looked_at ? INT64_MAX : 1;
    if (task->seen.at && task->looked_at > waits_next_look(task))
        return INT64_MAX; /* the last look failed */
    if (task->seen.at)
        return waits_next_look(task);
    int64_t due = task->state_since + shortest_wait(looks, task);
    return task->looked_at < due ? due : INT64_MAX;
}

/* A thread has one entry that counts, however often it switches: what is due is checked then. */
static void schedule(struct looks *looks, struct kernel_task *task, int64_t earliest)
{
    int64_t due = next_look(looks, task);
    due = due > earliest ? due : earliest;
    if (due == INT64_MAX || (task->look_at && task->look_at <= due))
        return;
    task->look_at = due;
    heap_push(&looks->due, (struct heap_entry){due, (uint64_t)task->id.tid, looks});
}

/* Asks for another round soon, if the thread has long been waiting without being seen to. */
static void consider_retry(struct looks *looks, const struct kernel_task *task)
{
    if (task->unseen < LONGEST_UNSEEN || !looks->inspects || looks->wants_retry)
        return;
    int64_t paid_until = MAX(looks->retries_paid_until, looks->allowed_at) + RETRY_PRICE;
    if (paid_until > looks->allowed_at + MOST_RETRIES * RETRY_PRICE)
        return;
    looks->wants_retry = true;
    looks->retries_paid_until = paid_until;
}

void looks_note(struct looks *looks, struct kernel_task *task)
{
    if (task->state == RUN_BLOCKED || task->state == RUN_UNKNOWN)
        looks->active_at = looks->allowed_at;
    consider_retry(looks, task);
    schedule(looks, task, 1);
}

/* Returns the task's latest life. */
static struct kernel_task *look_at(struct looks *looks, struct kernel_task *task, int64_t now)
{
    struct switches *switches = looks->switches;
    if (looks->polls) {
        task = polling_read(switches, task);
        if (task->state == RUN_BLOCKED && task->state_since > looks->active_at)
            looks->active_at = now;
        return task;
    }
    if (task->ended_wait.until)
        switches_divide_wait(switches, task);
    if (next_look(looks, task) > now)
        return task;
    task->looked_at = now;
    if (task->state == RUN_QUEUED || task->seen.runnable_at)
        cgroups_follow(switches->cgroups, task->process);
    else if (waits_look(switches->tasks, task) && task->state == RUN_UNKNOWN)
        polling_add_first_block(switches->tasks->journal, task, task->seen.at - 1);
    return task;
}

static void take_due_look(struct looks *looks, struct kernel_task *task, int64_t now)
{
    yielding_offer(looks->yielding);
    int64_t start = tbus_monotonic_ns();
    task = look_at(looks, task, now);
    if (looks->polls && task->stirred_at >= now)
        consider_retry(looks, task);
    int64_t taken = tbus_monotonic_ns() - start;
    looks->allowance -= taken < LARGEST_CHARGE ? taken : LARGEST_CHARGE;
    schedule(looks, task, now + 1);
    struct kernel_task *holder = tasks_latest(looks->switches->tasks, task->seen.holder);
    if (holder && task->state == RUN_BLOCKED && task_is_watched(holder)) {
        holder->holds_until = now + HOLDER_MATTERS;
        schedule(looks, holder, now + 1);
    }
}

/* Looks do not queue up, or all of them would come too late. A long wait gets more chances. */
static void put_off(struct looks *looks, struct kernel_task *task, int64_t now)
{
    int64_t delay = SHORTEST_WAIT_WHEN_BUSY + (now - task->state_since) / 2;
    schedule(looks, task, now + (delay < LONGEST_POLL_INTERVAL ? delay : LONGEST_POLL_INTERVAL));
}

void looks_take(struct looks *looks, int64_t now)
{
    looks->allowance += (now - looks->allowed_at) / ALLOWED_SHARE;
    looks->allowance = looks->allowance < LARGEST_ALLOWANCE ? looks->allowance : LARGEST_ALLOWANCE;
    looks->allowed_at = now;
    while (heap_top_key(&looks->due) <= now) {
        struct heap_entry entry = looks->due.items[0];
        heap_pop(&looks->due);
        struct kernel_task *task = tasks_latest(looks->switches->tasks, (pid_t)entry.tie);
        if (!task || task->look_at != entry.key)
            continue;
        task->look_at = 0;
        if (next_look(looks, task) > now)
            schedule(looks, task, now + 1);
        else if (allowance_for(looks, task) > 0)
            take_due_look(looks, task, now);
        else
            put_off(looks, task, now);
    }
}

void looks_free(struct looks *looks)
{
    free(looks->due.items);
}
