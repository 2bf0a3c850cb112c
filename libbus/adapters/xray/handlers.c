/* libbus-xray: the handlers. They run between two instructions of the traced function. */
#include <stdlib.h>

#include "libbus/adapters/xray/vectors.h"
#include "libbus/adapters/xray/xray.h"

static uintptr_t *functions; /* by XRay's id; asking XRay takes a lock */
static int32_t function_count;
static uintptr_t trampoline_size[XRAY_EVENT_COUNT]; /* from a handler's CFA to the return address */
static struct vector_unit vectors;
static __thread uint32_t patchings_seen __attribute__((tls_model("initial-exec")));

TBUS_HOT void trace(uintptr_t function, enum xray_event event, uintptr_t place,
                    const uint64_t *argument)
{
    uint32_t patchings = atomic_load_explicit(&tbus_xray_patchings, memory_order_relaxed);
    if (__builtin_expect(patchings != patchings_seen, 0)) {
        tbus_calls_disown();
        patchings_seen = patchings;
    }
    if (event == XRAY_EXIT || event == XRAY_TAIL_EXIT)
        tbus_calls_leave(function, place + sizeof place, true);
    else
        tbus_calls_enter(
            (struct tbus_arrival){function, place, *(uintptr_t *)place, place, argument});
}

/* The trampolines save only 128 bits of each vector, and libc's string functions clear the rest. */
__attribute__((noinline)) static void trace_among_vectors(uintptr_t function, enum xray_event event,
                                                          uintptr_t place, const uint64_t *argument)
{
    struct saved_vectors saved;
    vectors_save(&vectors, &saved);
    trace(function, event, place, argument);
    vectors_restore(&vectors, &saved);
}

TBUS_HOT void dispatch(int32_t id, enum xray_event event, void *cfa, const uint64_t *argument)
{
    if (id < 1 || id > function_count || event >= XRAY_EVENT_COUNT)
        return;
    uintptr_t place = (uintptr_t)cfa + trampoline_size[event];
    if (vectors_are_wide(&vectors))
        trace_among_vectors(functions[id], event, place, argument);
    else
        trace(functions[id], event, place, argument);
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
    vectors = vectors_survey();
    measure_trampolines();
    return __xray_set_handler(handle) && __xray_set_handler_arg1(handle_with_argument);
}
