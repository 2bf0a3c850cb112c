#include "writerd/kernel/claims.h"

#include <unistd.h>

#include "writerd/kernel/polling.h"

bool claim_is_allowed(uid_t owner, pid_t pid)
{
    return owner == 0 || owner == geteuid() || procfs_is_run_by(pid, owner);
}

/* A process that opens the bus again may get another id, and goes by its latest. */
static void name_process(struct watching *watching, struct kernel_process *process,
                         const struct ring_claim *claim)
{
    watching_add(watching, process);
    if (process->claimed_at >= claim->opened_at)
        return;
    process->claimed_at = claim->opened_at;
    struct process_identity identity = {
        .id = claim->process, .pid = (uint32_t)claim->own_pid, .watched = true};
    memcpy(identity.name, claim->process_name, sizeof identity.name - 1);
    journal_describe_process(watching->tasks->journal, &process->journal, &identity);
}

static struct kernel_task *find_first_thread(struct watching *watching,
                                             const struct ring_claim *claim)
{
    struct task_id id = {claim->pid, claim->pid};
    struct kernel_task *latest = tasks_meet(watching->tasks, id);
    /* Or the region of a program that has just been executed would go to the one before. */
    if (watching->tier == TIER_PROC && task_is_watched(latest) && !latest->ended)
        looks_note(watching->looks, polling_read(watching->looks->switches, latest));
    struct kernel_task *first = tasks_find(watching->tasks, id, claim->opened_at);
    return first ? first : latest;
}

/* /proc forgets a task before we have read perf's record of its end. */
static bool has_gone(const struct kernel_task *task)
{
    struct proc_status status;
    return task->ended || !procfs_status(task->id.tid, &status) || status.pid != task->id.pid ||
           status.own_tid == 0;
}

/* /proc cannot translate its id, or not yet. But only one task was where its event was. */
static struct kernel_task *find_runner(struct watching *watching, const struct ring_claim *claim)
{
    struct task_id id =
        switches_find_runner(watching->looks->switches, claim->cpu, claim->event_at);
    struct kernel_task *task = tasks_find(watching->tasks, id, claim->event_at);
    if (!task || !claim_is_allowed(claim->owner, id.pid))
        return NULL;
    tasks_identify(watching->tasks, task);
    const struct thread_identity *identity = &task->journal.identity;
    bool is_untranslated = !identity->number && identity->tid == (uint32_t)id.tid && has_gone(task);
    return identity->tid == claim->own_tid || is_untranslated ? task : NULL;
}

static struct kernel_task *find_thread(struct watching *watching, const struct ring_claim *claim)
{
    struct kernel_tasks *tasks = watching->tasks;
    if (!claim->is_nested)
        return tasks_find(tasks, (struct task_id){claim->pid, (pid_t)claim->own_tid},
                          claim->synced_at);
    const struct kernel_task *known =
        map_get(&tasks->by_own_tid, (uint64_t)claim->pid, claim->own_tid);
    return known ? tasks_find(tasks, known->id, claim->synced_at) : find_runner(watching, claim);
}

void claims_apply(struct watching *watching, const struct ring_claim *claim)
{
    if (!claim->number) {
        name_process(watching, find_first_thread(watching, claim)->process, claim);
        return;
    }
    struct kernel_task *task = find_thread(watching, claim);
    if (!task)
        return;
    name_process(watching, task->process, claim);
    struct thread_identity identity = task->journal.identity;
    identity.tid = claim->own_tid;
    identity.number = claim->number;
    memcpy(identity.ring_name, claim->name, sizeof identity.ring_name - 1);
    journal_describe_thread(watching->tasks->journal, &task->journal, &identity);
    if (!task->watched_at)
        watching_welcome(watching, task);
}
