/* XRay's runtime, whose own header is for C++ only, and what the adapter's two halves share. */
#ifndef LIBBUS_ADAPTERS_XRAY_XRAY_H
#define LIBBUS_ADAPTERS_XRAY_XRAY_H

#include "libbus/adapters/calls/calls.h"

enum xray_event {
    XRAY_ENTRY = 0,
    XRAY_EXIT = 1,
    XRAY_TAIL_EXIT = 2, /* comes before the callee's entry, and in place of the exit */
    XRAY_ENTRY_WITH_ARGUMENT = 3,
    XRAY_EVENT_COUNT
};

int __xray_set_handler(void (*handler)(int32_t function, enum xray_event event));
int __xray_set_handler_arg1(void (*handler)(int32_t function, enum xray_event event, uint64_t));
int __xray_patch(void);
int __xray_unpatch(void);
uintptr_t __xray_function_address(int32_t function);
size_t __xray_max_function_id(void);

/* The trampolines that patched sleds lead to. */
void __xray_FunctionEntry(void);
void __xray_FunctionExit(void);
void __xray_FunctionTailExit(void);
void __xray_ArgLoggerEntry(void);

/* How often the sleds have been patched. Calls may have ended unseen in between. */
extern _Atomic uint32_t tbus_xray_patchings;

bool tbus_xray_install_handlers(void);

/* A constructor. Nothing else refers to the adapter, so the linker is told to ask for this. */
void tbus_xray_start(void);

#endif
