/*
 * A step follows the module's .eh_frame, or the frame pointer where there is no such table, or the
 * context that the kernel saved for a signal handler. Only the modules of live frames are touched,
 * and those cannot be unloaded.
 */
#include "libbus/unwind/walk.h"

#include "libbus/modules.h"

enum {
    MAX_GUESSED_FRAME_SIZE = 64 << 10
};

/* For code that has no rule, as a JIT's has not. */
static const struct tbus_frame_rule frame_pointer_rule = {
    {TBUS_DWARF_FP, .offset = 16}, {TBUS_SAVED_AT_CFA, -16}, {TBUS_SAVED_AT_CFA, -8}};

static uintptr_t restore(const struct tbus_saved_register *saved, uintptr_t cfa, uintptr_t fp,
                         uintptr_t current)
{
    if (saved->how != TBUS_SAVED_AT_CFA && saved->how != TBUS_SAVED_AT_FP)
        return saved->how == TBUS_SAVED_NOT ? current : 0;
    return *(const uintptr_t *)((saved->how == TBUS_SAVED_AT_FP ? fp : cfa) + saved->offset);
}

static enum tbus_step follow_rule(struct tbus_walk *walk, const struct tbus_frame_rule *rule,
                                  uintptr_t reach)
{
    struct tbus_registers *at = &walk->at;
    bool by_fp = rule->cfa.base == TBUS_DWARF_FP;
    bool needs_fp = by_fp || rule->fp.how == TBUS_SAVED_AT_FP;
    if ((!by_fp && rule->cfa.base != TBUS_DWARF_SP) ||
        (needs_fp && !tbus_is_within_reach(at->sp, at->fp, reach)))
        return TBUS_STEP_IMPOSSIBLE;
    uintptr_t cfa = (by_fp ? at->fp : at->sp) + rule->cfa.offset;
    if (rule->cfa.in_memory)
        cfa = *(const uintptr_t *)cfa + rule->cfa.addend;
    if (!tbus_is_within_reach(at->sp, cfa, reach))
        return TBUS_STEP_IMPOSSIBLE;

    *at = (struct tbus_registers){
        .pc = tbus_plain_address(restore(&rule->return_address, cfa, at->fp, at->link)),
        .sp = cfa,
        .fp = restore(&rule->fp, cfa, at->fp, at->fp),
    };
    walk->returns = true;
    return at->pc > 1 ? TBUS_STEP_TAKEN : TBUS_STEP_IMPOSSIBLE;
}

bool tbus_find_rule(uintptr_t pc, struct tbus_frame_rule *rule)
{
    struct dl_find_object module;
    return tbus_find_module(pc, &module) && tbus_cfi_find(module.dlfo_eh_frame, pc, rule);
}

enum tbus_step tbus_walk_step(struct tbus_walk *walk, struct tbus_frame_rule *rule)
{
    struct dl_find_object module;
    uintptr_t pc = walk->at.pc - walk->returns;
    bool in_module = tbus_find_module(pc, &module);
    *rule = (struct tbus_frame_rule){0};
    if (in_module && !walk->sp_unknown && tbus_returns_from_signal(walk->at.pc)) {
        const ucontext_t *context = (const void *)(walk->at.sp + TBUS_CONTEXT_OFFSET);
        *walk = (struct tbus_walk){.at = tbus_registers_of(context)};
        return TBUS_STEP_TAKEN;
    }
    /* Beyond a coroutine's base, the registers speak of another stack, which may be gone. */
    if (in_module && walk->returns && !tbus_returns_from_call(walk->at.pc))
        return TBUS_STEP_IMPOSSIBLE;
    bool has_rule = in_module && tbus_cfi_find(module.dlfo_eh_frame, pc, rule);
    if (has_rule && rule->return_address.how == TBUS_SAVED_LOST)
        return TBUS_STEP_OUTERMOST;
    if (has_rule && !walk->sp_unknown)
        return follow_rule(walk, rule, TBUS_MAX_FRAME_SIZE);
    walk->sp_unknown = !TBUS_FP_TELLS_SP;
    return follow_rule(walk, &frame_pointer_rule, MAX_GUESSED_FRAME_SIZE);
}
