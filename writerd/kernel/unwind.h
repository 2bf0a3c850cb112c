/*
 * Turns a copy of a thread's stack into code ids. Nothing else of the copy is kept.
 *
 * Each step follows the .eh_frame rule for its address, so no frame pointers are needed. Code that
 * has no rules, such as Go's or a JIT's, is followed by its frame pointers. A step must end in
 * known code and further up the stack; where one does not, the stack is marked as cut and never
 * guessed.
 */
#ifndef WRITERD_KERNEL_UNWIND_H
#define WRITERD_KERNEL_UNWIND_H

#include "common/code.h"
#include "writerd/kernel/tasks.h"

struct stack_copy {
    uint64_t pc, sp;
    uint64_t fp, link;    /* 0 if unknown, as /proc does not give them */
    bool after_syscall;   /* pc is the address after the instruction */
    const uint8_t *bytes; /* from sp upwards */
    size_t size;
    bool may_read_more; /* the thread is blocked, so what lies beyond the copy can still be read */
    bool has_read_more; /* a result */
};

enum {
    UNWIND_MAX_DEPTH = 128
};

struct unwound_stack {
    uint64_t ids[UNWIND_MAX_DEPTH + 1];
    size_t depth; /* with TBUS_STACK_CUT, if it ends in that */
    /* Of the innermost frames: the image, or NULL. The id's lower half is the address in it. */
    struct elf_image *images[4];
};

/* Also describes each module that it meets in the journal. */
void unwind(struct kernel_tasks *tasks, struct kernel_task *task, struct stack_copy *copy,
            struct unwound_stack *stack);

static inline struct journal_value value_stack(const struct unwound_stack *stack)
{
    return (struct journal_value){.bytes = stack->ids, .size = stack->depth * sizeof *stack->ids};
}

#endif
