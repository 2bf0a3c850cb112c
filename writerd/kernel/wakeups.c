#include "writerd/kernel/wakeups.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "writerd/kernel/channels.h"
#include "writerd/kernel/switches.h"
#include "writerd/kernel/tracefs.h"

#define EVENT "sched/sched_waking"
#define INITIAL_PID_NAMESPACE UINT64_C(0xeffffffc)

#define COUNTING_INTERVAL (50 * MILLISECOND)
#define STAYS_HOT (500 * MILLISECOND)
#define LONG_WAIT (500 * MICROSECOND)
#define IDLE_WAIT (50 * MILLISECOND) /* a thread that waits this long is no longer hot */

enum {
    HOT_COUNT = 250, /* in COUNTING_INTERVAL */
    FLAGS_OFFSET = 2,
    IN_HARD_INTERRUPT = 0x48, /* or in an NMI */
    IN_INTERRUPT = IN_HARD_INTERRUPT | 0x10,
};

static int add_watch(const struct wakeups *wakeups, enum wakeup_watch which, const char *hot)
{
    char filter[64 + MOST_HOT_THREADS * 24];
    if (which == WAKEUPS_OF_HOT_THREADS)
        snprintf(filter, sizeof filter, "%s", hot);
    else
        snprintf(filter, sizeof filter, "!(%s) && %s(common_flags & %d)", hot,
                 which == WAKEUPS_BY_TASKS ? "!" : "", IN_INTERRUPT);
    const struct perf_watch watch = {
        .attributes = {.type = PERF_TYPE_TRACEPOINT,
                       .config = (uint64_t)wakeups->event_id,
                       .sample_period = 1,
                       .sample_type = PERF_SAMPLE_RAW |
                                      (which == WAKEUPS_BY_TASKS ? 0 : PERF_SAMPLE_CALLCHAIN),
                       .sample_max_stack = KERNEL_STACK_DEPTH,
                       .exclude_callchain_user = 1,
                       .disabled = which == WAKEUPS_OF_HOT_THREADS && !wakeups->hot_are_watched},
        .tid = PERF_ALL_TASKS,
        .channel = CHANNEL_SAMPLES,
        .tag = TAG_WAKEUP,
        .filter = filter};
    return perf_add(wakeups->perf, &watch);
}

/* A filter cannot be changed. The new events open before the old close, so nothing is missed. */
static int replace_watches(struct wakeups *wakeups)
{
    char hot[MOST_HOT_THREADS * 24], *end = stpcpy(hot, "pid == 0");
    for (size_t i = 0; i < wakeups->hot_count; i++)
        end += sprintf(end, " || pid == %d", wakeups->hot[i].tid);
    int fresh[WAKEUP_WATCH_COUNT], error = 0;
    for (enum wakeup_watch which = 0; which < WAKEUP_WATCH_COUNT; which++) {
        fresh[which] = add_watch(wakeups, which, hot);
        error = fresh[which] < 0 ? fresh[which] : error;
    }
    for (int which = 0; which < WAKEUP_WATCH_COUNT; which++)
        perf_remove(wakeups->perf, error ? fresh[which] : wakeups->watches[which]);
    if (!error)
        memcpy(wakeups->watches, fresh, sizeof fresh);
    return error;
}

int wakeups_start(struct wakeups *wakeups, struct perf *perf)
{
    wakeups->perf = NULL;
    /* A tracepoint names the woken thread by its id there. */
    if (procfs_pid_namespace(getpid()) != INITIAL_PID_NAMESPACE)
        return -ESRCH;
    int tracefs = tracefs_open();
    if (tracefs < 0)
        return tracefs;
    wakeups->event_id = tracefs_event_id(tracefs, EVENT);
    wakeups->pid_offset = tracefs_field_offset(tracefs, EVENT, "pid");
    close(tracefs);
    if (wakeups->event_id < 0 || wakeups->pid_offset < 0)
        return -ENOENT;
    wakeups->perf = perf;
    memset(wakeups->watches, 0, sizeof wakeups->watches);
    int error = replace_watches(wakeups);
    wakeups->perf = error ? NULL : perf;
    return error;
}

struct pending_wakeup {
    struct journal *journal;
    struct kernel_task *task;
    int64_t time;
    bool has_waker;
    struct task_label waker; /* whoever was on that CPU */
};

static void add_wakeup(const struct pending_wakeup *wakeup, enum evidence_waker source)
{
    if (source == WAKER_TASK && !wakeup->has_waker)
        source = WAKER_UNKNOWN;
    switches_add_wakeup(wakeup->journal, wakeup->task, wakeup->time, source,
                        source == WAKER_TASK ? &wakeup->waker : NULL);
}

static void add_by_kernel_path(void *wakeup, const struct kernel_path *path)
{
    add_wakeup(wakeup, path->waker);
}

/*
 * Often the wait says which interrupt it must have been, and the kernel's symbols are not needed.
 */
static enum evidence_waker interrupt_for(const struct kernel_task *task, int64_t time,
                                         uint8_t flags)
{
    if (!task->seen.at || task->seen.at > time)
        return WAKER_INTERRUPT;
    if (task->seen.kind == WAIT_TIMER && flags & IN_HARD_INTERRUPT)
        return WAKER_TIMER;
    return task->seen.kind == WAIT_DISK ? WAKER_DISK : WAKER_INTERRUPT;
}

struct kernel_task *wakeups_take(struct wakeups *wakeups, const struct perf_record *record)
{
    const struct perf_sample *sample = &record->sample;
    pid_t tid;
    memcpy(&tid, sample->raw + wakeups->pid_offset, sizeof tid);
    uint8_t flags = sample->raw[FLAGS_OFFSET];
    /* To read a process we may queue for the lock on its memory, and then only pass that on. */
    wakeups->own_tid = wakeups->own_tid ? wakeups->own_tid : gettid();
    if (tid == wakeups->own_tid)
        wakeups->own_waker = flags & IN_INTERRUPT ? (struct task_id){0} : record->task;
    bool is_ours = record->task.tid == wakeups->own_tid && !(flags & IN_INTERRUPT);
    struct task_id waker = is_ours ? wakeups->own_waker : record->task;
    struct kernel_task *task = tasks_latest(wakeups->tasks, tid);
    if (!task || task->ended || !task_is_watched(task) || task->state != RUN_BLOCKED)
        return NULL;
    int64_t waited = record->time - task->state_since;
    task->off_cpu += waited;
    task->state = RUN_QUEUED;
    task->state_since = record->time;
    task->was_woken = true;

    struct pending_wakeup wakeup = {
        .journal = wakeups->tasks->journal, .task = task, .time = record->time};
    /* A thread that ends wakes its joiner when it has no id any more. */
    wakeup.has_waker = waker.pid > 0 && waker.tid > 0 && !(flags & IN_HARD_INTERRUPT);
    if (wakeup.has_waker)
        wakeup.waker = tasks_label(wakeups->tasks, task, tasks_meet(wakeups->tasks, waker));
    enum evidence_waker source =
        flags & IN_INTERRUPT ? interrupt_for(task, record->time, flags) : WAKER_TASK;
    if (source != WAKER_INTERRUPT || sample->callchain_depth == 0)
        add_wakeup(&wakeup, source);
    else
        kallsyms_ask(wakeups->kallsyms,
                     &(struct kallsyms_question){.time = record->time,
                                                 .is_urgent = waited > LONG_WAIT,
                                                 .callchain = sample->callchain,
                                                 .depth = sample->callchain_depth,
                                                 .answer = add_by_kernel_path,
                                                 .context = &wakeup,
                                                 .size = sizeof wakeup});
    return task;
}

void wakeups_count(struct wakeups *wakeups, struct kernel_task *task, int64_t time)
{
    if (time - task->wakeups_since > COUNTING_INTERVAL) {
        task->wakeups_since = time;
        task->wakeups = 0;
    }
    if (++task->wakeups != HOT_COUNT || !wakeups->perf)
        return;
    size_t i = 0;
    while (i < wakeups->hot_count && wakeups->hot[i].tid != task->id.tid)
        i++;
    if (i == MOST_HOT_THREADS)
        return;
    wakeups->hot[i] = (struct hot_thread){task->id.tid, time};
    if (i == wakeups->hot_count) {
        wakeups->hot_count++;
        wakeups->hot_have_changed = true;
    }
}

void wakeups_tend(struct wakeups *wakeups, int64_t now)
{
    if (!wakeups->perf)
        return;
    bool may_refilter = now - wakeups->filtered_at >= COUNTING_INTERVAL, any_waits_long = false;
    for (size_t i = wakeups->hot_count; i-- > 0;) {
        const struct kernel_task *task = tasks_latest(wakeups->tasks, wakeups->hot[i].tid);
        bool is_alive = task && !task->ended;
        int64_t waited = is_alive && task->state == RUN_BLOCKED ? now - task->state_since : 0;
        any_waits_long |= waited >= LONG_WAIT && task_is_watched(task);
        if (may_refilter &&
            (!is_alive || waited > IDLE_WAIT || now - wakeups->hot[i].hot_at > STAYS_HOT)) {
            wakeups->hot[i] = wakeups->hot[--wakeups->hot_count];
            wakeups->hot_have_changed = true;
        }
    }
    if (any_waits_long != wakeups->hot_are_watched)
        perf_enable(wakeups->perf, wakeups->watches[WAKEUPS_OF_HOT_THREADS], PERF_ALL_CPUS,
                    any_waits_long);
    wakeups->hot_are_watched = any_waits_long;
    if (may_refilter && wakeups->hot_have_changed) {
        wakeups->hot_have_changed = replace_watches(wakeups) != 0;
        wakeups->filtered_at = now;
    }
}
