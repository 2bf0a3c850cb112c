/*
 * Steps from a frame of the calling thread to that of its caller. libbus and the adapters use it.
 */
#ifndef LIBBUS_UNWIND_WALK_H
#define LIBBUS_UNWIND_WALK_H

#include "libbus/unwind/cfi.h"

enum {
    TBUS_MAX_FRAME_SIZE = 16 << 20
};

enum tbus_step {
    TBUS_STEP_TAKEN,
    TBUS_STEP_OUTERMOST,
    TBUS_STEP_IMPOSSIBLE,
};

struct tbus_walk {
    struct tbus_registers at;
    bool returns; /* pc is a return address, and the call before it is what counts */
    bool sp_unknown;
};

extern void *__libc_stack_end;

/* Whether a frame could reach from `sp` to `end`. A thread's own data tops its stack. */
static inline __attribute__((always_inline)) bool tbus_is_within_reach(uintptr_t sp, uintptr_t end,
                                                                       uintptr_t reach)
{
    uintptr_t size = end - sp;
    return size <= reach && end % sizeof end == 0 &&
           size <= (uintptr_t)__builtin_thread_pointer() - sp &&
           size <= (uintptr_t)__libc_stack_end - sp;
}

#pragma GCC visibility push(hidden)

/* Returns false if no loaded module has a rule for that address. */
bool tbus_find_rule(uintptr_t pc, struct tbus_frame_rule *rule);

/* `rule` gets the module's rule for the frame that was left, or zeros if none was followed. */
enum tbus_step tbus_walk_step(struct tbus_walk *walk, struct tbus_frame_rule *rule);

#pragma GCC visibility pop

#endif
