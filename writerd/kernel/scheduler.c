#include "writerd/kernel/scheduler.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/message.h"
#include "writerd/kernel/procfs.h"
#include "writerd/kernel/switches.h"

#define TIDY_INTERVAL (500 * MILLISECOND)

enum {
    LOSSES_KEPT = 1024,
    MOST_LISTINGS = 4, /* of a process that keeps starting threads while we look */
    NOT_FOUND = -1,
};

struct scheduler {
    struct roster *roster;
    uint64_t run;
    uint64_t pid_namespace;
    struct perf perf;
    struct tasks tasks;
    pthread_mutex_t lock; /* among the drain threads */
    int64_t tidy_at;
    bool has_complained;
    uint64_t losses_added, losses_stored;
    struct switch_loss losses[LOSSES_KEPT];
};

static const char *remedy_for(int error)
{
    switch (error) {
    case -EACCES:
        return "set kernel.perf_event_paranoid to 2 or less, or give writerd CAP_PERFMON";
    case -EPERM:
        return "a seccomp filter, such as a container's, forbids it: allow that call, or add "
               "CAP_PERFMON to the container";
    case -ENOMEM:
        return "raise 'ulimit -l' or kernel.perf_event_mlock_kb";
    case -EMFILE:
        return "raise 'ulimit -n', or give writerd CAP_PERFMON";
    default:
        return "--sched needs a kernel with CONFIG_PERF_EVENTS, and a sandbox that allows them";
    }
}

static void watch(struct scheduler *scheduler, struct task *task)
{
    if (scheduler->perf.whole_cpus || task->watched_at || task->ended)
        return;
    int error = perf_watch(&scheduler->perf, task->id.tid);
    task->watched_at = tbus_monotonic_ns();
    task->may_be_cloning = true;
    if (error == 0 || error == -ESRCH || scheduler->has_complained)
        return;
    scheduler->has_complained = true;
    say("process %d, and perhaps others, will lack context switches: perf_event_open: %s; %s",
        task->id.pid, strerror(-error),
        error == -EACCES ? "it is another user's or not dumpable, so give writerd CAP_PERFMON"
                         : remedy_for(error));
}

struct scheduler *scheduler_start(const struct settings *settings, struct roster *roster)
{
    if (!settings->sched || settings->once)
        return NULL;
    struct scheduler *scheduler = xcalloc(1, sizeof *scheduler);
    *scheduler = (struct scheduler){roster, tbus_random_id(), procfs_pid_namespace(getpid()),
                                    .tasks.keeps_history = settings->flight,
                                    .lock = PTHREAD_MUTEX_INITIALIZER};
    int error = perf_open(&scheduler->perf, roster->most / 2);
    if (error) {
        say("recording without context switches: perf_event_open: %s; %s", strerror(-error),
            remedy_for(error));
        scheduler_stop(scheduler);
        return NULL;
    }
    if (!scheduler->perf.whole_cpus)
        roster->most -= scheduler->perf.most_watches;
    /* `tracebus record` waits for us, so its command inherits the watch from its first moment. */
    if (settings->transient) {
        struct task *parent = tasks_meet(&scheduler->tasks, (struct task_id){getppid(), getppid()});
        watch(scheduler, parent);
        parent->may_be_cloning = false;
    }
    return scheduler;
}

static void note_loss(struct scheduler *scheduler, const struct perf_record *record)
{
    struct switch_loss last = scheduler->losses[(scheduler->losses_added - 1) % LOSSES_KEPT];
    scheduler->losses[scheduler->losses_added++ % LOSSES_KEPT] =
        (struct switch_loss){record->time > last.time ? record->time : last.time, record->lost,
                             last.total + record->lost};
}

static void take_record(void *context, const struct perf_record *record)
{
    struct scheduler *scheduler = context;
    if (record->news == PERF_LOST) {
        note_loss(scheduler, record);
        return;
    }
    struct task *task = tasks_apply(&scheduler->tasks, record);
    /* A new process can wait until it makes a region. */
    if (record->news == PERF_BORN && task && task->id.tid != task->id.pid)
        watch(scheduler, task);
}

static bool is_foreign(const struct scheduler *scheduler, const struct producer *producer)
{
    uint64_t its = producer->view.header.pid_namespace;
    return its && scheduler->pid_namespace && its != scheduler->pid_namespace;
}

/* A region may claim any pid, and must not get us to report on another user's process. */
static bool may_claim(const struct producer *producer, pid_t pid)
{
    struct stat file;
    return fstat(producer->view.fd, &file) == 0 &&
           (file.st_uid == 0 || file.st_uid == geteuid() || procfs_is_run_by(pid, file.st_uid));
}

static pid_t locate(const struct scheduler *scheduler, const struct producer *producer)
{
    const struct tbus_region *header = &producer->view.header;
    /* By now its pid may be anyone's. */
    bool left_over = producer->dead && header->opened.at[COLUMN_REAL] <
                                           scheduler->roster->clocks->started.at[COLUMN_REAL];
    if (producer->control || producer->wrecked || left_over)
        return NOT_FOUND;
    pid_t pid = (pid_t)header->pid;
    if (is_foreign(scheduler, producer))
        pid = procfs_find(header->pid_namespace, pid);
    return pid > 0 && may_claim(producer, pid) ? pid : NOT_FOUND;
}

/* Returns whether any thread was not watched yet, and so may have started another that is not. */
static bool watch_threads(struct scheduler *scheduler, pid_t pid, bool foreign)
{
    size_t watches = scheduler->perf.watches.count;
    struct id_list threads = procfs_threads(pid);
    for (size_t i = 0; i < threads.ids.count; i++) {
        struct task *task =
            tasks_meet(&scheduler->tasks, (struct task_id){pid, threads.ids.items[i]});
        watch(scheduler, task);
        if (foreign)
            tasks_translate(&scheduler->tasks, task);
    }
    free(threads.ids.items);
    return scheduler->perf.watches.count > watches;
}

/* When the producer's clock showed these ticks, on ours. */
static int64_t time_of(const struct scheduler *scheduler, const struct producer *producer,
                       uint64_t ticks)
{
    const struct clocks *clocks = scheduler->roster->clocks;
    struct batch moment = {.first_ticks = ticks, .last_ticks = ticks};
    moment.flags = producer->view.header.flags & TBUS_REGION_MONOTONIC ? BATCH_MONOTONIC : 0;
    clocks_place(clocks, &moment, producer->view.header.time_offset);
    return clockmap_convert(&clocks->history, batch_column(&moment), COLUMN_MONOTONIC,
                            (int64_t)moment.first_ticks);
}

static void meet_process(struct scheduler *scheduler, struct producer *producer)
{
    pid_t pid = producer->local_pid = locate(scheduler, producer);
    if (pid == NOT_FOUND)
        return;
    const struct tbus_region *header = &producer->view.header;
    bool monotonic = header->flags & TBUS_REGION_MONOTONIC;
    int64_t opened = header->opened.at[monotonic ? COLUMN_MONOTONIC : COLUMN_TICKS];
    struct task_id id = {pid, pid};
    struct task *first =
        tasks_find(&scheduler->tasks, id, time_of(scheduler, producer, (uint64_t)opened));
    first = first ? first : tasks_meet(&scheduler->tasks, id);
    first->traced = true;
    first->foreign = is_foreign(scheduler, producer);
    for (int listing = 0; listing < MOST_LISTINGS && !producer->dead; listing++)
        if (!watch_threads(scheduler, pid, first->foreign))
            break;
}

bool scheduler_listen(struct scheduler *scheduler)
{
    if (!scheduler)
        return false;
    perf_read(&scheduler->perf, take_record, scheduler);
    for (size_t i = 0; i < scheduler->roster->producers.count; i++)
        if (!scheduler->roster->producers.items[i]->local_pid)
            meet_process(scheduler, scheduler->roster->producers.items[i]);
    return scheduler->perf.pressed;
}

static struct task *task_of(const struct scheduler *scheduler, const struct stream *stream,
                            int64_t synced_at, uint32_t cpu)
{
    const struct producer *producer = stream->producer;
    const struct tasks *tasks = &scheduler->tasks;
    struct task_id id = {producer->local_pid, (pid_t)stream->cursor.sync.tid};
    if (!is_foreign(scheduler, producer))
        return tasks_find(tasks, id, synced_at);
    const struct task *known = map_get(&tasks->by_own_tid, (uint64_t)id.pid, (uint64_t)id.tid);
    if (known)
        return tasks_find(tasks, known->id, synced_at);
    /* It ended before /proc could translate its id, but only one task was where its event was. */
    if (cpu == PACK_NO_CPU || !may_claim(producer, NOT_FOUND))
        return NULL;
    return tasks_find_runner(tasks, cpu, time_of(scheduler, producer, stream->cursor.at.ticks));
}

/* A thread that opens the bus again, or has two copies of libbus, goes by its latest number. */
static bool supersedes(const struct traced_thread *thread, const struct traced_thread *known)
{
    return thread->process == known->process ? thread->number >= known->number
                                             : thread->seen_at > known->seen_at;
}

void scheduler_note_thread(struct scheduler *scheduler, const struct stream *stream, uint32_t cpu)
{
    const struct producer *producer = stream->producer;
    const struct tbus_sync *sync = &stream->cursor.sync;
    if (!scheduler || sync->thread == 0)
        return;
    struct traced_thread thread = {producer->source.process, producer->source.pid, sync->tid,
                                   sync->thread, time_of(scheduler, producer, sync->ticks)};
    memcpy(thread.name, sync->name, sizeof thread.name - 1);
    memcpy(thread.process_name, producer->view.header.name, sizeof thread.process_name);

    pthread_mutex_lock(&scheduler->lock);
    struct task *task = task_of(scheduler, stream, thread.seen_at, cpu);
    if (task && !task->thread)
        task->thread = xmemdup(&thread, sizeof thread);
    else if (task && supersedes(&thread, task->thread))
        *task->thread = thread;
    if (task)
        watch(scheduler, task);
    pthread_mutex_unlock(&scheduler->lock);
}

static void store_losses(struct scheduler *scheduler, struct drainer *drainer)
{
    uint64_t added = scheduler->losses_added, next = scheduler->losses_stored;
    for (next = added - next > LOSSES_KEPT ? added - LOSSES_KEPT : next; next < added; next++)
        switches_store_loss(drainer, scheduler->run, &scheduler->losses[next % LOSSES_KEPT]);
    scheduler->losses_stored = added;
}

void scheduler_store(struct scheduler *scheduler, struct drainer *drainer)
{
    if (!scheduler)
        return;
    struct tasks *tasks = &scheduler->tasks;
    map_for_each (entry, &tasks->latest) {
        for (struct task *task = entry->value; task; task = task->earlier) {
            if (!task->thread)
                continue;
            switches_store(drainer, scheduler->run, task);
            if (!tasks->keeps_history)
                tasks_pass(tasks, task, task->switches.count);
        }
    }
    store_losses(scheduler, drainer);
}

void scheduler_rewind(struct scheduler *scheduler)
{
    if (!scheduler)
        return;
    map_for_each (entry, &scheduler->tasks.latest)
        for (struct task *task = entry->value; task; task = task->earlier)
            task->stored = 0;
    scheduler->losses_stored = 0;
}

void scheduler_tend(struct scheduler *scheduler, int64_t now)
{
    if (!scheduler || now < scheduler->tidy_at)
        return;
    scheduler->tidy_at = now + TIDY_INTERVAL;
    tasks_tidy(&scheduler->tasks, now);
    perf_tidy(&scheduler->perf);
}

void scheduler_stop(struct scheduler *scheduler)
{
    if (!scheduler)
        return;
    perf_close(&scheduler->perf);
    tasks_free(&scheduler->tasks);
    free(scheduler);
}
