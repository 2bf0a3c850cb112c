/* libbus-xray: the handlers. They run between two instructions of the traced function. */
#include <stdlib.h>

#include "libbus/adapters/xray/vectors.h"
#include "libbus/adapters/xray/xray.h"

static uintptr_t *functions; /* by XRay's id; asking XRay takes a lock */
static int32_t function_count;
static uintptr_t trampoline_size[XRAY_EVENT_COUNT]; /* from a handler's CFA to the return address */
static struct vector_unit vectors;
static __thread uint32_t patchings_seen __attribute__((tls_model("initial-exec")));

TBUS_HOT void enter(struct tbus_call_stack *stack, uintptr_t function, uintptr_t cfa,
                    const uint64_t *argument)
{
    const struct tbus_call_entry entry = {
        .function = function,
        .id = tbus_calls_id(function),
        .cfa = cfa,
        .return_address = ((const uintptr_t *)cfa)[-1],
        .argument = argument,
    };
    if (__builtin_expect(tbus_calls_would_nest(stack, &entry), 1))
        tbus_calls_push(stack, &entry, 0);
    else
        tbus_calls_enter(stack, &entry);
}

TBUS_HOT void trace(uintptr_t function, enum xray_event event, uintptr_t cfa,
                    const uint64_t *argument)
{
    struct tbus_call_stack *stack = tbus_call_stack_at_hand();
    if (__builtin_expect(!stack, 0) && !(stack = tbus_call_stack_find(true)))
        return;
    uint32_t patchings = atomic_load_explicit(&tbus_xray_patchings, memory_order_relaxed);
    if (__builtin_expect(patchings != patchings_seen, 0)) {
        tbus_calls_disown();
        patchings_seen = patchings;
    }
    if (event != XRAY_EXIT && event != XRAY_TAIL_EXIT)
        enter(stack, function, cfa, argument);
    else if (__builtin_expect(stack->top->function == function && stack->top->cfa == cfa, 1))
        tbus_calls_pop(stack, false);
    else
        tbus_calls_leave(stack, function, cfa);
}

/* The trampolines save only 128 bits of each vector, and libc's string functions clear the rest. */
__attribute__((noinline)) static void trace_keeping_vectors(uintptr_t function,
                                                            enum xray_event event, uintptr_t cfa,
                                                            const uint64_t *argument)
{
    struct saved_vectors saved;
    vectors_save(&vectors, &saved);
    trace(function, event, cfa, argument);
    vectors_restore(&vectors, &saved);
}

TBUS_HOT void dispatch(int32_t id, enum xray_event event, void *own_cfa, const uint64_t *argument)
{
    if (id < 1 || id > function_count || event >= XRAY_EVENT_COUNT)
        return;
    uintptr_t cfa = (uintptr_t)own_cfa + trampoline_size[event] + sizeof(uintptr_t);
    if (vectors_are_wide(&vectors))
        trace_keeping_vectors(functions[id], event, cfa, argument);
    else
        trace(functions[id], event, cfa, argument);
}

static void handle(int32_t id, enum xray_event event)
{
    dispatch(id, event, __builtin_dwarf_cfa(), NULL);
}

static void handle_with_argument(int32_t id, enum xray_event event, uint64_t argument)
{
    dispatch(id, XRAY_ENTRY_WITH_ARGUMENT, __builtin_dwarf_cfa(), &argument);
}

static volatile uintptr_t probed_cfa;

__attribute__((noinline)) static void probe(void)
{
    probed_cfa = (uintptr_t)__builtin_dwarf_cfa();
}

/* The trampolines' frames differ between releases, so each is run once and measured. */
static void measure_trampolines(void)
{
    static void (*const trampolines[])(void) = {__xray_FunctionEntry, __xray_FunctionExit,
                                                __xray_FunctionTailExit, __xray_ArgLoggerEntry};
    __xray_set_handler((void (*)(int32_t, enum xray_event))probe);
    __xray_set_handler_arg1((void (*)(int32_t, enum xray_event, uint64_t))probe);
    probe();
    uintptr_t sp = probed_cfa;
    for (int event = 0; event < XRAY_EVENT_COUNT; event++) {
        trampolines[event]();
        /* A sled calls the others, but jumps to this one in place of returning. */
        trampoline_size[event] = sp - probed_cfa - (event == XRAY_EXIT ? sizeof sp : 0);
    }
}

bool tbus_xray_install_handlers(void)
{
    function_count = (int32_t)__xray_max_function_id();
    functions = function_count ? calloc((size_t)function_count + 1, sizeof *functions) : NULL;
    if (!functions)
        return false;
    for (int32_t id = 1; id <= function_count; id++)
        functions[id] = __xray_function_address(id);
    vectors = vectors_detect();
    measure_trampolines();
    return __xray_set_handler(handle) && __xray_set_handler_arg1(handle_with_argument);
}
