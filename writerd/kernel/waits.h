/*
 * Looks at a blocked thread from outside: its system call, its stack, and what it waits for.
 *
 * The thread is not stopped, and may wake at any moment. So its count of turns on a CPU is read
 * before and after, and a look during which it ran is thrown away. This costs the thread nothing,
 * however often it switches, and works the same in every tier.
 */
#ifndef WRITERD_KERNEL_WAITS_H
#define WRITERD_KERNEL_WAITS_H

#include "writerd/kernel/tasks.h"

/*
 * Adds EVIDENCE_WAIT, unless `task->seen` says that it is no news, and brings that up to date.
 * Returns whether the thread was blocked throughout.
 */
bool waits_look(struct kernel_tasks *tasks, struct kernel_task *task);

/* When a wait that has been seen is next worth a look, as its holder may change; or INT64_MAX. */
int64_t waits_next_look(const struct kernel_task *task);

#endif
