/*
 * What /proc says about other tasks. Ids are those of writerd's PID namespace, unless "own". None
 * of this stops or signals the task, and each call just fails if the task has gone.
 */
#ifndef WRITERD_KERNEL_PROCFS_H
#define WRITERD_KERNEL_PROCFS_H

#include <stdbool.h>
#include <stdint.h>

#include "common/alloc.h"
#include "writerd/kernel/task_id.h"

/* Reads the start of a file, and ends it with a NUL. False if there is nothing to read. */
bool read_text(const char *path, char *text, size_t size);
bool read_text_at(int folder, const char *path, char *text, size_t size);

struct proc_path {
    char text[96];
};

/* Such as "/proc/12/maps". It names no file if /proc belongs to another PID namespace. */
struct proc_path procfs_path(pid_t id, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Free its `ids.items`. */
struct id_list {
    ARRAY(pid_t) ids;
};

struct id_list procfs_threads(pid_t pid);
struct id_list procfs_descriptors(pid_t pid);
struct id_list procfs_processes(void);

/* S_IRUSR and S_IWUSR, for what the descriptor was opened for; 0 if it is not open. */
mode_t procfs_descriptor_access(pid_t tid, int descriptor);

/* Of the whole machine. Each is 0 if unknown. */
struct proc_load {
    size_t runnable; /* tasks, with the caller */
    pid_t last_id;   /* that the kernel gave out */
};

/* `*fd` keeps the file open between calls. It starts at 0, and is the caller's to close. */
struct proc_load procfs_load(int *fd);

struct proc_status {
    pid_t pid, parent;
    pid_t own_pid, own_tid;
    bool nested; /* it is in a PID namespace below ours */
    bool ended;
    char name[TASK_NAME_SIZE];
};

bool procfs_status(pid_t tid, struct proc_status *status);

/* The inode of the process's PID namespace; or 0, as for another user's without CAP_SYS_PTRACE. */
uint64_t procfs_pid_namespace(pid_t pid);

bool procfs_is_run_by(pid_t pid, uid_t user);

/*
 * The process that has this id in that namespace, or 0. Where namespaces cannot be read, it is the
 * only one of that user with that id in any nested namespace.
 */
pid_t procfs_find(uint64_t pid_namespace, pid_t own_pid, uid_t user);

/* Returns how many bytes could be read. */
size_t procfs_read_memory(pid_t tid, uint64_t address, void *to, size_t size);

enum proc_file {
    PROC_SCHEDSTAT,
    PROC_STAT,
    PROC_SYSCALL,
    PROC_WCHAN,
    PROC_STATUS,
    PROC_FILE_COUNT
};

/* The files of a thread that are read often. They stay open while `*spare` descriptors last. */
struct proc_thread {
    struct task_id id;
    size_t *spare;
    int fds[PROC_FILE_COUNT]; /* 0 if not open */
};

void procfs_close(struct proc_thread *thread);

/* `queued` grows only when the thread gets a CPU, and `ran` at the scheduler's ticks. */
struct proc_schedstat {
    int64_t ran, queued;
    uint64_t slices;
};

struct proc_stat {
    char state; /* as ps shows it */
    char name[TASK_NAME_SIZE];
    uint64_t minor_faults, major_faults;
    bool has_memory;      /* false as it ends */
    uint64_t stack_start; /* an exec moves it */
    uint32_t cpu;         /* that it is on, waits for, or left */
};

struct proc_syscall {
    long number; /* -1 if it is blocked outside any */
    uint64_t arguments[6];
    uint64_t sp, pc;
};

bool procfs_schedstat(struct proc_thread *thread, struct proc_schedstat *counters);
bool procfs_stat(struct proc_thread *thread, struct proc_stat *stat);

/* How often it has left a CPU of its own accord; 0 if unknown. */
uint64_t procfs_blocks(struct proc_thread *thread);

/* The signals that have a handler and that it does not block. Bit 0 is signal 1. */
uint64_t procfs_signals_handled(struct proc_thread *thread);

/* Returns 0, -EAGAIN if the thread is not blocked, or another -errno. */
int procfs_syscall(struct proc_thread *thread, struct proc_syscall *call);

/* The kernel function that it sleeps in, or "". */
void procfs_wchan(struct proc_thread *thread, char *name, size_t size);

#endif
