/*
 * The kernel's return probe replaces the return address on the stack. An exception that meets it
 * terminates the program, coroutines return to each other's callers, and no look at a binary can
 * rule these out. So the end of a call is always seen by ordinary probes, in one of two places.
 *
 * One is the function's own epilogues. A tail call has none, so it is followed to those of its
 * target. That code has other callers too, which calls.c tells apart by the stack pointer, but
 * which pay for the probes. The other place is just after each call, which sees any kind of exit
 * and slows nothing else, but serves only the callers that can be found.
 */
#include "writerd/probes/exits.h"

#include <string.h>

#include "writerd/probes/callers.h"
#include "writerd/probes/epilogue.h"

enum {
    MOST_FUNCTIONS = 64, /* that one function's jumps are followed to */
};

struct exit_search {
    const struct elf_program *program;
    struct decoded_code code;
    uint64_t entry;
    unsigned kept; /* the registers that an end must find as the function leaves them */
    bool jumps_to_entry;
    struct probe_points tail_calls; /* that are not followed */
};

/* The function of another file to which this jump goes, directly or through the PLT; or NULL. */
static const char *imported_target(const struct instruction *jump)
{
    struct instruction stub = *jump;
    if (jump->target && !instruction_decode(&stub, jump->file, jump->target))
        return NULL;
    /* It may start with endbr64. */
    if (stub.is_brief && !stub.writes &&
        !instruction_decode(&stub, jump->file, stub.address + stub.length))
        return NULL;
    bool reads_slot = stub.control == CONTROL_JUMP && stub.slot;
    return reads_slot ? elf_file_import_at(jump->file, stub.slot) : NULL;
}

static bool follow(struct exit_search *search, const struct elf_file *file, uint64_t address)
{
    return search->code.functions.count < MOST_FUNCTIONS &&
           decoded_code_add(&search->code, file, address);
}

/* These are mostly brief, and a program may call them so often that probes would cripple it. */
static const char *ubiquitous_function(const char *symbol)
{
    if (strncmp(symbol, "_Zd", 3) == 0)
        return "operator delete";
    return strcmp(symbol, "free") == 0 || strcmp(symbol, "pthread_mutex_unlock") == 0 ? symbol
                                                                                      : NULL;
}

static bool follow_import(struct exit_search *search, const char *name)
{
    for (size_t i = 0; i < search->program->files.count; i++) {
        const struct elf_file *file = search->program->files.items[i];
        const struct elf_symbol *symbol = elf_file_symbol(file, name);
        if (symbol && elf_symbol_is_function(symbol))
            return symbol->type == STT_FUNC && follow(search, file, symbol->address);
    }
    return false;
}

static void examine_jump(struct exit_search *search, struct instruction jump, bool follows_calls)
{
    search->jumps_to_entry |=
        jump.file == search->code.functions.items[0].file && jump.target == search->entry;
    if (jump.is_switch || decoded_function_at(&search->code, jump.file, jump.target))
        return;
    const char *import = imported_target(&jump);
    bool is_call = import || elf_file_is_frameless_at(jump.file, jump.address);
    if (jump.target && !import && (follows_calls || !is_call) &&
        follow(search, jump.file, jump.target))
        return;
    const char *ubiquitous = import ? ubiquitous_function(import) : NULL;
    if (!is_call || (import && !ubiquitous && follows_calls && follow_import(search, import)))
        return;
    struct probe_point *point = array_push(&search->tail_calls.list);
    bool is_end = ubiquitous && !search->kept;
    *point = point_on(&jump, is_end ? PROBE_END : PROBE_ESCAPE);
    point->left_out = is_end ? ubiquitous : NULL;
    point->condition = jump.condition;
}

/* Decodes the function's cold parts too, and with `follows_calls` what its tail calls lead to. */
static void follow_jumps(struct exit_search *search, bool follows_calls)
{
    search->tail_calls.list.count = 0;
    for (size_t i = 0; i < search->code.instructions.count; i++) {
        const struct instruction *at = &search->code.instructions.items[i];
        if (at->control == CONTROL_JUMP || at->control == CONTROL_BRANCH)
            examine_jump(search, *at, follows_calls);
    }
}

static void add_points(struct probe_points *points, const struct probe_points *more)
{
    for (size_t i = 0; i < more->list.count; i++)
        *array_push(&points->list) = more->list.items[i];
}

static bool has_stepped(const struct probe_points *points)
{
    for (size_t i = 0; i < points->list.count; i++)
        if (points->list.items[i].is_stepped)
            return true;
    return false;
}

static size_t count_escapes(const struct probe_points *points)
{
    size_t count = 0;
    for (size_t i = 0; i < points->list.count; i++)
        count += points->list.items[i].role == PROBE_ESCAPE;
    return count;
}

static bool is_called_from_outside(const struct elf_program *program, const struct elf_file *file,
                                   const char *name)
{
    for (size_t i = 0; i < program->files.count; i++)
        if (program->files.items[i] != file && elf_file_symbol(program->files.items[i], name))
            return true;
    return !file->is_executable;
}

static void find_ends(struct probe_points *ends, struct exit_search *search,
                      const struct elf_file *file, const char *name)
{
    follow_jumps(search, false);
    epilogues_probe(ends, &search->code, search->kept);
    bool has_tail_calls = search->tail_calls.list.count > 0;
    if (!has_tail_calls && !has_stepped(ends))
        return;

    struct callers callers = callers_find(file, search->entry, search->kept);
    bool knows_all = !callers.has_others &&
                     !(callers.is_exported && is_called_from_outside(search->program, file, name));
    bool needs_callers = has_tail_calls;
    if (knows_all && !callers.is_exported) {
        /* What is exported keeps its own ends, for the calls of a plugin that is loaded later. */
        needs_callers |= !has_stepped(&callers.returns);
        ends->list.count = needs_callers ? 0 : ends->list.count;
    } else if (!knows_all && has_tail_calls) {
        follow_jumps(search, true);
        ends->list.count = 0;
        epilogues_probe(ends, &search->code, search->kept);
        add_points(ends, &search->tail_calls);
        needs_callers = count_escapes(ends) > 0;
    }
    if (needs_callers)
        add_points(ends, &callers.returns);
    free(callers.returns.list.items);
}

static unsigned argument_registers(const struct span_spec *spec)
{
    static const unsigned numbers[SPEC_FUNCTION_ARGUMENTS] = {7, 6, 2, 1, 8, 9};
    unsigned registers = 0;
    for (size_t i = 0; i < SPEC_FUNCTION_ARGUMENTS; i++)
        registers |= spec->fields[SIDE_BEGIN][i].name ? 1U << numbers[i] : 0;
    return registers;
}

static const char *search_points(struct probe_points *points, struct exit_search *search,
                                 const struct span_spec *spec, const struct elf_file *file,
                                 const char *name)
{
    if (!follow(search, file, search->entry))
        return "its code cannot be decoded, so its ends are not known; probe its caller";
    const struct instruction *first = decoded_instruction_at(&search->code, file, search->entry);
    const struct instruction *cheap = next_emulated(&search->code, first, argument_registers(spec));
    struct probe_point begin = point_on(cheap, PROBE_BEGIN);
    if (cheap == first || !elf_file_return_slot(file, cheap->address, &begin.slot)) {
        if (!first->can_probe || first->address != search->entry)
            return "the kernel cannot probe its first instruction; probe its caller";
        begin = point_on(first, PROBE_BEGIN);
    }

    struct probe_points ends = {0};
    find_ends(&ends, search, file, name);
    bool has_ends = ends.list.count == 0 || count_escapes(&ends) < ends.list.count;
    /* gcc splits a function into a head, which callers may inline, and a part that it jumps to. */
    if (search->jumps_to_entry || strstr(name, ".part."))
        begin.role = PROBE_REENTRY;
    *array_push(&points->list) = begin;
    add_points(points, &ends);
    free(ends.list.items);
    return has_ends ? NULL
                    : "it ends in a jump that cannot be followed, and its callers are not known; "
                      "probe its caller, or the function that it jumps to";
}

const char *exits_find(struct probe_points *points, const struct span_spec *spec,
                       const struct elf_program *program, const struct elf_file *file,
                       const struct elf_symbol *function)
{
    if (elf_file_has_section(file, ".go.buildinfo") || elf_file_has_section(file, ".gopclntab"))
        return "Go moves its stacks and its goroutines, so a call's end cannot be matched with its "
               "begin; record it without --span";
    if (function->type == STT_GNU_IFUNC)
        return "the loader chooses among several versions of it; probe its caller";

    struct exit_search search = {.program = program,
                                 .entry = function->address,
                                 .kept = spec->fields[SIDE_END][0].name ? REGISTER_RESULT : 0};
    const char *refusal = search_points(points, &search, spec, file, function->name);
    decoded_code_free(&search.code);
    free(search.tail_calls.list.items);
    return refusal;
}
