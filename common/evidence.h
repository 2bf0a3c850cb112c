/*
 * What `writerd --causes` learns from the kernel, as ordinary sites. docs/causes.md is the manual.
 *
 * Every event lies on the thread that it is about, and is stamped within the state that it
 * describes, so none arrives late. Switches divide a thread's time, and the rest adds reasons:
 *
 *     switch out    wait, wait...   wakeup       cpu_holder... or throttle   switch in
 *     |-- blocked ------------------|-- waiting for a CPU -------------------|-- running --
 *             switch out, preempted |-- waiting for a CPU -------------------|   sample, fault
 *
 * The absence of an event proves nothing: writerd looks every 1 to 4 ms, and may be late.
 *
 * Another task is named by three fields: pid, tid and name. The ids are those under which that
 * task's own events are stored. They are 0 if unknown, or if it is in another PID namespace than
 * this thread. A task that writerd does not watch has no events, only this name. Times are in
 * nanoseconds. The enums below count a site's fields, after the operand of a stack or a switch.
 */
#ifndef COMMON_EVIDENCE_H
#define COMMON_EVIDENCE_H

#include <string.h>

#include "common/kinds.h"

enum evidence_site {
    /*
     * The kernel's exact record of a switch. `by` ran next on that CPU, which does not prove that
     * it kept the thread waiting: see EVIDENCE_CPU_HOLDER.
     */
    EVIDENCE_SWITCH_IN,
    EVIDENCE_SWITCH_OUT,
    EVIDENCE_SWITCH_OUT_BY,
    /*
     * In the /proc tier, switches that are worked out from the thread's counters. Each may be off
     * by `error`, and a state that is shorter than that may be missed. A thread that was already
     * blocked when writerd began to watch it also starts with one, in any tier.
     */
    EVIDENCE_POLLED_IN,
    EVIDENCE_POLLED_OUT,
    /*
     * The thread was running this stack. One sample stands for `period` of CPU time, so a sum of
     * them is an estimate. Only the privileged tier has samples in the kernel. In the perf tier,
     * running time without samples was spent in the kernel or stolen by a hypervisor.
     */
    EVIDENCE_SAMPLE,
    /*
     * The thread took a page fault in this stack. One event stands for `count` faults. It does not
     * say how long they took. In the /proc tier the stack is empty.
     */
    EVIDENCE_FAULT,
    /*
     * The thread was blocked in this stack. That holds for the whole blocked state around the
     * event, except for the holder, who is known only at this instant: another event follows when
     * writerd sees the holder change. The stack is empty if writerd may not read the process.
     */
    EVIDENCE_WAIT,
    /*
     * The blocked state ends here, and the wait for a CPU begins. A named waker did end the wait,
     * and is never a task that an interrupt merely landed on. It may have been the last of several
     * that the thread waited for. A thread that idles in a poll or on a condition is woken by
     * whoever brings work, who is not to blame for the idle time.
     */
    EVIDENCE_WAKEUP,
    /*
     * At the end of a long wait for a CPU, one for each of the tasks that held that CPU longest,
     * in falling order. The lower tiers see only watched tasks.
     */
    EVIDENCE_CPU_HOLDER,
    /*
     * At the end of a long wait for a CPU, during which the thread's cgroup had used up its quota.
     * If that explains most of the wait, whoever ran meanwhile is a bystander and is not listed.
     */
    EVIDENCE_THROTTLE,
    /*
     * On the process "(kernel)", whose pid is 0: what is being recorded. It repeats every second.
     */
    EVIDENCE_TIER,
    /*
     * On "(kernel)": samples or faults were dropped in the `duration` before this event. Switches
     * and waits still hold. A gap in the switches themselves is a loss, of reason TBUS_LOSS_KERNEL.
     */
    EVIDENCE_GAP,
    EVIDENCE_SITE_COUNT
};

enum evidence_switch_field {
    SWITCH_FIELD_BY,
    SWITCH_FIELD_BY_TID, /* in writerd's PID namespace */
};

enum evidence_polled_field {
    POLLED_FIELD_ERROR,
};

enum evidence_sample_field {
    SAMPLE_FIELD_PERIOD,
    SAMPLE_FIELD_MODE,    /* one of evidence_modes */
    SAMPLE_FIELD_SYSCALL, /* its name, in the mode "syscall" */
    SAMPLE_FIELD_KERNEL_FUNCTION,
};

enum evidence_fault_field {
    FAULT_FIELD_COUNT,
    FAULT_FIELD_MAJOR, /* they had to read from a disk */
};

enum evidence_wait_field {
    WAIT_FIELD_KIND,            /* one of evidence_waits */
    WAIT_FIELD_SYSCALL,         /* its name; empty outside one, or if unknown */
    WAIT_FIELD_KERNEL_FUNCTION, /* where it sleeps; may be empty */
    WAIT_FIELD_FILE,            /* the call's descriptor: a path, "pipe:[12]", or empty */
    WAIT_FIELD_ADDRESS,         /* of a futex, which tells one lock from another; or 0 */
    WAIT_FIELD_HOLDER_PID,      /* who owns the lock, or is the thread or child waited for */
    WAIT_FIELD_HOLDER_TID,      /* 0 with a pid: some thread of that process */
    WAIT_FIELD_HOLDER,
};

enum evidence_wakeup_field {
    WAKEUP_FIELD_SOURCE, /* one of evidence_wakers */
    WAKEUP_FIELD_WAKER_PID,
    WAKEUP_FIELD_WAKER_TID,
    WAKEUP_FIELD_WAKER,
};

enum evidence_cpu_holder_field {
    CPU_HOLDER_FIELD_WAITED, /* the whole wait */
    CPU_HOLDER_FIELD_HELD,   /* this task's part of it */
    CPU_HOLDER_FIELD_PID,
    CPU_HOLDER_FIELD_TID,
    CPU_HOLDER_FIELD_NAME,
};

enum evidence_throttle_field {
    THROTTLE_FIELD_WAITED,
    THROTTLE_FIELD_THROTTLED, /* at most the wait */
    THROTTLE_FIELD_CGROUP,    /* the path of the one with the limit */
    THROTTLE_FIELD_QUOTA,     /* it may run this long in each period */
    THROTTLE_FIELD_PERIOD,
};

enum evidence_tier_field {
    TIER_FIELD_TIER,        /* one of evidence_tiers */
    TIER_FIELD_SAMPLE_RATE, /* a second; 0 if there are no samples */
    TIER_FIELD_WAKERS,      /* whether wake-ups name their wakers */
};

enum evidence_gap_field {
    GAP_FIELD_DURATION,
    GAP_FIELD_COUNT,
};

enum evidence_tier {
    TIER_PROC,       /* polled switches, waits, throttling, counts of faults */
    TIER_PERF,       /* also exact switches, and samples and faults in user code */
    TIER_PRIVILEGED, /* also samples in the kernel, wakers, and every holder of a CPU */
    TIER_COUNT
};

static const char *const evidence_tiers[TIER_COUNT] = {"proc", "perf", "privileged"};

/* In the kernel, the stack is the user code from which the kernel was entered. */
enum evidence_mode {
    MODE_KERNEL, /* for a reason that is not known */
    MODE_USER,
    MODE_SYSCALL,
    MODE_FAULT,
    MODE_INTERRUPT, /* the stack is a bystander */
    MODE_COUNT
};

static const char *const evidence_modes[MODE_COUNT] = {"kernel", "user", "syscall", "fault",
                                                       "interrupt"};

enum evidence_wait {
    WAIT_OTHER,
    WAIT_MUTEX,  /* a pthread mutex; it has a holder, unless it was just changing hands */
    WAIT_RWLOCK, /* it has a holder only while a writer owns it */
    WAIT_LOCK,   /* a lock that records no owner, such as malloc's or Rust's */
    WAIT_CONDITION,
    WAIT_SEMAPHORE,
    WAIT_FUTEX,  /* of no known kind */
    WAIT_THREAD, /* a join; the holder is that thread */
    WAIT_CHILD,  /* the holder is that process, if only one can be meant */
    WAIT_TIMER,  /* a sleep, or a poll of nothing */
    WAIT_POLL,   /* the wake-up tells a timeout from an event */
    WAIT_SOCKET,
    WAIT_PIPE,
    WAIT_FILE_LOCK, /* it has a holder if exactly one watched process has a lock on the file */
    WAIT_DISK,
    WAIT_PAGE_FAULT,
    WAIT_SIGNAL,  /* for one to arrive */
    WAIT_STOPPED, /* by a signal, a debugger or a cgroup's freezer; the stack is a bystander */
    WAIT_COUNT
};

static const char *const evidence_waits[WAIT_COUNT] = {
    "other", "mutex",     "rwlock", "lock",       "condition", "semaphore",
    "futex", "thread",    "child",  "timer",      "poll",      "socket",
    "pipe",  "file lock", "disk",   "page fault", "signal",    "stopped"};

enum evidence_waker {
    WAKER_UNKNOWN, /* the time is worked out from the thread's counters */
    WAKER_TASK,    /* the kernel names it; this includes a sender over loopback */
    WAKER_TIMER,   /* a sleep or a timeout ran out */
    WAKER_DISK,
    WAKER_NETWORK,
    WAKER_INTERRUPT, /* of any other or an unknown kind */
    WAKER_INFERRED,  /* no other watched thread that ran then could reach what it waited on */
    WAKER_COUNT
};

static const char *const evidence_wakers[WAKER_COUNT] = {"unknown", "task",      "timer",   "disk",
                                                         "network", "interrupt", "inferred"};

/* The place of a stored text in one of the tables above. A text of a later release gives 0. */
static inline unsigned evidence_find(const char *const *table, unsigned count, const char *text,
                                     size_t size)
{
    for (unsigned i = 0; i < count; i++)
        if (strlen(table[i]) == size && memcmp(table[i], text, size) == 0)
            return i;
    return 0;
}

enum {
    EVIDENCE_MAX_FIELDS = 9
};

struct evidence_definition {
    const char *name;
    enum tbus_kind kind;
    struct tbus_field fields[EVIDENCE_MAX_FIELDS + 1]; /* operand first; a NULL name ends them */
};

/* clang-format off */
static const struct evidence_definition evidence_sites[EVIDENCE_SITE_COUNT] = {
    [EVIDENCE_SWITCH_IN] = {"sched.switch", TBUS_KIND_SWITCH_IN},
    [EVIDENCE_SWITCH_OUT] = {"sched.switch", TBUS_KIND_SWITCH_OUT, {{"preempted", TBUS_TYPE_BOOL}}},
    [EVIDENCE_SWITCH_OUT_BY] = {"sched.switch", TBUS_KIND_SWITCH_OUT,
        {{"preempted", TBUS_TYPE_BOOL}, {"by", TBUS_TYPE_STR}, {"by_tid", TBUS_TYPE_U64}}},
    [EVIDENCE_POLLED_IN] = {"kernel.polled", TBUS_KIND_SWITCH_IN, {{"error", TBUS_TYPE_U64}}},
    [EVIDENCE_POLLED_OUT] = {"kernel.polled", TBUS_KIND_SWITCH_OUT,
        {{"preempted", TBUS_TYPE_BOOL}, {"error", TBUS_TYPE_U64}}},
    [EVIDENCE_SAMPLE] = {"kernel.sample", TBUS_KIND_STACK,
        {{"frames", TBUS_TYPE_BYTES}, {"period", TBUS_TYPE_U64}, {"mode", TBUS_TYPE_STR},
         {"syscall", TBUS_TYPE_STR}, {"kernel_function", TBUS_TYPE_STR}}},
    [EVIDENCE_FAULT] = {"kernel.fault", TBUS_KIND_STACK,
        {{"frames", TBUS_TYPE_BYTES}, {"count", TBUS_TYPE_U64}, {"major", TBUS_TYPE_BOOL}}},
    [EVIDENCE_WAIT] = {"kernel.wait", TBUS_KIND_STACK,
        {{"frames", TBUS_TYPE_BYTES}, {"kind", TBUS_TYPE_STR}, {"syscall", TBUS_TYPE_STR},
         {"kernel_function", TBUS_TYPE_STR}, {"file", TBUS_TYPE_STR}, {"address", TBUS_TYPE_PTR},
         {"holder_pid", TBUS_TYPE_U64}, {"holder_tid", TBUS_TYPE_U64}, {"holder", TBUS_TYPE_STR}}},
    [EVIDENCE_WAKEUP] = {"kernel.wakeup", TBUS_KIND_MARK,
        {{"source", TBUS_TYPE_STR}, {"waker_pid", TBUS_TYPE_U64}, {"waker_tid", TBUS_TYPE_U64},
         {"waker", TBUS_TYPE_STR}}},
    [EVIDENCE_CPU_HOLDER] = {"kernel.cpu_holder", TBUS_KIND_MARK,
        {{"waited", TBUS_TYPE_U64}, {"held", TBUS_TYPE_U64}, {"holder_pid", TBUS_TYPE_U64},
         {"holder_tid", TBUS_TYPE_U64}, {"holder", TBUS_TYPE_STR}}},
    [EVIDENCE_THROTTLE] = {"kernel.throttle", TBUS_KIND_MARK,
        {{"waited", TBUS_TYPE_U64}, {"throttled", TBUS_TYPE_U64}, {"cgroup", TBUS_TYPE_STR},
         {"quota", TBUS_TYPE_U64}, {"period", TBUS_TYPE_U64}}},
    [EVIDENCE_TIER] = {"kernel.tier", TBUS_KIND_MARK,
        {{"tier", TBUS_TYPE_STR}, {"sample_rate", TBUS_TYPE_U64}, {"wakers", TBUS_TYPE_BOOL}}},
    [EVIDENCE_GAP] = {"kernel.gap", TBUS_KIND_MARK,
        {{"duration", TBUS_TYPE_U64}, {"count", TBUS_TYPE_U64}}},
};
/* clang-format on */

#endif
