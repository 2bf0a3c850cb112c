/* Which kind of lock a blocked thread waits for, and who holds it. */
#ifndef WRITERD_KERNEL_LOCKS_H
#define WRITERD_KERNEL_LOCKS_H

#include "writerd/kernel/unwind.h"

enum {
    FUTEX_WORDS = 8
};

struct lock_verdict {
    enum evidence_wait kind;
    struct kernel_task *holder; /* or NULL */
    bool is_any_thread;         /* of the holder's process */
};

/* `words` is the memory from the futex on, read while the thread was in this call and stack. */
struct lock_verdict locks_judge_futex(struct kernel_tasks *tasks, struct kernel_task *waiter,
                                      const struct proc_syscall *call,
                                      const uint32_t words[FUTEX_WORDS],
                                      const struct unwound_stack *stack);

/* The only watched process that has a lock on the file of the waiter's descriptor, if any. */
struct lock_verdict locks_judge_file(struct kernel_tasks *tasks, struct kernel_task *waiter,
                                     int descriptor, const char *path);

#endif
