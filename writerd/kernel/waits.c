#include "writerd/kernel/waits.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/message.h"
#include "writerd/kernel/locks.h"
#include "writerd/kernel/syscalls.h"

/* A library may be unloaded and another take its place, and the /proc tier hears of neither. */
#define MAPS_INTERVAL SECOND

enum {
    STACK_COPY = 8 << 10
};

struct wait_look {
    int64_t time;
    struct proc_schedstat counters;
    struct proc_stat stat;
    struct proc_syscall call; /* all zero but a number of -1 if it may not be read */
    const struct blocking_syscall *known;
    char kernel_function[64];
    int descriptor; /* the one that it waits on, or -1 */
    char file[PATH_MAX];
    uint32_t futex[FUTEX_WORDS];
    int64_t timeout;
    struct stack_copy copy;
    uint8_t stack[STACK_COPY];
};

static void say_refused(const struct kernel_task *task)
{
    static bool has_said;
    if (!has_said)
        say("the waits of process %d, and perhaps others, will lack stacks, as writerd may not "
            "read "
            "its memory; give writerd CAP_SYS_PTRACE, or run it as that user with "
            "kernel.yama.ptrace_scope 0",
            task->id.pid);
    has_said = true;
}

/* The one descriptor that it waits on, or -1. */
static int descriptor_of(const struct wait_look *look, pid_t tid)
{
    const uint64_t *arguments = look->call.arguments;
    struct pollfd only = {.fd = -1};
    if (look->known->operand == OPERAND_POLL_SET && arguments[1] == 1)
        procfs_read_memory(tid, arguments[0], &only, sizeof only);
    return look->known->operand == OPERAND_DESCRIPTOR ? (int)arguments[0] : only.fd;
}

/* In nanoseconds; 0 if the call has none, or one that is too long to matter. */
static int64_t timeout_of(const struct wait_look *look, pid_t tid)
{
    if (!look->known || look->known->timeout == TIMEOUT_NONE)
        return 0;
    uint64_t argument = look->call.arguments[look->known->timeout_argument];
    if (look->known->timeout == TIMEOUT_MILLISECONDS)
        return (int)argument > 0 ? (int)argument * MILLISECOND : 0;
    uint64_t parts[2] = {0};
    if (argument)
        procfs_read_memory(tid, argument, parts, sizeof parts);
    if (parts[0] > UINT32_MAX || parts[1] >= SECOND)
        return 0;
    int64_t unit = look->known->timeout == TIMEOUT_TIMEVAL ? MICROSECOND : 1;
    return (int64_t)parts[0] * SECOND + (int64_t)parts[1] * unit;
}

/* Only FUTEX_WAIT takes a length. The other operations take the time at which it is to end. */
static int64_t futex_timeout(const struct wait_look *look, int64_t began_at)
{
    int operation = (int)look->call.arguments[1];
    if ((operation & FUTEX_CMD_MASK) == FUTEX_WAIT)
        return look->timeout;
    int64_t deadline = look->timeout;
    if (operation & FUTEX_CLOCK_REALTIME || (operation & FUTEX_CMD_MASK) == FUTEX_LOCK_PI)
        deadline -= tbus_clock_ns(CLOCK_REALTIME) - tbus_monotonic_ns();
    return MAX(deadline - began_at, 1);
}

static void read_operands(struct wait_look *look, const struct kernel_task *task)
{
    pid_t tid = task->id.tid;
    int descriptor = look->descriptor = look->known ? descriptor_of(look, tid) : -1;
    ssize_t size = descriptor < 0 ? 0
                                  : readlink(procfs_path(tid, "fd/%d", descriptor).text, look->file,
                                             sizeof look->file - 1);
    look->file[size > 0 ? size : 0] = '\0';
    look->timeout = timeout_of(look, tid);
    if (look->timeout && look->call.number == SYS_futex)
        look->timeout = futex_timeout(look, task->state_since);
    memset(look->futex, 0, sizeof look->futex);
    if (look->call.number == SYS_futex)
        procfs_read_memory(tid, look->call.arguments[0], look->futex, sizeof look->futex);
    look->copy = (struct stack_copy){.pc = look->call.pc,
                                     .sp = look->call.sp,
                                     .after_syscall = look->call.number >= 0,
                                     .bytes = look->stack,
                                     .may_read_more = true};
    if (look->call.sp)
        look->copy.size = procfs_read_memory(tid, look->call.sp, look->stack, sizeof look->stack);
}

static bool has_not_run(struct kernel_task *task, const struct wait_look *look)
{
    struct proc_schedstat now;
    procfs_schedstat(&task->proc, &now);
    return now.slices == look->counters.slices;
}

/* Reads all that must belong to one moment, as fast as it can. */
static bool take_look(struct kernel_task *task, struct wait_look *look)
{
    procfs_schedstat(&task->proc, &look->counters);
    if (!procfs_stat(&task->proc, &look->stat) || strchr("ZX", look->stat.state))
        return false;
    int error = look->stat.state == 'R' ? -EAGAIN : procfs_syscall(&task->proc, &look->call);
    look->time = tbus_monotonic_ns();
    if (error == -EAGAIN) {
        task->seen.runnable_at = task->seen.runnable_at ? task->seen.runnable_at : look->time;
        return false;
    }
    procfs_wchan(&task->proc, look->kernel_function, sizeof look->kernel_function);
    look->known = syscall_by_number(look->call.number);
    read_operands(look, task);
    if (!has_not_run(task, look))
        return false;
    /* The files of a thread that is ending belong to root. */
    if ((error == -EPERM || error == -EACCES) && look->stat.has_memory)
        say_refused(task);
    return true;
}

/* For a call that says nothing by itself, or that may not be read. */
static enum evidence_wait kind_of_kernel_function(const char *name)
{
    static const struct {
        const char *part;
        enum evidence_wait kind;
    } functions[] = {
        {"futex", WAIT_FUTEX},       {"nanosleep", WAIT_TIMER},       {"poll", WAIT_POLL},
        {"pipe_", WAIT_PIPE},        {"wait_for_partner", WAIT_PIPE}, {"sk_", WAIT_SOCKET},
        {"unix_", WAIT_SOCKET},      {"skb_", WAIT_SOCKET},           {"inet_", WAIT_SOCKET},
        {"locks_", WAIT_FILE_LOCK},  {"fcntl_setlk", WAIT_FILE_LOCK}, {"do_wait", WAIT_CHILD},
        {"sigsuspend", WAIT_SIGNAL}, {"sigtimedwait", WAIT_SIGNAL},   {"jbd2_", WAIT_DISK},
        {"submit_bio", WAIT_DISK},   {"on_buffer", WAIT_DISK},        {"kernel_clone", WAIT_CHILD},
    };
    for (size_t i = 0; i < ARRAY_SIZE(functions); i++) {
        const char *part = strstr(name, functions[i].part);
        if (part && (part == name || part[-1] == '_'))
            return functions[i].kind;
    }
    return WAIT_OTHER;
}

/*
 * A thread that waits for a lock in the kernel is in the same state as one that waits for a disk.
 */
static bool waits_for_disk(const struct wait_look *look)
{
    static const char *const takers[] = {
        "fdget_pos",           "mutex", "rwsem",    "_ilock",
        "buffered_write_iter", "mmap",  "find_vma", "do_user_addr_fault"};
    for (size_t i = 0; i < ARRAY_SIZE(takers); i++)
        if (strstr(look->kernel_function, takers[i]))
            return false;
    return look->stat.state == 'D';
}

static enum evidence_wait kind_of_transfer(const struct wait_look *look)
{
    static const struct {
        const char *prefix;
        enum evidence_wait kind;
    } files[] = {
        {"socket:", WAIT_SOCKET},
        {"pipe:", WAIT_PIPE},
        {"anon_inode:[timerfd]", WAIT_TIMER},
        {"anon_inode:[signalfd]", WAIT_SIGNAL},
        {"anon_inode:", WAIT_OTHER},
    };
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        if (strncmp(look->file, files[i].prefix, strlen(files[i].prefix)) == 0)
            return files[i].kind;
    return waits_for_disk(look) ? WAIT_DISK : kind_of_kernel_function(look->kernel_function);
}

static enum evidence_wait kind_of(const struct wait_look *look)
{
    const uint64_t *arguments = look->call.arguments;
    if (strchr("Tt", look->stat.state) || strstr(look->kernel_function, "refrigerator") ||
        strstr(look->kernel_function, "freezer"))
        return WAIT_STOPPED;
    if (look->call.number < 0 && look->call.pc && waits_for_disk(look))
        return WAIT_PAGE_FAULT;
    if (!look->known || look->known->kind == WAIT_OTHER)
        return kind_of_kernel_function(look->kernel_function);
    if (look->known->kind == WAIT_DISK)
        return kind_of_transfer(look);
    if ((look->known->operand == OPERAND_POLL_SET && (uint32_t)arguments[1] == 0) ||
        (look->known->operand == OPERAND_SET_SIZE && (uint32_t)arguments[0] == 0))
        return WAIT_TIMER;
    if (look->call.number == SYS_fcntl && (int)arguments[1] != F_SETLKW &&
        (int)arguments[1] != F_OFD_SETLKW)
        return WAIT_OTHER;
    return look->known->kind;
}

/* The child that it names, or else its only one. */
static struct lock_verdict judge_child(struct kernel_tasks *tasks, const struct kernel_task *parent,
                                       const struct wait_look *look)
{
    const uint64_t *arguments = look->call.arguments;
    pid_t wanted = 0;
    if (look->known && look->known->operand == OPERAND_PID)
        wanted = (pid_t)arguments[0];
    else if (look->known && look->known->operand == OPERAND_ID_TYPE && (int)arguments[0] == P_PID)
        wanted = (pid_t)arguments[1];
    const struct kernel_process *child = NULL;
    map_for_each (entry, &tasks->processes) {
        const struct kernel_process *process = entry->value;
        pid_t pid = parent->process->nested ? (pid_t)process->journal.identity.pid : process->pid;
        if (process->parent != parent->id.pid || process->living_tasks == 0 ||
            (wanted > 0 && pid != wanted))
            continue;
        if (child)
            return (struct lock_verdict){WAIT_CHILD};
        child = process;
    }
    if (!child)
        return (struct lock_verdict){WAIT_CHILD};
    return (struct lock_verdict){WAIT_CHILD, tasks_latest(tasks, child->pid),
                                 .is_any_thread = child->living_tasks > 1};
}

static struct lock_verdict judge(struct kernel_tasks *tasks, struct kernel_task *task,
                                 const struct wait_look *look, const struct unwound_stack *stack)
{
    enum evidence_wait kind = kind_of(look);
    if (kind == WAIT_FUTEX && look->call.number == SYS_futex)
        return locks_judge_futex(tasks, task, &look->call, look->futex, stack);
    if (kind == WAIT_FILE_LOCK && look->file[0])
        return locks_judge_file(tasks, task, (int)look->call.arguments[0], look->file);
    return kind == WAIT_CHILD ? judge_child(tasks, task, look) : (struct lock_verdict){kind};
}

static struct wait_object object_of(const struct kernel_task *task, const struct wait_look *look)
{
    bool has_known_start =
        task->state != RUN_UNKNOWN && task->state_since != task->found_blocked_at;
    if (look->timeout && !has_known_start)
        return (struct wait_object){OBJECT_UNKNOWN};
    if (look->call.number == SYS_futex)
        return (struct wait_object){.type = look->call.arguments[1] & FUTEX_PRIVATE_FLAG
                                                ? OBJECT_PRIVATE_FUTEX
                                                : OBJECT_SHARED_FUTEX,
                                    .id = look->call.arguments[0]};
    const char *bracket = strchr(look->file, '[');
    struct wait_object object = {.id = bracket ? strtoull(bracket + 1, NULL, 10) : 0};
    if (strncmp(look->file, "socket:", strlen("socket:")) == 0) {
        object.type = OBJECT_SOCKET;
    } else if (strncmp(look->file, "pipe:", strlen("pipe:")) == 0) {
        object.type = OBJECT_PIPE;
        object.writes = procfs_descriptor_access(task->id.tid, look->descriptor) & S_IWUSR;
    }
    return object;
}

static void add_wait(struct kernel_tasks *tasks, struct kernel_task *task,
                     const struct wait_look *look, const struct unwound_stack *stack,
                     const struct lock_verdict *verdict)
{
    struct task_label holder = {0};
    struct proc_stat stat;
    /* A new thread often names itself at once, which perf reports late and /proc not at all. */
    if (verdict->holder && !verdict->holder->ended && procfs_stat(&verdict->holder->proc, &stat))
        tasks_rename(tasks, verdict->holder, stat.name);
    if (verdict->holder)
        holder = tasks_label(tasks, task, verdict->holder);
    char syscall[32] = "";
    if (look->known)
        snprintf(syscall, sizeof syscall, "%s", look->known->name);
    else if (look->call.number >= 0)
        snprintf(syscall, sizeof syscall, "syscall_%ld", look->call.number);
    journal_add(tasks->journal, &task->journal, EVIDENCE_WAIT, look->time, PACK_NO_CPU,
                (const struct journal_value[]){
                    value_stack(stack), value_text(evidence_waits[verdict->kind]),
                    value_text(syscall), value_text(look->kernel_function), value_text(look->file),
                    value_number(look->call.number == SYS_futex ? look->call.arguments[0] : 0),
                    value_number((uint64_t)holder.pid),
                    value_number(verdict->is_any_thread ? 0 : (uint64_t)holder.tid),
                    value_text(holder.name)});
}

bool waits_look(struct kernel_tasks *tasks, struct kernel_task *task)
{
    struct wait_look look;
    if (!take_look(task, &look))
        return false;
    task->unseen = 0;
    if (task->polled_at && look.copy.pc)
        address_space_read(&task->process->space, task->id.tid, MAPS_INTERVAL);
    struct unwound_stack stack = {0};
    if (look.copy.pc)
        unwind(tasks, task, &look.copy, &stack);
    if (look.copy.has_read_more && !has_not_run(task, &look)) {
        look.copy.may_read_more = false;
        unwind(tasks, task, &look.copy, &stack);
    }
    struct lock_verdict verdict = judge(tasks, task, &look, &stack);
    /* The search takes a while, in which the lock may pass to a bystander. */
    if (verdict.kind == WAIT_FILE_LOCK && !has_not_run(task, &look))
        verdict.holder = NULL;
    pid_t holder = verdict.holder ? verdict.holder->id.tid : 0;
    if (!task->seen.at || task->seen.holder != holder || task->seen.kind != verdict.kind)
        add_wait(tasks, task, &look, &stack, &verdict);
    task->seen = (struct seen_wait){.at = look.time,
                                    .kind = verdict.kind,
                                    .holder = holder,
                                    .queued = look.counters.queued,
                                    .slices = look.counters.slices,
                                    .timeout = look.timeout};
    if (!holder && verdict.kind != WAIT_STOPPED)
        task->seen.object = object_of(task, &look);
    return true;
}

int64_t waits_next_look(const struct kernel_task *task)
{
    const struct seen_wait *seen = &task->seen;
    int64_t age = seen->at - task->state_since;
    if (seen->kind == WAIT_MUTEX || seen->kind == WAIT_RWLOCK)
        return seen->at + MILLISECOND / 2 + age / 8;
    if (seen->kind == WAIT_FILE_LOCK || seen->kind == WAIT_CHILD)
        return seen->at + 2 * MILLISECOND + age / 2;
    /* It may be joining a thread that the /proc tier has yet to find. */
    if (seen->kind == WAIT_FUTEX && task->polled_at && age < 50 * MILLISECOND)
        return seen->at + 5 * MILLISECOND + 2 * age;
    return INT64_MAX;
}
