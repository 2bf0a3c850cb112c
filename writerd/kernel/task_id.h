/* How the kernel names a thread. */
#ifndef WRITERD_KERNEL_TASK_ID_H
#define WRITERD_KERNEL_TASK_ID_H

#include <sys/types.h>

enum {
    TASK_NAME_SIZE = 16
};

/* As writerd's PID namespace knows it. Zero for the idle task, and for those out of sight. */
struct task_id {
    pid_t pid, tid;
};

#endif
