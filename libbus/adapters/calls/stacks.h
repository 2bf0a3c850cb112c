/* The memory in which each thread keeps its open calls, and how a hook finds it. */
#ifndef LIBBUS_ADAPTERS_CALLS_STACKS_H
#define LIBBUS_ADAPTERS_CALLS_STACKS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

#define TBUS_HOT static inline __attribute__((always_inline))

/* For what may run before libc is ready, and so before a sanitizer's runtime is. */
#define TBUS_EARLY __attribute__((no_sanitize("address", "thread")))

enum tbus_call_flag {
    TBUS_CALL_INEXACT = 1 << 0,    /* `cfa` is only a lower bound */
    TBUS_CALL_IS_HANDLER = 1 << 1, /* of a signal */
    TBUS_CALL_CHANGES_STACK =
        1 << 2, /* the CFAs of the calls round it do not compare with its own */
    TBUS_CALL_HAS_ARGUMENT = 1 << 3,
    TBUS_CALL_READS_CLOCK = 1 << 4, /* the calls within it are the adapter's own */
};

/* A free slot has no CFA, function or id, so a signal handler leaves a half-made one alone. */
struct tbus_call {
    uintptr_t cfa; /* the canonical frame address: the caller's stack pointer at the call */
    uintptr_t sp, function, return_address;
    uint64_t id; /* 0 if its end is not to be reported */
    uint64_t start, argument;
    uint32_t hook_site;
    int16_t cpu;
    uint16_t flags;
};

struct tbus_call_stack {
    struct tbus_call *top;
    struct tbus_call *deepest; /* the last slot but one */
    uint64_t too_deep; /* calls that found no room, for all of which the very last slot stands */
    struct tbus_call_stack *next; /* of all that were ever made */
    _Atomic bool in_use;
    _Alignas(64) struct tbus_call slots[]; /* the first stays free */
};

/* From the thread pointer to each thread's pointer to its stack; 0 if that is not the way. */
extern _Atomic intptr_t tbus_call_stack_offset;

/* The calling thread's stack, if it is quick to find. Safe before libc has set the thread up. */
TBUS_HOT struct tbus_call_stack *tbus_call_stack_at_hand(void)
{
    /* Acquire: the partner is the release in tbus_call_stacks_start(). */
    intptr_t offset = atomic_load_explicit(&tbus_call_stack_offset, memory_order_acquire);
    if (__builtin_expect(offset == 0, 0))
        return 0;
#if defined(__x86_64__)
    /* Volatile, because a compiler would feel free to read the thread pointer before the test. */
    struct tbus_call_stack *stack;
    __asm__ volatile("mov %%fs:(%1), %0" : "=r"(stack) : "r"(offset));
    return stack;
#else
    return *(struct tbus_call_stack **)((char *)__builtin_thread_pointer() + offset);
#endif
}

/* NULL if the thread has none. With `make`, it gets one if it can, which is set-up. */
struct tbus_call_stack *tbus_call_stack_find(bool make);

/* Until this has succeeded no thread gets a stack. A thread that ends runs `thread_ends` first. */
bool tbus_call_stacks_start(void (*thread_ends)(struct tbus_call_stack *stack));

#pragma GCC visibility pop

#endif
