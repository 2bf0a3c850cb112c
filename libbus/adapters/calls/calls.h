/*
 * What the function adapters share: each thread's stack of open calls.
 *
 * A call is known by its CFA, the caller's stack pointer at the call. Stacks grow down, so a callee
 * has a lower CFA than its caller, and an inlined function the same one. When a call begins or ends
 * at or above the CFA of open calls, those have been left without a return: by longjmp(), by an
 * exception or by a switch of stacks. When that happened is unknown, so they end as cut short.
 *
 * A skipped call is noticed late, at worst when the caller of setjmp() returns, in three cases: in
 * code without .eh_frame, when the next call comes through the same function pointer call, and
 * after a jump from an alternate stack that lies above the thread's own.
 *
 * A signal handler may run its own hooks between any two instructions of these. The fences keep
 * the stack consistent for it, and cost nothing.
 */
#ifndef LIBBUS_ADAPTERS_CALLS_CALLS_H
#define LIBBUS_ADAPTERS_CALLS_CALLS_H

#include <tracebus/bus.h>

#include "libbus/adapters/calls/stacks.h"
#include "libbus/unwind/machine.h"
#include "shm/layout.h"

#pragma GCC visibility push(hidden)

/* What a hook knows of a function that is being entered. */
struct tbus_call_entry {
    uintptr_t function;
    uint64_t id; /* 0 if the filter is against it */
    uintptr_t cfa, sp;
    uintptr_t return_address; /* an inlined function has that of its host */
    uint32_t hook_site;       /* tells an inlined function from a new call of its host */
    uint16_t flags;           /* TBUS_CALL_INEXACT or 0 */
    const uint64_t *argument; /* or NULL */
};

struct tbus_call_sites {
    struct tbus_site *begin[2];      /* by argument */
    struct tbus_site *end[2];        /* by cut short */
    struct tbus_site *span[2][2][2]; /* by argument, change of CPU, and cut short */
    uint64_t min_ticks;
};

/* The executable's code. Its ids never change, so libbus need not be asked for each. */
struct tbus_program_code {
    uintptr_t start, size;
    uint64_t shift; /* from an address to its id */
};

extern struct tbus_call_sites tbus_call_sites;
extern struct tbus_program_code tbus_program_code;

/* Opens the bus. Returns whether calls can be traced. */
bool tbus_calls_start(void);

/* Reads a duration from the environment, if it is there. A bad one is complained of. */
bool tbus_calls_setting(const char *variable, int64_t *nanoseconds);

/* The calls that are open on this thread will end unreported. */
void tbus_calls_disown(void);

/* These two take any call. The inline functions below take one that simply nests. */
void tbus_calls_enter(struct tbus_call_stack *stack, const struct tbus_call_entry *entry);
void tbus_calls_leave(struct tbus_call_stack *stack, uintptr_t function, uintptr_t cfa);

void tbus_call_start_timing(struct tbus_call *call, uint64_t id);
void tbus_call_end_timing(struct tbus_call *call, bool cut_short);

/* Whether the call stands further out than this CFA. A free slot always does. */
TBUS_HOT bool tbus_call_is_above(const struct tbus_call *call, uintptr_t cfa)
{
    return call->cfa - 1 >= cfa;
}

TBUS_HOT bool tbus_calls_have_room(const struct tbus_call_stack *stack)
{
    return stack->top < stack->deepest;
}

/* Whether the new call may have been inlined into the frame of this one. */
TBUS_HOT bool tbus_call_may_be_host(const struct tbus_call *call,
                                    const struct tbus_call_entry *entry)
{
    return call->return_address == entry->return_address && call->hook_site != entry->hook_site;
}

/* Whether the new call can be pushed as it is. */
TBUS_HOT bool tbus_calls_would_nest(const struct tbus_call_stack *stack,
                                    const struct tbus_call_entry *entry)
{
    const struct tbus_call *call = stack->top;
    while (call->cfa == entry->cfa && tbus_call_may_be_host(call, entry))
        call--;
    return tbus_calls_have_room(stack) && tbus_call_is_above(call, entry->cfa);
}

/* Gives the function's id, or 0 if the filter is against it. Returns false if libbus must say. */
TBUS_HOT bool tbus_calls_known_id(uintptr_t function, uint64_t *id)
{
    /* Acquire: the partner is the release in point_at(). */
    const uint32_t *gate = __atomic_load_n(&tbus_call_sites.begin[false]->gate, __ATOMIC_ACQUIRE);
    uint32_t state = __atomic_load_n(gate, __ATOMIC_RELAXED);
    if (__builtin_expect(state <= TBUS_GATE_OFF, 0)) {
        *id = 0;
        return state == TBUS_GATE_OFF;
    }
    *id = function + tbus_program_code.shift;
    return function - tbus_program_code.start < tbus_program_code.size;
}

TBUS_HOT uint64_t tbus_calls_id(uintptr_t function)
{
    uint64_t id;
    if (tbus_calls_known_id(function, &id))
        return id;
    return tbus_is_on_(tbus_call_sites.begin[false]) ? tbus_function_id((const void *)function) : 0;
}

TBUS_HOT void tbus_calls_emit_begin(const struct tbus_call_entry *entry)
{
    if (entry->argument)
        tbus_emit_pair(tbus_call_sites.begin[true], entry->id, *entry->argument);
    else
        tbus_emit_pair(tbus_call_sites.begin[false], entry->id, 0);
}

/*
 * A slot has its id from before the begin until after the end. A handler that jumps away in between
 * may so cause an end too many, which readers flag, but leaves no call open.
 */
TBUS_HOT void tbus_calls_push(struct tbus_call_stack *stack, const struct tbus_call_entry *entry,
                              uint16_t flags)
{
    struct tbus_call *call = ++stack->top;
    atomic_signal_fence(memory_order_seq_cst);
    flags |= entry->flags;
    if (__builtin_expect(tbus_returns_from_signal(entry->return_address), 0))
        flags |= TBUS_CALL_IS_HANDLER;
    if (entry->argument) {
        flags |= TBUS_CALL_HAS_ARGUMENT;
        call->argument = *entry->argument;
    }
    call->flags = flags;
    call->function = entry->function;
    call->sp = entry->sp;
    call->return_address = entry->return_address;
    call->hook_site = entry->hook_site;
    atomic_signal_fence(memory_order_seq_cst);
    call->cfa = entry->cfa;
    if (!entry->id)
        return;
    if (__builtin_expect(tbus_call_sites.min_ticks != 0, 0)) {
        tbus_call_start_timing(call, entry->id);
    } else {
        call->id = entry->id;
        tbus_calls_emit_begin(entry);
    }
}

TBUS_HOT void tbus_calls_pop(struct tbus_call_stack *stack, bool cut_short)
{
    struct tbus_call *call = stack->top;
    if (call->id && __builtin_expect(tbus_call_sites.min_ticks != 0, 0))
        tbus_call_end_timing(call, cut_short);
    else if (call->id)
        tbus_emit_pair(tbus_call_sites.end[cut_short], call->id, cut_short);
    call->id = 0;
    atomic_signal_fence(memory_order_seq_cst);
    call->cfa = call->function = 0;
    atomic_signal_fence(memory_order_seq_cst);
    stack->top = call - 1;
}

#pragma GCC visibility pop

#endif
