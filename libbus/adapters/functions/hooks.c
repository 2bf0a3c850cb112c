/* libbus-functions: the hooks that -finstrument-functions calls. */
#include "libbus/adapters/calls/calls.h"

enum {
    MAX_SEARCH = 64 /* words */
};

#define HOOK __attribute__((visibility("default"), no_instrument_function, no_sanitize_address))

HOOK void __cyg_profile_func_enter(void *function, void *return_address);
HOOK void __cyg_profile_func_exit(void *function, void *return_address);

#if defined(__aarch64__) && defined(__clang__)
#define CALLERS_SP() ((uintptr_t *)__builtin_sponentry())
#else
#define CALLERS_SP() ((uintptr_t *)__builtin_dwarf_cfa())
#endif

void __cyg_profile_func_enter(void *function, void *return_address)
{
    /* The stack pointer varies with the frame's size. The return address marks its fixed end. */
    const uintptr_t *sp = CALLERS_SP(), *place = sp;
    while (tbus_plain_address(*place) != (uintptr_t)return_address && place < sp + MAX_SEARCH)
        place++;
    uintptr_t visit = (uintptr_t)__builtin_return_address(0) ^ (uintptr_t)sp << 24;
    tbus_calls_enter((struct tbus_arrival){(uintptr_t)function, (uintptr_t)place,
                                           (uintptr_t)return_address, visit});
}

void __cyg_profile_func_exit(void *function, void *return_address)
{
    bool tail_called = __builtin_return_address(0) == return_address;
    tbus_calls_leave((uintptr_t)function, (uintptr_t)CALLERS_SP(), tail_called);
}

__attribute__((constructor(102))) static void start(void)
{
    tbus_calls_start();
}

/*
 * glibc has empty hooks. A program that was linked against those asks for glibc's version, and
 * gets ours through LD_PRELOAD. A plugin that was linked against ours asks for our version, and
 * so gets it although its host has loaded glibc first.
 */
#ifdef GLIBC_VERSION
#define ALSO_AS_GLIBCS(name)                                       \
    __asm__(".globl glibc" name "\n.set glibc" name ", " name "\n" \
            ".symver glibc" name ", " name "@" GLIBC_VERSION "\n"  \
            ".symver " name ", " name "@@@TBUS_1.0")
ALSO_AS_GLIBCS("__cyg_profile_func_enter");
ALSO_AS_GLIBCS("__cyg_profile_func_exit");
#endif
