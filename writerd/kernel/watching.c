#include "writerd/kernel/watching.h"

#include <errno.h>
#include <unistd.h>

#include "writerd/kernel/advice.h"
#include "writerd/kernel/channels.h"

#define LONGEST_BIRTH (100 * MILLISECOND)

enum {
    SWITCH_BUFFER = 2 << 20,
    SAMPLE_BUFFER = 4 << 20,
    MOST_LISTINGS = 4,    /* of a process that keeps starting threads while we look */
    MOST_IDS_TRIED = 256, /* beyond that, listing /proc is quicker */
    SEARCH_SHARE = 10,    /* searching takes at most this part of the time */
};

static int watch_switches(struct watching *watching, pid_t tid)
{
    const struct perf_watch watch = {.attributes = {.type = PERF_TYPE_SOFTWARE,
                                                    .config = PERF_COUNT_SW_DUMMY,
                                                    .exclude_kernel = 1,
                                                    .exclude_hv = 1,
                                                    .comm = 1,
                                                    .comm_exec = 1,
                                                    .task = 1,
                                                    .context_switch = 1},
                                     .tid = tid,
                                     .channel = CHANNEL_SWITCHES};
    int number = perf_add(&watching->perf, &watch);
    return number < 0 ? number : 0;
}

static struct tier_refusals open_tier(struct watching *watching)
{
    const struct settings *settings = watching->tasks->journal->settings;
    const size_t sizes[PERF_MAX_CHANNELS] = {SWITCH_BUFFER,
                                             settings->causes ? SAMPLE_BUFFER : SAMPLE_BUFFER / 8};
    struct tier_refusals refusals = {0};
    refusals.perf = perf_open(&watching->perf, sizes, watching->descriptors * 3 / 4);
    watching->tier = TIER_PROC;
    watching->wakeups.perf = NULL;
    if (refusals.perf) {
        perf_close(&watching->perf);
    } else {
        watching->tier = watch_switches(watching, PERF_ALL_TASKS) ? TIER_PERF : TIER_PRIVILEGED;
        if (watching->tier == TIER_PRIVILEGED && (settings->causes || settings->sched))
            refusals.wakeups = wakeups_start(&watching->wakeups, &watching->perf);
    }
    watching->samples.sees_kernel = watching->tier == TIER_PRIVILEGED;
    if (watching->samples.sees_kernel && settings->causes)
        samples_watch_cpus(&watching->samples, &watching->perf);
    watching->looks->polls = watching->tier == TIER_PROC;
    return refusals;
}

/* Returns whether it had no events yet, and so may have started a thread that has none either. */
static bool open_events(struct watching *watching, struct kernel_task *task)
{
    const struct settings *settings = watching->tasks->journal->settings;
    if (task->watched_at || task->ended || watching->tier == TIER_PROC)
        return false;
    int error = watching->tier == TIER_PERF ? watch_switches(watching, task->id.tid) : 0;
    bool lacks_switches = error != 0;
    watching->looks->switches->is_partial |= lacks_switches && error != -ESRCH;
    if (!error && settings->causes)
        error = samples_watch(&watching->samples, &watching->perf, task);
    task->watched_at = tbus_monotonic_ns();
    task->may_be_cloning = true;
    if (error && error != -ESRCH && !watching->has_complained) {
        watching->has_complained = true;
        advise_on_process(task->id.pid, lacks_switches, error);
    }
    return !error;
}

static bool cover(struct watching *watching, struct kernel_task *task)
{
    bool is_new = open_events(watching, task);
    if (!task_is_watched(task) || task->ended)
        return is_new;
    tasks_identify(watching->tasks, task);
    if (!task->process->cgroup_read_at)
        cgroups_follow(watching->looks->switches->cgroups, task->process);
    looks_note(watching->looks, task);
    return is_new;
}

void watching_welcome(struct watching *watching, struct kernel_task *task)
{
    if (task->process->role != ROLE_STRANGER)
        cover(watching, task);
}

static void cover_threads(struct watching *watching, struct kernel_process *process)
{
    bool found_new = true;
    for (int listing = 0; listing < MOST_LISTINGS && found_new; listing++) {
        struct id_list threads = procfs_threads(process->pid);
        found_new = false;
        for (size_t i = 0; i < threads.ids.count; i++)
            found_new |=
                cover(watching, tasks_meet(watching->tasks,
                                           (struct task_id){process->pid, threads.ids.items[i]}));
        free(threads.ids.items);
    }
}

static void cover_process(struct watching *watching, struct kernel_process *process,
                          enum process_role role)
{
    tasks_set_role(watching->tasks, process, role);
    cover_threads(watching, process);
    /* After its events are open, so that no mapping falls between the two. */
    if (watching->tasks->journal->settings->causes && role == ROLE_WATCHED &&
        watching->tier != TIER_PROC)
        address_space_read(&process->space, process->pid, 0);
}

static const struct kernel_process *covered_process(const struct watching *watching, pid_t pid)
{
    const struct kernel_process *process = map_get(&watching->tasks->processes, (uint64_t)pid, 0);
    return process && process->role != ROLE_STRANGER && process->living_tasks > 0 ? process : NULL;
}

enum trial {
    TRIAL_ABSENT,
    TRIAL_NO_NEWS,
    TRIAL_COVERED,
};

/* Covers the task if it is a thread or a child of a covered process. */
static enum trial try_id(struct watching *watching, pid_t tid, bool tells_extension)
{
    struct kernel_task *task = tasks_latest(watching->tasks, tid);
    struct proc_status status;
    if (task && !task->ended && task->process->role != ROLE_STRANGER)
        return TRIAL_NO_NEWS;
    if (!procfs_status(tid, &status))
        return TRIAL_ABSENT;
    bool is_process = tid == status.pid;
    const struct kernel_process *kin =
        covered_process(watching, is_process ? status.parent : status.pid);
    /* With perf, a task that is known to have ended is only taking its time over that. */
    if (!kin || status.ended || status.pid == getpid() ||
        (task && task->ended && watching->tier != TIER_PROC))
        return TRIAL_NO_NEWS;
    struct task_id id = {status.pid, tid};
    task = task && task->ended
               ? tasks_note_birth(watching->tasks, id, (struct task_id){0}, task->heard_at + 1)
               : tasks_meet(watching->tasks, id);
    if (!is_process) {
        cover(watching, task);
        return TRIAL_COVERED;
    }
    cover_process(watching, task->process, ROLE_WATCHED);
    if (tells_extension && watching->extension)
        watching->extension->watch(watching->extension, tid);
    return TRIAL_COVERED;
}

static void search_all(struct watching *watching, bool tells_extension)
{
    struct id_list all = procfs_processes();
    /* Once ids have wrapped round, a child may come before its parent. */
    bool found_new = true;
    for (int listing = 0; listing < MOST_LISTINGS && found_new; listing++) {
        found_new = false;
        for (size_t i = 0; i < all.ids.count; i++)
            found_new |= try_id(watching, all.ids.items[i], tells_extension) == TRIAL_COVERED;
    }
    free(all.ids.items);
}

static bool are_few(pid_t after, pid_t last)
{
    return last > 0 && last >= after && last - after <= MOST_IDS_TRIED;
}

void watching_add(struct watching *watching, struct kernel_process *process)
{
    if (process->role == ROLE_WATCHED)
        return;
    if (process->living_tasks == 0) {
        tasks_set_role(watching->tasks, process, ROLE_WATCHED);
        return;
    }
    cover_process(watching, process, ROLE_WATCHED);
    if (watching->extension)
        watching->extension->watch(watching->extension, process->pid);
    pid_t last = procfs_load(&watching->load_fd).last_id;
    if (!are_few(process->pid, last))
        search_all(watching, true);
    for (pid_t id = process->pid + 1; are_few(process->pid, last) && id <= last; id++)
        try_id(watching, id, true);
}

static void cover_again(struct watching *watching)
{
    struct id_list pids = {0};
    map_for_each (entry, &watching->tasks->processes)
        if (covered_process(watching, (pid_t)entry->key[0]))
            *array_push(&pids.ids) = (pid_t)entry->key[0];
    for (size_t i = 0; i < pids.ids.count; i++)
        cover_threads(watching,
                      map_get(&watching->tasks->processes, (uint64_t)pids.ids.items[i], 0));
    free(pids.ids.items);
    search_all(watching, false);
}

/* An id is given out before its task shows in /proc, so an absent one is tried again, and again. */
static void try_new_ids(struct watching *watching)
{
    int64_t now = tbus_monotonic_ns();
    pid_t last = watching->load.last_id, tried = watching->last_id;
    watching->last_id = last;
    if (watching->tasks->processes.count == 0)
        return;
    watching->may_have_missed |= !are_few(tried, last);
    for (pid_t id = tried + 1; are_few(tried, last) && id <= last; id++)
        *array_push(&watching->untried) = (struct untried_id){.id = id, .since = now, .due = now};
    size_t kept = 0;
    for (size_t i = 0; i < watching->untried.count; i++) {
        struct untried_id untried = watching->untried.items[i];
        if (untried.due <= now) {
            if (try_id(watching, untried.id, false) != TRIAL_ABSENT ||
                now - untried.since > LONGEST_BIRTH)
                continue;
            untried.due = now + 2 * (now - untried.since);
        }
        watching->untried.items[kept++] = untried;
    }
    watching->untried.count = kept;
}

/* Does the work, unless it has had its share of the time since it was last done. */
static void pace(struct watching *watching, void (*work)(struct watching *watching), int64_t now,
                 int64_t *next_at)
{
    if (now < *next_at)
        return;
    int64_t start = tbus_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    work(watching);
    *next_at = now + (tbus_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start) * SEARCH_SHARE;
}

static void search_again(struct watching *watching)
{
    watching->may_have_missed = false;
    cover_again(watching);
}

void watching_discover(struct watching *watching, int64_t now)
{
    watching->load = procfs_load(&watching->load_fd);
    if (watching->tier == TIER_PROC &&
        (watching->load.last_id != watching->last_id || watching->untried.count > 0))
        pace(watching, try_new_ids, now, &watching->try_at);
    if (watching->may_have_missed)
        pace(watching, search_again, now, &watching->search_at);
}

static void forget_states(struct watching *watching, bool and_events)
{
    map_for_each (entry, &watching->tasks->latest) {
        struct kernel_task *task = entry->value;
        task->state = RUN_UNKNOWN;
        task->seen = (struct seen_wait){0};
        task->looked_at = task->ended_wait.until = 0;
        if (and_events) {
            task->watched_at = 0;
            memset(task->sample_watches, 0, sizeof task->sample_watches);
        }
    }
}

void watching_note_loss(struct watching *watching)
{
    forget_states(watching, false);
    watching->may_have_missed = true;
}

void watching_reopen(struct watching *watching)
{
    perf_close(&watching->perf);
    sample_rates_free(&watching->samples.rates);
    struct tier_refusals refusals = open_tier(watching);
    if (refusals.perf)
        advise_on_tier(watching->tasks->journal->settings, watching->tier, refusals);
    forget_states(watching, true);
    cover_again(watching);
}

bool watching_start(struct watching *watching, size_t descriptors)
{
    const struct settings *settings = watching->tasks->journal->settings;
    watching->descriptors = descriptors;
    watching->samples.period = settings->causes ? SECOND / (int64_t)settings->sample_rate : 0;
    watching->last_id = procfs_load(&watching->load_fd).last_id;
    struct tier_refusals refusals = open_tier(watching);
    advise_on_tier(settings, watching->tier, refusals);
    if (watching->tier == TIER_PROC && !settings->causes)
        return false;
    watching->tasks->spare_descriptors =
        watching->tier == TIER_PROC ? descriptors : descriptors / 4;

    pid_t pid = settings->attach ? (pid_t)settings->attach : getppid();
    if (!settings->attach && !settings->transient)
        return true;
    struct kernel_task *first = tasks_meet(watching->tasks, (struct task_id){pid, pid});
    if (settings->attach) {
        watching_add(watching, first->process);
        return true;
    }
    /* `tracebus record` waits for us, so its command inherits the events from its first moment. */
    cover_process(watching, first->process, ROLE_LAUNCHER);
    first->may_be_cloning = false;
    if (watching->extension)
        watching->extension->watch(watching->extension, pid);
    return true;
}

void watching_stop(struct watching *watching)
{
    free(watching->untried.items);
    sample_rates_free(&watching->samples.rates);
    if (watching->load_fd > 0)
        close(watching->load_fd);
    perf_close(&watching->perf);
}
