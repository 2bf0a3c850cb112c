/*
 * What each thread was doing: the one account that stats, spans, explain and the exports share.
 * spans_run() feeds it, and hands its intervals to the consumer.
 */
#ifndef LIBANALYSIS_THREAD_STATE_H
#define LIBANALYSIS_THREAD_STATE_H

#include "common/evidence.h"
#include "libsegment/reader/timeline.h"
#include "libsymbols/frame.h"

enum thread_state {
    THREAD_UNRECORDED, /* the trace has no context switches for it */
    THREAD_RUNNING,
    THREAD_RUNNABLE, /* waiting for a CPU, after it was preempted or woken */
    THREAD_BLOCKED,
    THREAD_STALLED, /* by tracing itself */
    THREAD_LOST,    /* its events or its context switches were lost */
};

/* A thread as the kernel names it. It may belong to any process. All zero if there is none. */
struct named_task {
    uint32_t pid, tid;
    char name[16];
};

/* Where a blocked thread was, and what it waited for. A text is empty if it is not known. */
struct thread_wait {
    enum evidence_wait kind;
    char syscall[32];
    char kernel_function[64];
    char file[TBUS_MAX_NAME + 1];
    uint64_t address; /* of a futex */
    struct stack stack;
};

/* Why a thread had to wait for a CPU. An interval may be only a piece of that wait. */
struct cpu_wait {
    int64_t waited;
    struct cpu_holder {
        struct named_task task;
        int64_t held;
    } holders[3]; /* the longest first */
    size_t holder_count;
    int64_t throttled; /* by the limit of this cgroup */
    int64_t quota, period;
    char cgroup[TBUS_MAX_NAME + 1];
};

/* A stretch of one thread's time, in one state. It is valid during the call that gives it. */
struct thread_interval {
    const struct timeline_thread *thread;
    int64_t start, end;
    int64_t error; /* if not 0, the state is an estimate and its edges may be off by this much */
    enum thread_state state;
    int32_t cpu; /* that it ran on, or left; -1 if unknown */

    /* THREAD_BLOCKED */
    const struct thread_wait *wait; /* NULL if none was recorded */
    struct named_task holder;       /* of the lock */
    bool woken; /* a recorded wake-up ends the state. If not, it includes the wait for a CPU */
    enum evidence_waker woken_by;
    struct named_task waker;

    /* THREAD_LOST */
    bool events_lost; /* or else only switches were, and the spans still hold */

    /* THREAD_RUNNABLE */
    bool preempted;             /* or else it had been woken */
    struct named_task ran_next; /* took the CPU from it, which does not show who then kept it */
    const struct cpu_wait *cpu_wait; /* NULL if none was recorded */
};

/* Which of the kernel's sites an event is of, with all its fields; else EVIDENCE_SITE_COUNT. */
enum evidence_site evidence_site_of(const struct tbus_event *event);

enum cpu_change_type {
    CPU_ENTERED,
    CPU_LEFT_BLOCKED, /* also if its switch is missing, and then `ts` is its last sign of life */
    CPU_LEFT_PREEMPTED,
    CPU_LEFT_WITH_INPUT, /* it was still running when the input or the window ended */
    CPU_LEFT_EXITED,
};

/* On each CPU of a host these alternate: a thread enters, and the same one leaves. */
struct cpu_change {
    enum cpu_change_type type;
    const struct timeline_thread *thread;
    int64_t ts;
    int32_t cpu;
};

#endif
