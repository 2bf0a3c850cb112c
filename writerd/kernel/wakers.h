/*
 * Works out who ended a wait where the kernel gives no record of the wake-up.
 *
 * A waker was on a CPU at that moment, and could reach what the thread waited on: it shares the
 * memory of the futex, or has the other end of the pipe or socket open. If exactly one watched
 * thread fits, it is named, as inferred. If several do, or if one cannot be checked, none is.
 */
#ifndef WRITERD_KERNEL_WAKERS_H
#define WRITERD_KERNEL_WAKERS_H

#include "writerd/kernel/tasks.h"

enum {
    MOST_RUNNERS = 32
};

/* The watched threads that may have been on a CPU in some stretch of time. */
struct runners {
    size_t count; /* above MOST_RUNNERS if they are not all known */
    struct kernel_task *tasks[MOST_RUNNERS];
};

void runners_add(struct runners *runners, struct kernel_task *task);

/* Inference takes at most a hundredth of the time. Empty when zeroed. */
struct wakers {
    int64_t allowance, allowed_at;
};

/* Whether a wait that lasted at most `length` is worth the inference, and cannot have timed out. */
bool wakers_may_infer(struct wakers *wakers, const struct seen_wait *seen, int64_t length);

/* The only runner that can have woken the waiter, or NULL. */
struct kernel_task *wakers_infer(struct wakers *wakers, struct kernel_task *waiter,
                                 const struct wait_object *object, const struct runners *runners);

/* Whether a wait of about this length ran into its timeout. It may be `error` longer. */
bool wakers_timed_out(const struct seen_wait *seen, int64_t length, int64_t error);

#endif
