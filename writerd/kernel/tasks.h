/*
 * The tasks that perf reports on, each with its latest switches. These wait here until a ring has
 * shown which traced thread the task is, and in a flight recorder until a snapshot.
 */
#ifndef WRITERD_KERNEL_TASKS_H
#define WRITERD_KERNEL_TASKS_H

#include "common/kinds.h"
#include "common/map.h"
#include "writerd/kernel/perf.h"

#define BEFORE_WE_LOOKED INT64_MIN

struct context_switch {
    int64_t time;
    pid_t by_tid; /* 0 if unknown */
    uint16_t cpu;
    uint8_t news; /* PERF_CAME, PERF_BLOCKED or PERF_PREEMPTED */
    char by[TASK_NAME_SIZE];
};

/* A thread as the segments know it. */
struct traced_thread {
    uint64_t process;
    uint32_t pid, tid; /* its own */
    uint32_t number;
    int64_t seen_at;
    char name[TBUS_THREAD_NAME_SIZE];
    char process_name[64];
};

/* One life of a tid: from a clone or an exec, to an exec or an exit. */
struct task {
    struct task_id id;
    struct task *earlier; /* the life before, while it is of use */
    int64_t born_at, heard_at;
    bool ended;
    char name[TASK_NAME_SIZE]; /* empty until it is known */

    int64_t watched_at;  /* 0 if it may not be watched on every CPU */
    bool may_be_cloning; /* a clone that was under way by then inherits nothing */

    /* For a process's first thread. */
    bool traced;
    bool foreign; /* it is in another PID namespace */

    pid_t own_tid;                /* if the process is foreign */
    struct traced_thread *thread; /* NULL until it is known */
    uint64_t passed;              /* switches before the first that is held */
    uint64_t stored;              /* switches that have been stored, or reported lost */
    ARRAY(struct context_switch) switches;
};

/* Empty when zeroed. */
struct tasks {
    struct map latest;     /* by tid */
    struct map by_own_tid; /* those of foreign processes, by pid and own tid */
    size_t room;           /* for switches, in all tasks together */
    bool keeps_history;
    int64_t forgotten_until; /* history has no task that ended before */
    int64_t probe_at;
};

/* The latest task with this id, which is added if need be. */
struct task *tasks_meet(struct tasks *tasks, struct task_id id);

/* The task that had this id at that time, or NULL. */
struct task *tasks_find(const struct tasks *tasks, struct task_id id, int64_t time);

/* The ended task, of no known thread, that was on this CPU at that time; or NULL. */
struct task *tasks_find_runner(const struct tasks *tasks, uint32_t cpu, int64_t time);

/* Learns which tid the task knows itself by. */
void tasks_translate(struct tasks *tasks, struct task *task);

/* Takes in any record but a loss. Returns the task that it is about, or NULL. */
struct task *tasks_apply(struct tasks *tasks, const struct perf_record *record);

/* Drops a task's oldest switches. Those that were not stored will be reported lost. */
void tasks_pass(struct tasks *tasks, struct task *task, size_t count);

/* Forgets what no ring will claim any more. Every ring must have been looked at lately. */
void tasks_tidy(struct tasks *tasks, int64_t now);

void tasks_free(struct tasks *tasks);

#endif
