/*
 * Who wakes a thread, from the tracepoint sched_waking on whole CPUs.
 *
 * Each record costs the waker about a microsecond. So the kernel's filter leaves out the "hot"
 * threads, those that are woken thousands of times a second. A second event covers just these, and
 * is enabled only while one of them has been blocked for long: that is the wake-up that matters.
 */
#ifndef WRITERD_KERNEL_WAKEUPS_H
#define WRITERD_KERNEL_WAKEUPS_H

#include "writerd/kernel/kallsyms.h"
#include "writerd/kernel/tasks.h"

enum {
    MOST_HOT_THREADS = 64
};

struct hot_thread {
    pid_t tid;
    int64_t hot_at;
};

enum wakeup_watch {
    WAKEUPS_BY_TASKS,
    WAKEUPS_BY_INTERRUPTS, /* with the kernel's stack, which says what kind it was */
    WAKEUPS_OF_HOT_THREADS,
    WAKEUP_WATCH_COUNT
};

struct wakeups {
    struct kernel_tasks *tasks;
    struct kallsyms *kallsyms;
    struct perf *perf; /* NULL unless wake-ups are recorded */
    int event_id, pid_offset;
    pid_t own_tid;            /* the observer's */
    struct task_id own_waker; /* who woke it last; zero if no task did */
    int watches[WAKEUP_WATCH_COUNT];
    bool hot_are_watched, hot_have_changed;
    int64_t filtered_at;
    size_t hot_count;
    struct hot_thread hot[MOST_HOT_THREADS];
};

/* Set `tasks` and `kallsyms` first. Returns 0 or -errno. Call it again for a new `perf`. */
int wakeups_start(struct wakeups *wakeups, struct perf *perf);

/* Takes a sample with TAG_WAKEUP. Returns the watched task that now waits for a CPU, or NULL. */
struct kernel_task *wakeups_take(struct wakeups *wakeups, const struct perf_record *record);

/* Any task has blocked, and so will be woken. */
void wakeups_count(struct wakeups *wakeups, struct kernel_task *task, int64_t time);

/* The tasks' states must be those of `now`. */
void wakeups_tend(struct wakeups *wakeups, int64_t now);

#endif
