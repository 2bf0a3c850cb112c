/*
 * What a stack in the kernel means. Reading /proc/kallsyms takes a tenth of a second, so it is put
 * off until it is worth that, and done on a thread of its own. Questions wait in a queue meanwhile.
 */
#ifndef WRITERD_KERNEL_KALLSYMS_H
#define WRITERD_KERNEL_KALLSYMS_H

#include <pthread.h>

#include "common/buffer.h"
#include "common/evidence.h"

enum {
    KERNEL_STACK_DEPTH = 40
};

/* The texts are "" if unknown. */
struct kernel_path {
    const char *function; /* the innermost */
    const char *syscall;
    enum evidence_mode mode;
    enum evidence_waker waker; /* if this stack, in an interrupt, woke a thread */
};

struct kallsyms_question {
    int64_t time;
    bool is_urgent; /* worth reading the symbols for, even alone */
    const uint64_t *callchain;
    size_t depth;
    /* The answer comes once, now or later, with a copy of `size` bytes of `context`. */
    void (*answer)(void *context, const struct kernel_path *path);
    void *context;
    size_t size;
};

/* Ready when zeroed. */
struct kallsyms {
    bool is_reading, is_read;
    pthread_t reader;
    ARRAY(struct kernel_symbol) symbols;
    struct buffer names;
    ARRAY(struct kallsyms_question) queue;
};

/* Starts now, and not only when it is needed. */
void kallsyms_start_reading(struct kallsyms *kallsyms);

void kallsyms_ask(struct kallsyms *kallsyms, const struct kallsyms_question *question);

/*
 * Answers what it can. With `everything` it answers all, which may take until the symbols are read.
 * Returns the time before which no question is left, which is at most `now`.
 */
int64_t kallsyms_tend(struct kallsyms *kallsyms, int64_t now, bool everything);

void kallsyms_free(struct kallsyms *kallsyms);

#endif
