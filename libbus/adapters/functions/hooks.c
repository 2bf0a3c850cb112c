/*
 * libbus-functions: the hooks that -finstrument-functions calls.
 *
 * A hook is not told where its function's frame ends. The rule for that is in .eh_frame, and is
 * cached by the address that the hook returns to. The hooks never read the function's frame.
 */
#include "libbus/adapters/calls/calls.h"
#include "libbus/unwind/rule_cache.h"
#include "libbus/unwind/walk.h"

/* A plugin with the static adapter must call its own hooks, and not the empty ones of glibc. */
#ifdef TBUS_SHARED_LIBRARY
#define HOOK TBUS_EARLY __attribute__((visibility("default"), no_instrument_function))
#else
#define HOOK TBUS_EARLY __attribute__((visibility("protected"), no_instrument_function))
#endif

HOOK void __cyg_profile_func_enter(void *function, void *return_address);
HOOK void __cyg_profile_func_exit(void *function, void *return_address);

#if defined(__aarch64__) && defined(__clang__)
#define CALLERS_SP() ((uintptr_t)__builtin_sponentry())
#else
#define CALLERS_SP() ((uintptr_t)__builtin_dwarf_cfa())
#endif

/* The traced function's registers, from within a hook. */
#define CALLERS_REGISTERS()                                                \
    ((struct tbus_registers){.pc = (uintptr_t)__builtin_return_address(0), \
                             .sp = CALLERS_SP(),                           \
                             .fp = *(const uintptr_t *)__builtin_frame_address(0)})

/* A cached rule is the distance from the stack pointer to the CFA, with these in its low bits. */
enum {
    RULE_INEXACT = TBUS_CALL_INEXACT,
    RULE_FROM_FP = 1 << 1,
    RULE_FLAGS = RULE_INEXACT | RULE_FROM_FP,

    CACHE_SETS = 8192,
};

static struct tbus_cache_set cache[CACHE_SETS];

__attribute__((noinline)) static uint64_t find_rule(uintptr_t pc)
{
    struct tbus_frame_rule rule;
    bool found = tbus_find_rule(pc - 1, &rule);
    /* gcc keeps the CFA of a realigned frame in memory. Its frame pointer is as steady. */
    if (found && rule.cfa.in_memory && rule.cfa.base == TBUS_DWARF_FP)
        return 2 * sizeof pc | RULE_FROM_FP | RULE_INEXACT;
    if (found && !rule.cfa.in_memory && rule.cfa.offset > 0 && rule.cfa.base == TBUS_DWARF_FP)
        return (uint64_t)rule.cfa.offset | RULE_FROM_FP;
    if (found && !rule.cfa.in_memory && rule.cfa.offset > 0 && rule.cfa.base == TBUS_DWARF_SP)
        return (uint64_t)rule.cfa.offset;
    return sizeof pc | RULE_INEXACT;
}

TBUS_HOT struct tbus_cache_set *cache_set_of(uintptr_t pc)
{
    return &cache[tbus_cache_index(pc, CACHE_SETS)];
}

/* The function's id in the key keeps a plugin from getting the rules of the one before it. */
TBUS_HOT uint64_t cache_key_of(uintptr_t pc, uint64_t id)
{
    return pc ^ (id << 32 | id >> 32);
}

TBUS_HOT uint64_t rule_at(uintptr_t pc, uint64_t id)
{
    uint64_t rule = tbus_cache_get(cache_set_of(pc), cache_key_of(pc, id));
    if (__builtin_expect(rule == 0, 0)) {
        rule = find_rule(pc);
        tbus_cache_put(cache_set_of(pc), cache_key_of(pc, id), rule);
    }
    return rule;
}

TBUS_HOT uintptr_t cfa_by(uint64_t rule, const struct tbus_registers *at)
{
    return (rule & RULE_FROM_FP ? at->fp : at->sp) + (rule & ~(uint64_t)RULE_FLAGS);
}

TBUS_HOT struct tbus_call_entry entry_of(uintptr_t function, uintptr_t return_address, uint64_t id,
                                         uint64_t rule, const struct tbus_registers *at)
{
    return (struct tbus_call_entry){
        .function = function,
        .id = id,
        .cfa = cfa_by(rule, at),
        .sp = at->sp,
        .return_address = return_address,
        .hook_site = (uint32_t)at->pc,
        .flags = rule & RULE_INEXACT,
    };
}

TBUS_EARLY __attribute__((noinline)) static void
enter_slowly(uintptr_t function, uintptr_t return_address, uintptr_t pc, uintptr_t sp, uintptr_t fp)
{
    struct tbus_call_stack *stack = tbus_call_stack_at_hand();
    if (!stack && !(stack = tbus_call_stack_find(true)))
        return;
    const struct tbus_registers at = {.pc = pc, .sp = sp, .fp = fp};
    uint64_t id = tbus_calls_id(function);
    const struct tbus_call_entry entry =
        entry_of(function, return_address, id, rule_at(pc, id), &at);
    tbus_calls_enter(stack, &entry);
}

/* The usual case calls nothing but libbus, and that last, so it has few registers to save. */
void __cyg_profile_func_enter(void *function, void *return_address)
{
    struct tbus_call_stack *stack = tbus_call_stack_at_hand();
    struct tbus_registers at = CALLERS_REGISTERS();
    uint64_t id;
    if (__builtin_expect(stack && tbus_calls_known_id((uintptr_t)function, &id), 1)) {
        uint64_t rule = tbus_cache_get(cache_set_of(at.pc), cache_key_of(at.pc, id));
        const struct tbus_call_entry entry =
            entry_of((uintptr_t)function, (uintptr_t)return_address, id, rule, &at);
        if (__builtin_expect(rule && tbus_calls_would_nest(stack, &entry), 1)) {
            tbus_calls_push(stack, &entry, 0);
            return;
        }
    }
    enter_slowly((uintptr_t)function, (uintptr_t)return_address, at.pc, at.sp, at.fp);
}

TBUS_EARLY __attribute__((noinline)) static void
leave_slowly(uintptr_t function, uintptr_t return_address, uintptr_t pc, uintptr_t sp, uintptr_t fp)
{
    struct tbus_call_stack *stack = tbus_call_stack_find(false);
    if (!stack)
        return;
    const struct tbus_registers at = {.pc = pc, .sp = sp, .fp = fp};
    bool tail_called = pc == return_address;
    tbus_calls_leave(stack, function,
                     tail_called ? sp : cfa_by(rule_at(pc, tbus_calls_id(function)), &at));
}

void __cyg_profile_func_exit(void *function, void *return_address)
{
    struct tbus_call_stack *stack = tbus_call_stack_at_hand();
    struct tbus_registers at = CALLERS_REGISTERS();
    if (__builtin_expect(stack != NULL, 1)) {
        /* After a tail call to this hook the function's frame is gone already. */
        const struct tbus_call *top = stack->top;
        uintptr_t expected_sp = at.pc == (uintptr_t)return_address ? top->cfa : top->sp;
        if (__builtin_expect(top->function == (uintptr_t)function && at.sp == expected_sp, 1)) {
            tbus_calls_pop(stack, false);
            return;
        }
    }
    leave_slowly((uintptr_t)function, (uintptr_t)return_address, at.pc, at.sp, at.fp);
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
#ifdef TBUS_SHARED_LIBRARY
#define ALSO_AS_GLIBCS(name)                                       \
    __asm__(".globl glibc" name "\n.set glibc" name ", " name "\n" \
            ".symver glibc" name ", " name "@" GLIBC_VERSION "\n"  \
            ".symver " name ", " name "@@@TBUS_1.0")
ALSO_AS_GLIBCS("__cyg_profile_func_enter");
ALSO_AS_GLIBCS("__cyg_profile_func_exit");
#endif
