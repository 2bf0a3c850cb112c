/* What /proc says about other tasks. Ids are those of writerd's PID namespace, unless "own". */
#ifndef WRITERD_KERNEL_PROCFS_H
#define WRITERD_KERNEL_PROCFS_H

#include "writerd/kernel/perf.h"

struct id_list {
    ARRAY(pid_t) ids;
};

/* Free its `items`. It is empty if the process has gone. */
struct id_list procfs_threads(pid_t pid);

/* The inode of the process's PID namespace, or 0. */
uint64_t procfs_pid_namespace(pid_t pid);

/* The id by which a task knows itself, or 0. */
pid_t procfs_own_id(pid_t tid);

/* The process that has this id in that namespace, or 0. */
pid_t procfs_find(uint64_t pid_namespace, pid_t own_pid);

bool procfs_is_run_by(pid_t pid, uid_t user);

/* Leaves `name` alone if the task has gone. */
void procfs_name(pid_t tid, char name[TASK_NAME_SIZE]);

#endif
