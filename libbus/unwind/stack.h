/* Turns the calling thread's stack into code ids, as a stack event holds them. */
#ifndef LIBBUS_UNWIND_STACK_H
#define LIBBUS_UNWIND_STACK_H

#include <stddef.h>
#include <ucontext.h>

#include "common/code.h"

#pragma GCC visibility push(hidden)

/* Both fill `ids`, which has room for TBUS_MAX_STACK_DEPTH + 1, and return how many there are. */

/* From the frame that `caller`, a return address into the program, belongs to. */
size_t tbus_walk_caller(const void *caller, uint64_t *ids);

/* From the instruction that a signal interrupted. */
size_t tbus_walk_context(const ucontext_t *context, uint64_t *ids);

#pragma GCC visibility pop

#endif
