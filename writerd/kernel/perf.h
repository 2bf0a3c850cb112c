/* The kernel's records of context switches and of tasks' lives, from one perf buffer a CPU. */
#ifndef WRITERD_KERNEL_PERF_H
#define WRITERD_KERNEL_PERF_H

#include <sys/types.h>

#include "common/heap.h"

enum {
    TASK_NAME_SIZE = 16
};

enum perf_news {
    PERF_CAME,
    PERF_BLOCKED,
    PERF_PREEMPTED,
    PERF_BORN,
    PERF_RENAMED,
    PERF_EXECUTED,
    PERF_EXITED,
    PERF_LOST,
};

/* As writerd's PID namespace knows it. Zero for the idle task, and for those out of sight. */
struct task_id {
    pid_t pid, tid;
};

struct perf_record {
    enum perf_news news;
    int64_t time; /* writerd's CLOCK_MONOTONIC */
    uint32_t cpu;
    struct task_id task;
    struct task_id other; /* the parent; or who took the CPU, if whole CPUs are watched */
    uint64_t lost;
    char name[TASK_NAME_SIZE];
};

struct perf {
    bool whole_cpus; /* every task is watched, and so none needs perf_watch() */
    bool counts_losses;
    bool pressed; /* the last reading found a buffer filling up */
    int64_t time_offset;
    ARRAY(struct perf_buffer) buffers;
    ARRAY(struct perf_watch) watches;
    size_t most_watches;
    struct heap by_time;
};

/* Returns 0 or -errno. perf_close() is due either way. */
int perf_open(struct perf *perf, size_t most_descriptors);

/* Watches a thread, and whatever it starts from now on. Returns 0 or -errno. */
int perf_watch(struct perf *perf, pid_t tid);

/* Passes on all that has happened until now, in order of time. */
void perf_read(struct perf *perf, void (*take)(void *context, const struct perf_record *record),
               void *context);

/* Frees the watches whose threads, and all their descendants, have ended. */
void perf_tidy(struct perf *perf);

void perf_close(struct perf *perf);

#endif
