#include "writerd/kernel/tasks.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

#include "shm/shm.h"

#define PROBE_INTERVAL (10 * SECOND)

enum {
    MOST_ENDED_IN_HISTORY = 4096
};

struct kernel_task *tasks_latest(const struct kernel_tasks *tasks, pid_t tid)
{
    return map_get(&tasks->latest, (uint64_t)tid, 0);
}

static struct kernel_process *begin_process(struct kernel_tasks *tasks, pid_t pid)
{
    struct kernel_process *process = xcalloc(1, sizeof *process);
    process->pid = pid;
    process->journal.identity.id = tbus_random_id();
    process->journal.identity.pid = (uint32_t)pid;
    map_put(&tasks->processes, (uint64_t)pid, 0, process);
    return process;
}

void tasks_note_exit(struct kernel_tasks *tasks, struct kernel_task *task, int64_t time)
{
    if (task->ended)
        return;
    task->ended = true;
    task->heard_at = time;
    task->process->living_tasks--;
    procfs_close(&task->proc);
    struct thread_identity identity = task->journal.identity;
    identity.ended_at = time;
    journal_describe_thread(tasks->journal, &task->journal, &identity);
}

static struct kernel_task *begin_life(struct kernel_tasks *tasks, struct kernel_process *process,
                                      pid_t tid, int64_t time)
{
    struct kernel_task *task = xcalloc(1, sizeof *task);
    task->id = (struct task_id){process->pid, tid};
    task->process = process;
    task->earlier = tasks_latest(tasks, tid);
    task->born_at = task->heard_at = time;
    task->cpu = PACK_NO_CPU;
    task->proc = (struct proc_thread){.id = task->id, .spare = &tasks->spare_descriptors};
    if (task->earlier)
        tasks_note_exit(tasks, task->earlier,
                        time == BEFORE_WE_LOOKED ? tbus_monotonic_ns() : time);
    process->tasks++;
    process->living_tasks++;
    map_put(&tasks->latest, (uint64_t)tid, 0, task);
    journal_add_thread(tasks->journal, &task->journal, &process->journal,
                       &(struct thread_identity){.tid = (uint32_t)tid});
    return task;
}

static struct kernel_process *meet_process(struct kernel_tasks *tasks, pid_t pid)
{
    struct kernel_process *process = map_get(&tasks->processes, (uint64_t)pid, 0);
    return process ? process : begin_process(tasks, pid);
}

struct kernel_task *tasks_meet(struct kernel_tasks *tasks, struct task_id id)
{
    struct kernel_task *task = tasks_latest(tasks, id.tid);
    if (task && task->id.pid == id.pid)
        return task;
    return begin_life(tasks, meet_process(tasks, id.pid), id.tid, BEFORE_WE_LOOKED);
}

struct kernel_task *tasks_find(const struct kernel_tasks *tasks, struct task_id id, int64_t time)
{
    struct kernel_task *task = tasks_latest(tasks, id.tid);
    while (task && (task->born_at > time || task->id.pid != id.pid))
        task = task->earlier;
    return task;
}

struct kernel_task *tasks_find_own(const struct kernel_tasks *tasks,
                                   const struct kernel_process *process, pid_t own_tid)
{
    return process->nested ? map_get(&tasks->by_own_tid, (uint64_t)process->pid, (uint64_t)own_tid)
                           : tasks_latest(tasks, own_tid);
}

void tasks_set_role(struct kernel_tasks *tasks, struct kernel_process *process,
                    enum process_role role)
{
    struct process_identity identity = process->journal.identity;
    identity.watched = role == ROLE_WATCHED;
    process->role = role;
    journal_describe_process(tasks->journal, &process->journal, &identity);
}

void tasks_rename(struct kernel_tasks *tasks, struct kernel_task *task, const char *name)
{
    struct thread_identity thread = task->journal.identity;
    snprintf(thread.name, sizeof thread.name, "%s", name);
    journal_describe_thread(tasks->journal, &task->journal, &thread);
    struct process_identity process = task->process->journal.identity;
    if (task->process->claimed_at || (task->id.tid != task->id.pid && process.name[0]))
        return;
    snprintf(process.name, sizeof process.name, "%s", name);
    journal_describe_process(tasks->journal, &task->process->journal, &process);
}

static void identify_process(struct kernel_tasks *tasks, struct kernel_process *process,
                             const struct proc_status *status)
{
    process->identified = true;
    process->nested = status->nested;
    process->parent = status->parent;
    if (!process->nested)
        return;
    process->pid_namespace = procfs_pid_namespace(process->pid);
    struct process_identity identity = process->journal.identity;
    identity.pid = (uint32_t)status->own_pid;
    journal_describe_process(tasks->journal, &process->journal, &identity);
}

void tasks_identify(struct kernel_tasks *tasks, struct kernel_task *task)
{
    struct proc_status status;
    if (task->identified)
        return;
    task->identified = true;
    if (!procfs_status(task->id.tid, &status) || status.pid != task->id.pid)
        return;
    if (!task->process->identified)
        identify_process(tasks, task->process, &status);
    if (!task->journal.identity.name[0])
        tasks_rename(tasks, task, status.name);
    if (!status.nested || status.own_tid == 0)
        return;
    struct thread_identity identity = task->journal.identity;
    identity.tid = (uint32_t)status.own_tid;
    journal_describe_thread(tasks->journal, &task->journal, &identity);
    map_put(&tasks->by_own_tid, (uint64_t)task->id.pid, identity.tid, task);
}

struct kernel_task *tasks_note_birth(struct kernel_tasks *tasks, struct task_id id,
                                     struct task_id parent_id, int64_t time)
{
    struct kernel_task *parent = tasks_latest(tasks, parent_id.tid);
    bool is_process = id.tid == id.pid;
    struct kernel_process *process =
        is_process ? begin_process(tasks, id.pid) : meet_process(tasks, id.pid);
    struct kernel_task *task = begin_life(tasks, process, id.tid, time);
    if (!parent)
        return task;
    if (is_process) {
        process->parent = parent_id.pid;
        tasks_set_role(tasks, process, parent->process->role);
        address_space_copy(&process->space, &parent->process->space);
    }
    tasks_rename(tasks, task, parent->journal.identity.name);
    memcpy(task->sample_watches, parent->sample_watches, sizeof task->sample_watches);
    task->identified = process->identified && !process->nested && task->journal.identity.name[0];
    if (parent->watched_at && time > parent->watched_at) {
        if (!parent->may_be_cloning || time - parent->watched_at > SECOND)
            task->watched_at = time;
        parent->may_be_cloning = false;
    }
    return task;
}

struct kernel_task *tasks_note_exec(struct kernel_tasks *tasks, struct kernel_task *before,
                                    const char *name, int64_t time)
{
    bool same_thread = !before->ended; /* or another one has taken over the first one's tid */
    struct kernel_process *process = begin_process(tasks, before->id.pid);
    struct kernel_task *task = begin_life(tasks, process, before->id.tid, time);
    process->parent = before->process->parent;
    tasks_set_role(tasks, process,
                   before->process->role == ROLE_STRANGER ? ROLE_STRANGER : ROLE_WATCHED);
    tasks_rename(tasks, task, name);
    task->watched_at = same_thread ? before->watched_at : 0;
    if (same_thread)
        memcpy(task->sample_watches, before->sample_watches, sizeof task->sample_watches);
    return task;
}

struct task_label tasks_label(struct kernel_tasks *tasks, struct kernel_task *viewer,
                              struct kernel_task *other)
{
    tasks_identify(tasks, other);
    const struct kernel_process *ours = viewer->process, *its = other->process;
    struct task_label label = {0};
    if (ours == its || (!ours->nested && !its->nested) ||
        (ours->pid_namespace && ours->pid_namespace == its->pid_namespace)) {
        label.pid = (pid_t)its->journal.identity.pid;
        label.tid = (pid_t)other->journal.identity.tid;
    }
    const char *name = other->journal.identity.name;
    snprintf(label.name, sizeof label.name, "%s", name[0] ? name : "(unknown)");
    return label;
}

static void free_task(struct kernel_tasks *tasks, struct kernel_task *task)
{
    struct kernel_process *process = task->process;
    uint64_t pid = (uint64_t)process->pid, own_tid = task->journal.identity.tid;
    if (map_get(&tasks->by_own_tid, pid, own_tid) == task)
        map_remove(&tasks->by_own_tid, pid, own_tid);
    journal_remove_thread(tasks->journal, &task->journal);
    procfs_close(&task->proc);
    free(task);
    if (--process->tasks > 0)
        return;
    if (map_get(&tasks->processes, pid, 0) == process)
        map_remove(&tasks->processes, pid, 0);
    address_space_free(&process->space);
    journal_free_process(&process->journal);
    free(process);
}

/* Returns whether the task is still of use. */
static bool tidy_task(struct kernel_tasks *tasks, struct kernel_task *task, int64_t now)
{
    /* The record of its exit may have been lost. */
    if (now >= tasks->probe_at && !task->ended && task->heard_at < now - JOURNAL_PATIENCE &&
        tgkill(task->id.pid, task->id.tid, 0) != 0 && errno == ESRCH)
        tasks_note_exit(tasks, task, now);
    bool has_events = journal_trim(tasks->journal, &task->journal, now);
    if (!task->ended || task->heard_at >= now - JOURNAL_PATIENCE)
        return true;
    if (task->process->living_tasks == 0)
        address_space_free(&task->process->space);
    return has_events && task->heard_at >= tasks->forgotten_until;
}

static void forget(struct kernel_tasks *tasks, struct kernel_task *task)
{
    struct kernel_task *later = tasks_latest(tasks, task->id.tid);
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

void tasks_tidy(struct kernel_tasks *tasks, int64_t now)
{
    ARRAY(struct kernel_task *) useless = {0};
    size_t ended = 0;
    int64_t first_end = now;
    map_for_each (entry, &tasks->latest) {
        for (struct kernel_task *task = entry->value; task; task = task->earlier) {
            if (!tidy_task(tasks, task, now)) {
                *array_push(&useless) = task;
            } else if (task->ended) {
                ended++;
                first_end = task->heard_at < first_end ? task->heard_at : first_end;
            }
        }
    }
    for (size_t i = 0; i < useless.count; i++)
        forget(tasks, useless.items[i]);
    free(useless.items);
    images_tidy(&tasks->images, now);
    if (now >= tasks->probe_at)
        tasks->probe_at = now + PROBE_INTERVAL;
    /* In a flight recorder the living come first: the older half of the ended goes next time. */
    if (tasks->journal->keeps_history &&
        (ended > MOST_ENDED_IN_HISTORY || journal_is_crowded(tasks->journal)))
        tasks->forgotten_until = first_end / 2 + now / 2;
}

void tasks_free(struct kernel_tasks *tasks)
{
    map_for_each (entry, &tasks->latest) {
        for (struct kernel_task *task = entry->value, *earlier; task; task = earlier) {
            earlier = task->earlier;
            free_task(tasks, task);
        }
    }
    map_free(&tasks->latest);
    map_free(&tasks->processes);
    map_free(&tasks->by_own_tid);
    images_free(&tasks->images);
}
