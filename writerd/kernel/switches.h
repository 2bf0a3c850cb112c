/* Turns context switches, and the kernel's losses of them, into batches. */
#ifndef WRITERD_KERNEL_SWITCHES_H
#define WRITERD_KERNEL_SWITCHES_H

#include "writerd/drain.h"
#include "writerd/kernel/tasks.h"

/* `total` counts this loss and all before it. */
struct switch_loss {
    int64_t time;
    uint64_t count, total;
};

/* `run` tells this writerd's streams from those of any other. The task's thread must be known. */
void switches_store(struct drainer *drainer, uint64_t run, struct task *task);

/* The kernel does not say whose they were, so the loss belongs to no process. */
void switches_store_loss(struct drainer *drainer, uint64_t run, const struct switch_loss *loss);

#endif
