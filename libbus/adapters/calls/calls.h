/*
 * What the function adapters share: each thread's stack of open calls. It knows where on the real
 * stack each call stands, and so notices those that longjmp() or an exception has skipped.
 */
#ifndef LIBBUS_ADAPTERS_CALLS_CALLS_H
#define LIBBUS_ADAPTERS_CALLS_CALLS_H

#include <stdatomic.h>
#include <tracebus/bus.h>

#include "libbus/unwind/machine.h"

#pragma GCC visibility push(hidden)

#define TBUS_HOT static inline __attribute__((always_inline))

/* What a hook knows of a function that is being entered. */
struct tbus_arrival {
    uintptr_t function;
    uintptr_t place;          /* where its return address lies, or somewhat below */
    uintptr_t return_address; /* an inlined function has that of its host */
    uintptr_t visit;          /* equal for two arrivals only if the first has been left */
    const uint64_t *argument; /* or NULL */
};

/* A free slot has no place, function or id, so a signal handler leaves a half-made one alone. */
struct tbus_call {
    uintptr_t place, function, return_address, visit;
    uint64_t id; /* 0 if its end is not to be reported */
    uint64_t start, argument;
    int32_t cpu;
    bool has_argument;
    bool is_handler;
    bool changes_stack; /* the places of the calls round it do not compare with its own */
};

struct tbus_call_stack {
    struct tbus_call *top;  /* NULL until the first call; the outermost slot stays free */
    struct tbus_call *last; /* calls that find no room before it are only counted */
    uint64_t beyond;
};

struct tbus_call_sites {
    struct tbus_site *_Atomic begin; /* set last; NULL if calls are not traced */
    struct tbus_site *begin_with_argument, *end;
    struct tbus_site *span[2][2]; /* by argument, and by change of CPU */
    uint64_t min_ticks;
};

extern __thread struct tbus_call_stack tbus_calls __attribute__((tls_model("initial-exec")));
extern struct tbus_call_sites tbus_call_sites;

/* Opens the bus. Returns whether calls can be traced. */
bool tbus_calls_start(void);

/* Reads a duration from the environment, if it is there. A bad one is complained of. */
bool tbus_calls_setting(const char *variable, int64_t *nanoseconds);

/* The calls that are open on this thread will end unreported. */
void tbus_calls_disown(void);

void tbus_calls_enter_slowly(struct tbus_arrival arrival);
void tbus_calls_leave_slowly(uintptr_t function, uintptr_t sp, bool frame_is_gone);
void tbus_call_start_timing(struct tbus_call *call, const uint64_t *argument);
void tbus_call_end_timing(const struct tbus_call *call);

/* Whether the call stands further out than this address. A free slot always does. */
TBUS_HOT bool tbus_call_is_above(const struct tbus_call *call, uintptr_t address)
{
    return call->place - 1 >= address;
}

/* Returns the function's id, or 0 if the filter is against it. */
TBUS_HOT uint64_t tbus_calls_id(uintptr_t function)
{
    struct tbus_site *begin = atomic_load_explicit(&tbus_call_sites.begin, memory_order_relaxed);
    return __builtin_expect(tbus_is_on_(begin), 1) ? tbus_function_id((const void *)function) : 0;
}

TBUS_HOT void tbus_calls_emit_begin(uint64_t id, const uint64_t *argument)
{
    if (argument)
        tbus_emit_pair(tbus_call_sites.begin_with_argument, id, *argument);
    else
        tbus_emit_pair(atomic_load_explicit(&tbus_call_sites.begin, memory_order_relaxed), id, 0);
}

/*
 * A slot has its id from before the begin until after the end. A handler that jumps away in between
 * may so cause an end too many, which readers flag, but leaves no call open.
 */
TBUS_HOT void tbus_calls_push(const struct tbus_arrival *arrival, bool changes_stack)
{
    struct tbus_call *call = ++tbus_calls.top;
    atomic_signal_fence(memory_order_seq_cst);
    call->function = arrival->function;
    call->return_address = arrival->return_address;
    call->visit = arrival->visit;
    call->is_handler = tbus_returns_from_signal(arrival->return_address);
    call->changes_stack = changes_stack;
    atomic_signal_fence(memory_order_seq_cst);
    call->place = arrival->place;
    uint64_t id = tbus_calls_id(arrival->function);
    if (!id)
        return;
    if (__builtin_expect(tbus_call_sites.min_ticks != 0, 0)) {
        tbus_call_start_timing(call, arrival->argument);
        call->id = id;
    } else {
        call->id = id;
        tbus_calls_emit_begin(id, arrival->argument);
    }
}

TBUS_HOT void tbus_calls_pop(struct tbus_call *call)
{
    if (call->id && tbus_call_sites.min_ticks)
        tbus_call_end_timing(call);
    else if (call->id)
        tbus_emit_pair(tbus_call_sites.end, call->id, 0);
    call->id = 0;
    atomic_signal_fence(memory_order_seq_cst);
    call->place = call->function = 0;
    atomic_signal_fence(memory_order_seq_cst);
    tbus_calls.top = call - 1;
}

TBUS_HOT void tbus_calls_enter(struct tbus_arrival arrival)
{
    struct tbus_call *top = tbus_calls.top;
    if (__builtin_expect(top < tbus_calls.last && tbus_call_is_above(top, arrival.place), 1))
        tbus_calls_push(&arrival, false);
    else
        tbus_calls_enter_slowly(arrival);
}

/* Nothing below `sp` is in use any more. That may include the function's own frame. */
TBUS_HOT void tbus_calls_leave(uintptr_t function, uintptr_t sp, bool frame_is_gone)
{
    struct tbus_call *top = tbus_calls.top;
    if (__builtin_expect(top && top->function == function &&
                             (frame_is_gone ? tbus_call_is_above(top - 1, sp - 1)
                                            : tbus_call_is_above(top, sp - 1)),
                         1))
        tbus_calls_pop(top);
    else if (top)
        tbus_calls_leave_slowly(function, sp, frame_is_gone);
}

#pragma GCC visibility pop

#endif
