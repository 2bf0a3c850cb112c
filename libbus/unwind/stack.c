/*
 * The stack is walked here and not copied for the reader, so that an event holds only code ids.
 *
 * Nearly every frame has a simple rule: its caller's stack pointer is a constant above the stack or
 * frame pointer, and the return address and the frame pointer lie at fixed places below that. Such
 * rules are cached by code id. An id names a build and not an address, so a rule stays right when
 * another plugin takes the place of its own. All other frames take the general step every time.
 */
#include "libbus/unwind/stack.h"

#include "libbus/modules.h"
#include "libbus/state.h"
#include "libbus/unwind/rule_cache.h"
#include "libbus/unwind/walk.h"

enum {
    MAX_OWN_FRAMES = 8, /* of libbus, between the walk and the caller */
    CACHE_SETS = 1024,
};

union simple_rule {
    uint64_t bits; /* 0 if there is none */
    struct {
        bool outermost : 1;
        bool by_fp : 1;
        int64_t cfa_offset : 26;
        int64_t fp_offset : 18; /* from the CFA; 0 if the register is not saved */
        int64_t return_offset : 18;
    };
};

static struct tbus_cache_set cache[CACHE_SETS];

static union simple_rule simplify(const struct tbus_frame_rule *rule)
{
    if (rule->return_address.how == TBUS_SAVED_LOST)
        return (union simple_rule){.outermost = true};
    union simple_rule simple = {
        .by_fp = rule->cfa.base == TBUS_DWARF_FP,
        .cfa_offset = rule->cfa.offset,
        .fp_offset = rule->fp.offset,
        .return_offset = rule->return_address.offset,
    };
    bool fits = simple.cfa_offset == rule->cfa.offset && simple.fp_offset == rule->fp.offset &&
                simple.return_offset == rule->return_address.offset;
    bool plain = (simple.by_fp || rule->cfa.base == TBUS_DWARF_SP) && !rule->cfa.in_memory &&
                 rule->return_address.how == TBUS_SAVED_AT_CFA &&
                 (rule->fp.how == TBUS_SAVED_AT_CFA || rule->fp.how == TBUS_SAVED_NOT);
    return fits && plain ? simple : (union simple_rule){0};
}

__attribute__((noinline)) static enum tbus_step step_and_remember(struct tbus_walk *walk,
                                                                  uint64_t id)
{
    struct tbus_frame_rule rule;
    uintptr_t pc = walk->at.pc - walk->returns;
    enum tbus_step step = tbus_walk_step(walk, &rule);
    union simple_rule simple = simplify(&rule);
    if (simple.bits && tbus_code_module(id) && tbus_module_is_one_build(pc))
        tbus_cache_put(&cache[tbus_cache_index(id, CACHE_SETS)], id, simple.bits);
    return step;
}

static inline enum tbus_step step_from(struct tbus_walk *walk, uint64_t id)
{
    union simple_rule rule = {tbus_cache_get(&cache[tbus_cache_index(id, CACHE_SETS)], id)};
    if (rule.outermost)
        return TBUS_STEP_OUTERMOST;
    struct tbus_registers *at = &walk->at;
    uintptr_t base = rule.by_fp ? at->fp : at->sp, cfa = base + (uintptr_t)rule.cfa_offset;
    if (!rule.bits || walk->sp_unknown || base < at->sp ||
        !tbus_is_within_reach(at->sp, cfa, TBUS_MAX_FRAME_SIZE))
        return step_and_remember(walk, id);
    at->sp = cfa;
    at->pc = tbus_plain_address(*(const uintptr_t *)(cfa + (uintptr_t)rule.return_offset));
    if (rule.fp_offset)
        at->fp = *(const uintptr_t *)(cfa + (uintptr_t)rule.fp_offset);
    at->link = 0;
    walk->returns = true;
    return at->pc > 1 ? TBUS_STEP_TAKEN : TBUS_STEP_IMPOSSIBLE;
}

/* Leaves out the frames before the one that returns to `first`. Returns 0 if none does. */
static size_t collect_ids(struct tbus_walk *walk, uintptr_t first, uint64_t *ids)
{
    size_t count = 0, skipped = 0;
    enum tbus_step step;
    do {
        uint64_t id = tbus_code_id(walk->at.pc - walk->returns);
        if (count > 0 || walk->at.pc == first)
            ids[count++] = id;
        else if (++skipped > MAX_OWN_FRAMES)
            break;
        step = step_from(walk, id);
    } while (step == TBUS_STEP_TAKEN && count < TBUS_MAX_STACK_DEPTH);
    if (count > 0 && step != TBUS_STEP_OUTERMOST)
        ids[count++] = TBUS_STACK_CUT;
    return count;
}

size_t tbus_walk_caller(const void *caller, uint64_t *ids)
{
    struct tbus_walk walk = {0};
    tbus_read_registers(&walk.at);
    size_t count = collect_ids(&walk, (uintptr_t)caller, ids);
    if (count > 0)
        return count;
    /* With no table even for libbus itself, the caller is all that is known. */
    ids[0] = tbus_code_id((uintptr_t)caller - 1);
    ids[1] = TBUS_STACK_CUT;
    return 2;
}

size_t tbus_walk_context(const ucontext_t *context, uint64_t *ids)
{
    struct tbus_walk walk = {.at = tbus_registers_of(context)};
    return collect_ids(&walk, walk.at.pc, ids);
}
