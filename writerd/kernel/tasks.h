/*
 * The processes and threads that the observer knows, and what the segments call them.
 *
 * Ids are reused and an exec starts a new traced process, so each struct is one life of an id: from
 * a clone or an exec, to an exec or an exit. A life stays for a while after its end, because a ring
 * may only then show whose it was. With whole CPUs every task on the machine is known, but only
 * watched processes are stored: the producers, `record`'s command, and all that descends from them.
 */
#ifndef WRITERD_KERNEL_TASKS_H
#define WRITERD_KERNEL_TASKS_H

#include "writerd/kernel/address_space.h"
#include "writerd/kernel/journal.h"
#include "writerd/kernel/procfs.h"

#define BEFORE_WE_LOOKED INT64_MIN

enum process_role {
    ROLE_STRANGER,
    ROLE_LAUNCHER, /* `record` itself: only the programs that it runs are watched */
    ROLE_WATCHED,
};

struct kernel_process {
    pid_t pid, parent;
    enum process_role role;
    size_t tasks, living_tasks;
    bool identified; /* the next two are known */
    bool nested;     /* it is in a PID namespace below ours */
    uint64_t pid_namespace;
    int64_t claimed_at; /* when the region that it is named after was opened */
    struct address_space space;
    uint64_t stack_start; /* shows an exec to the /proc tier */
    uint64_t cgroup;      /* cgroups.c's key, or 0 */
    int64_t cgroup_read_at;
    struct journal_process journal;
};

enum run_state {
    RUN_UNKNOWN,
    RUN_ON_CPU,
    RUN_BLOCKED,
    RUN_QUEUED, /* it waits for a CPU */
};

enum wait_object_type {
    OBJECT_UNKNOWN, /* or there is no need to infer a waker */
    OBJECT_PRIVATE_FUTEX,
    OBJECT_SHARED_FUTEX,
    OBJECT_PIPE,
    OBJECT_SOCKET,
};

/* What a thread waits on, which limits who can wake it. */
struct wait_object {
    enum wait_object_type type;
    bool writes; /* to the pipe */
    uint64_t id; /* an address or an inode */
};

/* What was seen of the wait that a thread is in, or has just left. */
struct seen_wait {
    int64_t at; /* 0 if it has not been seen */
    enum evidence_wait kind;
    pid_t holder;
    int64_t queued;      /* the thread's counter of time waited for a CPU */
    uint64_t slices;     /* and of its turns on one */
    int64_t timeout;     /* from the start of the wait; 0 if it has none */
    int64_t runnable_at; /* a look found that it had been woken; or 0 */
    struct wait_object object;
};

/* A wait that ended with no record of its wake-up, to be divided by the thread's counters. */
struct ended_wait {
    int64_t since;
    int64_t until; /* 0 if there is none */
    struct seen_wait seen;
    int64_t off_cpu;
    uint32_t cpu;
};

struct kernel_task {
    struct task_id id;
    struct kernel_process *process;
    struct kernel_task *earlier; /* the life before, while it is of use */
    int64_t born_at, heard_at;
    bool ended;
    bool identified; /* its name and its own tid are known */

    int64_t watched_at;    /* 0 if it may not have its perf events on every CPU */
    bool may_be_cloning;   /* a clone that was under way by then inherits nothing */
    int sample_watches[2]; /* the latest that sampled it: of the fast clock, and of faults */

    enum run_state state;
    int64_t state_since;
    uint32_t cpu;     /* that it ran on last */
    uint32_t wakeups; /* since the next */
    int64_t wakeups_since;
    bool is_hot;             /* it keeps blocking after brief runs, as sample_rates.c judges */
    int64_t ran_since_block; /* until it last left a CPU */
    int64_t off_cpu;         /* in all its ended waits together */
    bool was_woken;          /* it is queued after a wake-up, and not after a preemption */
    int64_t look_at;         /* when looks.c has it due, or 0 */
    int64_t looked_at;
    int64_t unseen;      /* time in ended waits, since one was last seen */
    int64_t holds_until; /* another thread has lately been seen waiting for it */
    struct seen_wait seen;
    struct ended_wait ended_wait;
    int64_t found_blocked_at; /* in a wait whose start was not seen */
    uint64_t socket, peer;    /* inodes: the last socket whose other end was looked up */

    /* The /proc tier's last reading. */
    int64_t polled_at;
    int64_t ran_at;     /* the last that found that it had run */
    int64_t stirred_at; /* the last before which it may have been on a CPU */
    struct proc_schedstat counters;
    int64_t undecided_ran; /* the counter at a later reading that was put aside, or 0 */
    uint64_t minor_faults, major_faults;
    uint64_t blocks; /* 0 until it is first needed */

    struct proc_thread proc;
    struct journal_thread journal;
};

struct kernel_tasks {
    struct journal *journal;
    struct map latest;     /* by tid */
    struct map processes;  /* the latest, by pid */
    struct map by_own_tid; /* those of nested processes, by pid and own tid */
    struct elf_images images;
    size_t spare_descriptors; /* for files in /proc */
    int64_t forgotten_until;  /* history has no task that ended before */
    int64_t probe_at;
};

static inline bool task_is_watched(const struct kernel_task *task)
{
    return task->process->role == ROLE_WATCHED;
}

/* Or NULL. */
struct kernel_task *tasks_latest(const struct kernel_tasks *tasks, pid_t tid);

/* The latest task with this id, which is added if need be. */
struct kernel_task *tasks_meet(struct kernel_tasks *tasks, struct task_id id);

/* The task that had this id at that time, or NULL. */
struct kernel_task *tasks_find(const struct kernel_tasks *tasks, struct task_id id, int64_t time);

/* The latest task that this process knows by that id, or NULL. */
struct kernel_task *tasks_find_own(const struct kernel_tasks *tasks,
                                   const struct kernel_process *process, pid_t own_tid);

/* Begins a life. A new process has its parent's role. `parent` is zero if it is not known. */
struct kernel_task *tasks_note_birth(struct kernel_tasks *tasks, struct task_id id,
                                     struct task_id parent, int64_t time);
/* Ends the life of `before`, and returns the next one. */
struct kernel_task *tasks_note_exec(struct kernel_tasks *tasks, struct kernel_task *before,
                                    const char *name, int64_t time);
void tasks_note_exit(struct kernel_tasks *tasks, struct kernel_task *task, int64_t time);
void tasks_rename(struct kernel_tasks *tasks, struct kernel_task *task, const char *name);
void tasks_set_role(struct kernel_tasks *tasks, struct kernel_process *process,
                    enum process_role role);

/* Asks /proc, once, for its name and for the ids that it knows itself by. */
void tasks_identify(struct kernel_tasks *tasks, struct kernel_task *task);

/* The fields with which evidence names a task. */
struct task_label {
    pid_t pid, tid;
    char name[TASK_NAME_SIZE];
};

/* How the evidence of `viewer` names `other`. */
struct task_label tasks_label(struct kernel_tasks *tasks, struct kernel_task *viewer,
                              struct kernel_task *other);

/* Forgets what is of no more use. The caller holds the journal's `storing`. */
void tasks_tidy(struct kernel_tasks *tasks, int64_t now);

void tasks_free(struct kernel_tasks *tasks);

#endif
