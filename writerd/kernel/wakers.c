#include "writerd/kernel/wakers.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "writerd/kernel/sockets.h"

#define TIMER_LEAD (100 * MICROSECOND)
#define TIMER_LATENCY (500 * MICROSECOND)
#define SHORTEST_WAIT (2 * MILLISECOND)
#define SHORTEST_WAIT_WHEN_BUSY (20 * MILLISECOND)
#define LARGEST_ALLOWANCE (10 * MILLISECOND)

enum {
    ALLOWED_SHARE = 100,
    MOST_DESCRIPTORS_SEARCHED = 1024,
};

enum reach {
    REACH_NO,
    REACH_YES,
    REACH_UNKNOWN,
};

/* What a process must have, for a thread of it to end the wait. */
struct counterpart {
    const struct kernel_process *only; /* the memory is that process's own */
    uint64_t address, memory;          /* or else it has the memory of this inode there */
    char file[32];                     /* or else a descriptor whose link reads so */
    mode_t access;
};

void runners_add(struct runners *runners, struct kernel_task *task)
{
    for (size_t i = 0; i < runners->count && i < MOST_RUNNERS; i++)
        if (runners->tasks[i] == task)
            return;
    if (runners->count < MOST_RUNNERS)
        runners->tasks[runners->count] = task;
    runners->count++;
}

/* Only relatives share anonymous memory. Anything with a name is open to strangers. */
static bool find_memory(const struct kernel_task *waiter, uint64_t address,
                        struct counterpart *counterpart)
{
    struct memory_sharing sharing;
    if (!address_space_sharing(waiter->id.tid, address, &sharing))
        return false;
    counterpart->only = sharing.is_shared ? NULL : waiter->process;
    counterpart->address = address;
    counterpart->memory = sharing.inode;
    return !sharing.is_shared || sharing.is_anonymous;
}

static bool find_counterpart(struct kernel_task *waiter, const struct wait_object *object,
                             struct counterpart *counterpart)
{
    switch (object->type) {
    case OBJECT_UNKNOWN:
        break;
    case OBJECT_PRIVATE_FUTEX:
        counterpart->only = waiter->process;
        return true;
    case OBJECT_SHARED_FUTEX:
        return find_memory(waiter, object->id, counterpart);
    case OBJECT_PIPE:
        snprintf(counterpart->file, sizeof counterpart->file, "pipe:[%" PRIu64 "]", object->id);
        counterpart->access = object->writes ? S_IRUSR : S_IWUSR;
        return true;
    case OBJECT_SOCKET:
        if (waiter->socket != object->id)
            waiter->peer = sockets_find_peer(object->id);
        waiter->socket = object->id;
        snprintf(counterpart->file, sizeof counterpart->file, "socket:[%" PRIu64 "]", waiter->peer);
        counterpart->access = S_IWUSR;
        return waiter->peer != 0;
    }
    return false;
}

static enum reach reach_of_descriptors(pid_t tid, const struct counterpart *counterpart)
{
    struct id_list open = procfs_descriptors(tid);
    bool is_listed = open.ids.count > 0 && open.ids.count <= MOST_DESCRIPTORS_SEARCHED;
    enum reach reach = is_listed ? REACH_NO : REACH_UNKNOWN;
    for (size_t i = 0; i < open.ids.count && reach == REACH_NO; i++) {
        char file[sizeof counterpart->file] = "";
        if (readlink(procfs_path(tid, "fd/%d", open.ids.items[i]).text, file, sizeof file - 1) >
                0 &&
            strcmp(file, counterpart->file) == 0 &&
            procfs_descriptor_access(tid, open.ids.items[i]) & counterpart->access)
            reach = REACH_YES;
    }
    free(open.ids.items);
    return reach;
}

static enum reach reach_of(const struct kernel_process *process,
                           const struct counterpart *counterpart)
{
    if (counterpart->only)
        return process == counterpart->only ? REACH_YES : REACH_NO;
    if (process->living_tasks == 0)
        return REACH_UNKNOWN;
    if (counterpart->file[0])
        return reach_of_descriptors(process->pid, counterpart);
    struct memory_sharing sharing;
    if (!address_space_sharing(process->pid, counterpart->address, &sharing))
        return REACH_UNKNOWN;
    return sharing.is_shared && sharing.inode == counterpart->memory ? REACH_YES : REACH_NO;
}

static struct kernel_task *only_one_in_reach(const struct runners *runners,
                                             const struct counterpart *counterpart)
{
    struct kernel_task *found = NULL;
    for (size_t i = 0; i < runners->count; i++) {
        enum reach reach = reach_of(runners->tasks[i]->process, counterpart);
        if (reach == REACH_UNKNOWN || (reach == REACH_YES && found))
            return NULL;
        found = reach == REACH_YES ? runners->tasks[i] : found;
    }
    return found;
}

/* A signal ends a wait as a waker does. Those that end a program, and libc's own, come seldom. */
static bool takes_routine_signals(struct kernel_task *waiter)
{
    static const int routine[] = {SIGALRM, SIGVTALRM, SIGPROF, SIGCHLD, SIGIO,
                                  SIGURG,  SIGUSR1,   SIGUSR2, SIGPWR,  SIGXCPU};
    uint64_t mask = UINT64_MAX << (SIGRTMIN - 1);
    for (size_t i = 0; i < ARRAY_SIZE(routine); i++)
        mask |= UINT64_C(1) << (routine[i] - 1);
    return procfs_signals_handled(&waiter->proc) & mask;
}

bool wakers_may_infer(struct wakers *wakers, const struct seen_wait *seen, int64_t length)
{
    if (seen->object.type == OBJECT_UNKNOWN || length < SHORTEST_WAIT ||
        (seen->timeout && length + TIMER_LEAD >= seen->timeout - seen->timeout / 8))
        return false;
    int64_t now = tbus_monotonic_ns();
    wakers->allowance =
        MIN(wakers->allowance + (now - wakers->allowed_at) / ALLOWED_SHARE, LARGEST_ALLOWANCE);
    wakers->allowed_at = now;
    return wakers->allowance > (length < SHORTEST_WAIT_WHEN_BUSY ? LARGEST_ALLOWANCE / 2 : 0);
}

struct kernel_task *wakers_infer(struct wakers *wakers, struct kernel_task *waiter,
                                 const struct wait_object *object, const struct runners *runners)
{
    if (runners->count == 0 || runners->count > MOST_RUNNERS)
        return NULL;
    int64_t start = tbus_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    struct counterpart counterpart = {0};
    struct kernel_task *waker = find_counterpart(waiter, object, &counterpart)
                                    ? only_one_in_reach(runners, &counterpart)
                                    : NULL;
    if (waker && takes_routine_signals(waiter))
        waker = NULL;
    wakers->allowance -= tbus_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
    return waker;
}

/* The timer starts just before the switch, and the kernel adds up to 0.5 % of slack. */
bool wakers_timed_out(const struct seen_wait *seen, int64_t length, int64_t error)
{
    int64_t late = length - seen->timeout;
    return seen->timeout > 0 && error <= seen->timeout / 8 && late > -TIMER_LEAD - error &&
           late < TIMER_LATENCY + seen->timeout / 200 + 2 * error;
}
