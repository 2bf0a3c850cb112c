/*
 * The /proc tier's switches. A thread's schedstat says how long it has run, how long it has waited
 * for a CPU, and how many turns it has had. From two readings and the state at each, this works out
 * one plausible course of events between them, and gives the interval as its error.
 */
#ifndef WRITERD_KERNEL_POLLING_H
#define WRITERD_KERNEL_POLLING_H

#include "writerd/kernel/switches.h"

/* Reads a thread. Returns its latest life, which is another after an exec, and may have ended. */
struct kernel_task *polling_read(struct switches *switches, struct kernel_task *task);

/* For a thread that was blocked when it was first seen, at this time. */
void polling_add_first_block(struct journal *journal, struct kernel_task *task, int64_t time);

#endif
