/*
 * perf events, and their records in order of time.
 *
 * Each online CPU has one buffer for each channel, so that a flood on one channel drops nothing on
 * another. A watch is one perf_event_attr, opened on every CPU, for one thread or for all tasks.
 */
#ifndef WRITERD_KERNEL_PERF_H
#define WRITERD_KERNEL_PERF_H

#include <linux/perf_event.h>

#include "common/heap.h"
#include "common/map.h"
#include "writerd/kernel/cpus.h"
#include "writerd/kernel/task_id.h"

enum {
    PERF_ALL_TASKS = -1,
    PERF_MAX_CHANNELS = 2,
};

#define PERF_ALL_CPUS UINT32_MAX

enum perf_record_type {
    PERF_SWITCHED_IN,
    PERF_BLOCKED,
    PERF_PREEMPTED,
    PERF_BORN,
    PERF_RENAMED,
    PERF_EXECUTED,
    PERF_EXITED,
    PERF_MAPPED,
    PERF_SAMPLE,
    PERF_LOST,
};

struct perf_mapping {
    uint64_t start, size, offset, inode;
    const char *path;
};

/* What the watch's sample_type did not ask for is zero. */
struct perf_sample {
    uint32_t tag;
    /* A thread that inherited a watch and was given its own is sampled by both. Its own has the
     * higher number. */
    int watch;
    bool in_kernel;
    const uint64_t *callchain;
    size_t callchain_depth;
    const uint8_t *raw;
    size_t raw_size;
    const uint64_t *registers; /* NULL unless the task has 64-bit ones */
    const uint8_t *stack;
    size_t stack_size;
};

/* Its pointers are valid during the call that passes it on. */
struct perf_record {
    enum perf_record_type type;
    int64_t time; /* writerd's CLOCK_MONOTONIC */
    uint32_t cpu, channel;
    struct task_id task;
    struct task_id other; /* the parent; or who took the CPU, if all tasks are watched */
    union {
        char name[TASK_NAME_SIZE];
        struct perf_mapping mapping;
        struct perf_sample sample;
        struct {
            uint64_t count;
            int64_t since;
        } lost;
    };
};

struct perf {
    struct cpu_list cpus;
    size_t buffer_sizes[PERF_MAX_CHANNELS];
    bool counts_losses;
    bool filling; /* the last reading found a buffer filling up */
    int64_t time_offset;
    size_t most_descriptors;
    int watches_made;
    ARRAY(struct perf_buffer) buffers;
    ARRAY(struct perf_descriptor *) descriptors;
    struct map by_id;
    struct heap by_time;
    uint64_t *unwrapped; /* room for a record that wraps round its buffer */
};

/*
 * Maps the buffers. `sizes` has a power of two for each channel, or 0; all are halved until they
 * fit the allowance of locked memory. Returns 0 or -errno. perf_close() is due either way.
 */
int perf_open(struct perf *perf, const size_t sizes[PERF_MAX_CHANNELS], size_t most_descriptors);

struct perf_watch {
    /* Its size, clock, ids and read format are filled in. sample_type may have CALLCHAIN, RAW,
     * REGS_USER and STACK_USER. A thread's watch is inherited by whatever the thread starts. */
    struct perf_event_attr attributes;
    pid_t tid; /* or PERF_ALL_TASKS */
    uint32_t channel;
    uint32_t tag;       /* comes back in its samples */
    const char *filter; /* of a tracepoint, or NULL */
};

/* Returns the watch's number, which is positive; or -errno. */
int perf_add(struct perf *perf, const struct perf_watch *watch);

void perf_enable(struct perf *perf, int watch, uint32_t cpu, bool enabled);

/* Its samples that are still in the buffers are passed on by the next perf_read(). */
void perf_remove(struct perf *perf, int watch);

/* Passes on all records up to `horizon`, which must not lie in the future, in order of time. */
void perf_read(struct perf *perf, int64_t horizon,
               void (*take)(void *context, const struct perf_record *record), void *context);

/* Frees the watches that were removed, or whose threads have ended with all their descendants. */
void perf_tidy(struct perf *perf);

void perf_close(struct perf *perf);

#endif
