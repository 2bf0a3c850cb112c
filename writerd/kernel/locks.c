/*
 * The kernel knows only that a thread sleeps on a futex. The rest follows from the function of libc
 * that it sleeps in, the operation, and the memory beside the futex, in glibc's layouts. A word
 * counts as the holder's tid only if the lock's other words fit, and such a thread exists.
 */
#include "writerd/kernel/locks.h"

#include <limits.h>
#include <linux/futex.h>
#include <unistd.h>

/* Words of a pthread_mutex_t. */
enum {
    MUTEX_LOCK = 0,
    MUTEX_OWNER = 2,
    MUTEX_USERS = 3,
    MUTEX_KIND = 4,
    MUTEX_KIND_BITS = 0x3f3,
    LOCKED_WITH_WAITERS = 2,
};

/* Words of a pthread_rwlock_t, from the first of the two futexes that share its second 8 bytes. */
enum {
    RWLOCK_WRITER = 4
};

enum {
    MOST_DESCRIPTORS_SEARCHED = 2048
};

static struct kernel_task *thread_named(struct kernel_tasks *tasks,
                                        const struct kernel_task *waiter, uint32_t own_tid,
                                        bool may_be_elsewhere)
{
    struct kernel_task *task = tasks_find_own(tasks, waiter->process, (pid_t)own_tid);
    return task && (task->process == waiter->process || may_be_elsewhere) ? task : NULL;
}

static enum evidence_wait function_of(const struct unwound_stack *stack)
{
    for (size_t i = 0; i < ARRAY_SIZE(stack->images) && stack->images[i]; i++) {
        enum evidence_wait kind = image_wait_at(stack->images[i], (uint32_t)stack->ids[i]);
        if (kind != WAIT_OTHER)
            return kind;
    }
    return WAIT_OTHER;
}

/* sem_wait() ends in a jump to a function that libc does not name. It counts its waiters. */
static bool is_semaphore(const struct unwound_stack *stack, const uint32_t *words)
{
    const struct elf_image *libc = stack->images[0];
    return libc && libc == stack->images[1] && libc->waiting_functions.count > 0 && words[0] == 0 &&
           words[1] > 0;
}

struct lock_verdict locks_judge_futex(struct kernel_tasks *tasks, struct kernel_task *waiter,
                                      const struct proc_syscall *call,
                                      const uint32_t words[FUTEX_WORDS],
                                      const struct unwound_stack *stack)
{
    int operation = (int)call->arguments[1] & FUTEX_CMD_MASK;
    bool is_shared = !(call->arguments[1] & FUTEX_PRIVATE_FLAG);
    uint32_t expected = (uint32_t)call->arguments[2];
    enum evidence_wait function = function_of(stack);

    /* A mutex that is robust or inherits priority has its owner in the futex itself. */
    if (operation == FUTEX_LOCK_PI || operation == FUTEX_LOCK_PI2 ||
        (expected & FUTEX_WAITERS && (words[MUTEX_LOCK] & FUTEX_TID_MASK) == words[MUTEX_OWNER] &&
         words[MUTEX_OWNER]))
        return (struct lock_verdict){
            WAIT_MUTEX, thread_named(tasks, waiter, words[MUTEX_LOCK] & FUTEX_TID_MASK, is_shared)};

    /* A condition's last step is to take its mutex again, and only that is a plain FUTEX_WAIT. */
    if (function == WAIT_CONDITION && operation != FUTEX_WAIT)
        return (struct lock_verdict){WAIT_CONDITION};
    if (function == WAIT_RWLOCK) {
        uint32_t writer = words[RWLOCK_WRITER - call->arguments[0] % 8 / sizeof *words];
        return (struct lock_verdict){WAIT_RWLOCK, thread_named(tasks, waiter, writer, is_shared)};
    }
    if (function == WAIT_SEMAPHORE ||
        (function == WAIT_OTHER && operation == FUTEX_WAIT_BITSET && is_semaphore(stack, words)))
        return (struct lock_verdict){WAIT_SEMAPHORE};

    struct kernel_task *joined = thread_named(tasks, waiter, expected, false);
    if (joined && is_shared && function == WAIT_OTHER && joined != waiter)
        return (struct lock_verdict){WAIT_THREAD, joined};
    if (expected != LOCKED_WITH_WAITERS)
        return (struct lock_verdict){function == WAIT_MUTEX ? WAIT_MUTEX : WAIT_FUTEX};

    bool fits = words[MUTEX_LOCK] != 0 && words[MUTEX_USERS] > 0 &&
                !(words[MUTEX_KIND] & ~(uint32_t)MUTEX_KIND_BITS);
    struct kernel_task *owner =
        fits ? thread_named(tasks, waiter, words[MUTEX_OWNER], is_shared) : NULL;
    /* In a small PID namespace, any counter beside another kind of lock may look like a tid. */
    if (function == WAIT_MUTEX || function == WAIT_CONDITION || (owner && !waiter->process->nested))
        return (struct lock_verdict){WAIT_MUTEX, owner};
    return (struct lock_verdict){WAIT_LOCK};
}

/* /proc/locks would say more, but reading it holds up every file lock on the machine. */
static bool has_lock(pid_t pid, int descriptor, const char *path)
{
    char text[PATH_MAX];
    ssize_t size = readlink(procfs_path(pid, "fd/%d", descriptor).text, text, sizeof text);
    return size == (ssize_t)strlen(path) && memcmp(text, path, (size_t)size) == 0 &&
           read_text(procfs_path(pid, "fdinfo/%d", descriptor).text, text, sizeof text) &&
           strstr(text, "\nlock:");
}

struct lock_verdict locks_judge_file(struct kernel_tasks *tasks, struct kernel_task *waiter,
                                     int descriptor, const char *path)
{
    const struct kernel_process *holder = NULL;
    size_t holders = 0, searched = 0;
    map_for_each (entry, &tasks->processes) {
        const struct kernel_process *process = entry->value;
        if (process->role != ROLE_WATCHED || process->living_tasks == 0 ||
            searched > MOST_DESCRIPTORS_SEARCHED)
            continue;
        struct id_list open = procfs_descriptors(process->pid);
        searched += open.ids.count;
        bool holds = false;
        for (size_t i = 0; i < open.ids.count && !holds && searched <= MOST_DESCRIPTORS_SEARCHED;
             i++)
            holds = (process != waiter->process || open.ids.items[i] != descriptor) &&
                    has_lock(process->pid, open.ids.items[i], path);
        free(open.ids.items);
        holders += holds;
        holder = holds ? process : holder;
    }
    if (holders != 1 || searched > MOST_DESCRIPTORS_SEARCHED)
        return (struct lock_verdict){WAIT_FILE_LOCK};
    return (struct lock_verdict){WAIT_FILE_LOCK, tasks_latest(tasks, holder->pid),
                                 .is_any_thread = holder->living_tasks > 1};
}
