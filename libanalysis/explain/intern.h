/*
 * Names, threads, stacks and waits in a form that outlasts the pass that met them. Equal values are
 * one object, so they compare by address, also between two traces.
 */
#ifndef LIBANALYSIS_EXPLAIN_INTERN_H
#define LIBANALYSIS_EXPLAIN_INTERN_H

#include <pthread.h>

#include "common/evidence.h"
#include "common/map.h"
#include "libanalysis/input.h"

/* Empty when zeroed. Any thread may intern values. */
struct intern_pool {
    struct intern_pool *parent; /* if set, it owns the values, and takes over the inputs at last */
    pthread_mutex_t lock;
    struct map values;
    ARRAY(struct input *) inputs; /* kept open, because the names of fields point into them */
};

/* A task that has no events has only `thread_name` and its ids, and `process_name` is NULL. */
struct thread_ref {
    uint64_t process;
    const char *process_name, *thread_name, *host;
    uint32_t number, pid, tid;
    uint32_t unused; /* leaves no padding, as values are compared by their bytes */
};

struct call_frame {
    const char *function;
    const char *file;   /* NULL if unknown */
    const char *module; /* only where the function has no name */
    uint32_t line;
    uint8_t named, inlined;
    uint16_t is_own; /* the user's code, and no library's */
};

struct call_stack {
    uint32_t count;
    uint32_t own;        /* the innermost frame of the user's own code, or `count` */
    const char *library; /* what that code called in a library, if that is not the one that waits */
    struct call_frame frames[]; /* innermost first */
};

/* Where a thread was when the kernel looked: in a wait, a sample or a page fault. */
struct code_place {
    const struct call_stack *stack; /* NULL if unknown */
    const char *syscall, *file;     /* NULL if none */
    enum evidence_wait wait;
    enum evidence_mode mode;
};

/* A cgroup's limit on CPU time. */
struct cpu_limit {
    const char *cgroup;
    int64_t quota, period;
};

/* The pool's copy of `size` bytes, with a NUL after them. */
const void *intern_bytes(struct intern_pool *pool, const void *bytes, size_t size);

/* NULL if the text is NULL or empty. */
const char *intern_text(struct intern_pool *pool, const char *text);

const struct thread_ref *intern_thread(struct intern_pool *pool, const struct tbus_thread *thread);

/*
 * NULL for an empty stack. A sample leaves out the lines, and the frames inside a library beneath
 * its entry, so that samples add up by function.
 */
const struct call_stack *intern_stack(struct intern_pool *pool, const struct stack *stack,
                                      bool is_sample);

void intern_pool_free(struct intern_pool *pool);

static inline bool same_thread(const struct thread_ref *a, const struct thread_ref *b)
{
    return a == b || (a && b && a->process && a->process == b->process && a->number == b->number);
}

/* The innermost function of the user's own, or NULL. */
static inline const char *own_function(const struct call_stack *stack)
{
    return stack && stack->own < stack->count ? stack->frames[stack->own].function : NULL;
}

/* The library function that a stack's innermost call of `function` was in, or NULL. */
const char *library_callee(const struct call_stack *stack, const char *function);

#endif
