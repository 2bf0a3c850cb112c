/*
 * The kernel single-steps a probed ret, which in a virtual machine costs ten times as much as a
 * jump, which it emulates. An epilogue is here the run of brief instructions that ends in a ret. If
 * every way into it is a jump, the probes go on those jumps instead. A conditional one fires
 * whichever way it goes, so its hit has the flags, and it is not used if it is part of a loop.
 */
#include "writerd/probes/epilogue.h"

enum {
    MOST_BRANCHES = 6, /* of one function, since a call may pass them all */
};

struct epilogue_search {
    const struct decoded_code *code;
    bool has_unknown_jumps;
    size_t branches;
    struct probe_points *points;
};

static bool falls_through(const struct instruction *at)
{
    return at->control != CONTROL_JUMP && at->control != CONTROL_RETURN;
}

static const struct instruction *jump_target(const struct decoded_code *code,
                                             const struct instruction *at)
{
    bool jumps = at->control == CONTROL_JUMP || at->control == CONTROL_BRANCH;
    return jumps ? decoded_instruction_at(code, at->file, at->target) : NULL;
}

static bool is_in_loop(const struct decoded_code *code, const struct instruction *branch)
{
    const struct instruction *all = code->instructions.items, *end = all + code->instructions.count;
    bool *reached = xcalloc(code->instructions.count, sizeof *reached);
    ARRAY(const struct instruction *) pending = {0};
    *array_push(&pending) = branch;
    while (pending.count > 0) {
        const struct instruction *at = pending.items[--pending.count];
        bool goes_on = falls_through(at) && at + 1 < end && !at[1].is_first;
        const struct instruction *next[] = {goes_on ? at + 1 : NULL, jump_target(code, at)};
        for (size_t i = 0; i < ARRAY_SIZE(next); i++) {
            if (next[i] && !reached[next[i] - all]) {
                reached[next[i] - all] = true;
                *array_push(&pending) = next[i];
            }
        }
    }
    bool is_reached = reached[branch - all];
    free(reached);
    free(pending.items);
    return is_reached;
}

static bool add_end(struct epilogue_search *search, const struct instruction *at,
                    unsigned condition)
{
    struct probe_point *point = array_push(&search->points->list);
    *point = point_on(at, PROBE_END);
    point->condition = condition;
    return at->can_probe && elf_file_return_slot(at->file, at->address, &point->slot);
}

static bool add_jump(struct epilogue_search *search, const struct instruction *jump, bool is_taken)
{
    /* A switch may lead into an epilogue too, though never past the stack protector. */
    if (!jump->is_emulated || (search->has_unknown_jumps && !jump->checks_canary))
        return false;
    if (jump->control == CONTROL_BRANCH && !jump->checks_canary &&
        (++search->branches > MOST_BRANCHES || is_in_loop(search->code, jump)))
        return false;
    return add_end(search, jump, is_taken ? jump->condition : jump->condition ^ 1);
}

/* Returns false if some way into the epilogue has no better place than its ret. */
static bool add_ways_in(struct epilogue_search *search, const struct instruction *first,
                        const struct instruction *ret)
{
    const struct decoded_code *code = search->code;
    size_t before = search->points->list.count;
    bool is_first_a_target = false;
    if (first->is_first)
        return false;
    for (size_t i = 0; i < code->instructions.count; i++) {
        const struct instruction *jump = &code->instructions.items[i];
        if (jump->control == CONTROL_CALL || jump->file != ret->file ||
            jump->target < first->address || jump->target > ret->address)
            continue;
        is_first_a_target |= jump->target == first->address;
        if (!add_jump(search, jump, true))
            return false;
    }
    const struct instruction *previous = first - 1;
    if (previous->control == CONTROL_BRANCH)
        return add_jump(search, previous, false);
    /* After a call, say, there is only stepping. The other ways in can still be spared that. */
    return search->points->list.count > before &&
           (!falls_through(previous) ||
            (!is_first_a_target && add_end(search, first, CONDITION_ALWAYS)));
}

void epilogues_probe(struct probe_points *points, const struct decoded_code *code, unsigned kept)
{
    struct epilogue_search search = {.code = code, .points = points};
    const struct instruction *all = code->instructions.items, *end = all + code->instructions.count;
    for (const struct instruction *at = all; at < end; at++)
        search.has_unknown_jumps |=
            at->control == CONTROL_JUMP && !at->target && !at->slot &&
            (at->is_switch || !elf_file_is_frameless_at(at->file, at->address));
    for (const struct instruction *ret = all; ret < end; ret++) {
        if (ret->control != CONTROL_RETURN)
            continue;
        const struct instruction *first = ret;
        while (!first->is_first && first[-1].is_brief && !(first[-1].writes & kept))
            first--;
        size_t count = points->list.count, branches = search.branches;
        if (add_ways_in(&search, first, ret))
            continue;
        points->list.count = count;
        search.branches = branches;
        *array_push(&points->list) = point_on(ret, PROBE_END);
    }
}
