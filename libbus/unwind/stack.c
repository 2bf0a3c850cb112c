/*
 * Stack events. The stack is walked here and not copied for the reader, so that an event holds
 * nothing but code ids, and only the modules of live frames are touched: those cannot be unloaded.
 */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/code.h"
#include "libbus/modules.h"
#include "libbus/state.h"
#include "libbus/unwind/cfi.h"

enum {
    MAX_FRAME_SIZE = 16 << 20,
    MAX_GUESSED_FRAME_SIZE = 64 << 10,
    MAX_OWN_FRAMES = 8, /* of libbus, between the walk and the caller */
};

enum step {
    STEP_TAKEN,
    STEP_OUTERMOST,
    STEP_IMPOSSIBLE,
};

struct walk {
    struct tbus_registers at;
    bool returns; /* pc is a return address, and the call before it is what counts */
    bool sp_unknown;
};

extern void *__libc_stack_end;

/* For code that has no rule, as a JIT's has not. */
static const struct tbus_frame_rule frame_pointer_rule = {
    {TBUS_DWARF_FP, .offset = 16}, {TBUS_SAVED_AT_CFA, -16}, {TBUS_SAVED_AT_CFA, -8}};

/* Whether a frame could reach from `sp` to there. A thread's descriptor tops its stack. */
static bool is_within_reach(uintptr_t sp, uintptr_t end, uintptr_t reach)
{
    uintptr_t size = end - sp;
    return size <= reach && end % sizeof end == 0 && size <= (uintptr_t)pthread_self() - sp &&
           size <= (uintptr_t)__libc_stack_end - sp;
}

static uintptr_t restore(const struct tbus_saved_register *saved, uintptr_t cfa, uintptr_t fp,
                         uintptr_t current)
{
    if (saved->how != TBUS_SAVED_AT_CFA && saved->how != TBUS_SAVED_AT_FP)
        return saved->how == TBUS_SAVED_NOT ? current : 0;
    return *(const uintptr_t *)((saved->how == TBUS_SAVED_AT_FP ? fp : cfa) + saved->offset);
}

static enum step follow_rule(struct walk *walk, const struct tbus_frame_rule *rule, uintptr_t reach)
{
    struct tbus_registers *at = &walk->at;
    bool by_fp = rule->cfa.base == TBUS_DWARF_FP;
    bool needs_fp = by_fp || rule->fp.how == TBUS_SAVED_AT_FP;
    if ((!by_fp && rule->cfa.base != TBUS_DWARF_SP) ||
        (needs_fp && !is_within_reach(at->sp, at->fp, reach)))
        return STEP_IMPOSSIBLE;
    uintptr_t cfa = (by_fp ? at->fp : at->sp) + rule->cfa.offset;
    if (rule->cfa.in_memory)
        cfa = *(const uintptr_t *)cfa + rule->cfa.addend;
    if (!is_within_reach(at->sp, cfa, reach))
        return STEP_IMPOSSIBLE;

    *at = (struct tbus_registers){
        .pc = tbus_plain_address(restore(&rule->return_address, cfa, at->fp, at->link)),
        .sp = cfa,
        .fp = restore(&rule->fp, cfa, at->fp, at->fp),
    };
    walk->returns = true;
    return at->pc > 1 ? STEP_TAKEN : STEP_IMPOSSIBLE;
}

static enum step step(struct walk *walk)
{
    struct dl_find_object module;
    struct tbus_frame_rule rule;
    uintptr_t pc = walk->at.pc - walk->returns;
    bool in_module = tbus_find_module(pc, &module);
    if (in_module && !walk->sp_unknown && tbus_returns_from_signal(walk->at.pc)) {
        *walk = (struct walk){tbus_registers_of((void *)(walk->at.sp + TBUS_CONTEXT_OFFSET))};
        return STEP_TAKEN;
    }
    /* Beyond a coroutine's base, the registers speak of another stack, which may be gone. */
    if (in_module && walk->returns && !tbus_returns_from_call(walk->at.pc))
        return STEP_IMPOSSIBLE;
    bool has_rule = in_module && tbus_cfi_find(module.dlfo_eh_frame, pc, &rule);
    if (has_rule && rule.return_address.how == TBUS_SAVED_LOST)
        return STEP_OUTERMOST;
    if (has_rule && !walk->sp_unknown)
        return follow_rule(walk, &rule, MAX_FRAME_SIZE);
    walk->sp_unknown = !TBUS_FP_TELLS_SP;
    return follow_rule(walk, &frame_pointer_rule, MAX_GUESSED_FRAME_SIZE);
}

static uint64_t emit_walk(struct tbus_site *site, const struct tbus_value *given, struct walk *walk)
{
    uint64_t ids[TBUS_MAX_STACK_DEPTH + 1];
    size_t count = 0;
    enum step last;
    do {
        ids[count++] = tbus_function_id((const void *)(walk->at.pc - walk->returns));
        last = step(walk);
    } while (last == STEP_TAKEN && count < TBUS_MAX_STACK_DEPTH);
    if (last != STEP_OUTERMOST)
        ids[count++] = TBUS_STACK_CUT;

    struct tbus_value values[TBUS_MAX_WORDS];
    if (given)
        memcpy(values, given, site->field_count * sizeof *values);
    values[0] = (struct tbus_value){(uintptr_t)ids, count * sizeof *ids};
    return tbus_emit_anyhow(site, 0, given || site->field_count == 1 ? values : NULL);
}

uint64_t tbus_emit_stack(struct tbus_site *site, const struct tbus_value *values,
                         const void *caller)
{
    if (!tbus_enabled(site))
        return 0;
    struct walk walk = {0};
    tbus_read_registers(&walk.at);
    for (int i = 0; i < MAX_OWN_FRAMES && walk.at.pc != (uintptr_t)caller; i++)
        if (step(&walk) != STEP_TAKEN)
            break;
    /* With no table even for libbus itself, the caller is all that is known. */
    if (walk.at.pc != (uintptr_t)caller)
        walk = (struct walk){{(uintptr_t)caller, walk.at.sp}, .returns = true, .sp_unknown = true};
    return emit_walk(site, values, &walk);
}

static void answer_request(int number, siginfo_t *details, void *context)
{
    static const struct tbus_field operand = {"stack", TBUS_TYPE_BYTES};
    static struct tbus_site site = {
        &tbus_program.closed_gate, "stack.requested", "", &operand, 0, TBUS_KIND_STACK, 1};
    if (tbus_enabled(&site))
        emit_walk(&site, NULL, &(struct walk){tbus_registers_of(context)});
}

int tbus_request_stack(int tid, int signal_number)
{
    int saved_errno = errno, error = 0;
    struct sigaction ours = {.sa_sigaction = answer_request, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct sigaction before;
    if (atomic_load(&tbus_program.opens) == 0)
        error = -ENOTCONN;
    else if (sigaction(signal_number, NULL, &before) != 0)
        error = -EINVAL;
    else if (before.sa_handler != SIG_DFL && before.sa_sigaction != answer_request)
        error = -EBUSY;
    else if (sigaction(signal_number, &ours, NULL) != 0 ||
             tgkill(getpid(), tid, signal_number) != 0)
        error = -errno;
    errno = saved_errno;
    return error;
}
