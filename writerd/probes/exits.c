/*
 * The kernel's return probe replaces the return address on the stack. It is cheap, but an exception
 * that meets it terminates the program, and coroutines return to each other's callers. So it goes
 * only on a function of a program that does neither. A library's may be called by any program.
 *
 * Every other function is decoded, and gets a plain probe on each ret instruction. A jump that
 * leaves it, to its cold part or as a tail call, is followed, and the code there is decoded too.
 * That code also has other callers, which calls.c tells apart by the stack pointer. A tail call to
 * the C library gets a return probe on the jump instead, since nothing is thrown from there.
 *
 * A probe in the middle of an instruction would corrupt the program. Decoding therefore starts only
 * where the unwind tables or symbols say that a function does, and must end exactly at its end.
 */
#include "writerd/probes/exits.h"

#include <Zydis/Zydis.h>
#include <fnmatch.h>
#include <string.h>

enum {
    MOST_PIECES = 64, /* of code that one function's jumps are followed to */
    LARGEST_PIECE = 4 << 20,
};

struct code_piece {
    const struct elf_file *file;
    uint64_t start, size;
};

struct exit_search {
    const struct elf_program *program;
    bool may_unwind;
    ZydisDecoder decoder;
    struct code_piece pieces[MOST_PIECES];
    size_t piece_count;
    uint64_t entry;
    bool jumps_to_entry;
    struct probe_points exits;
};

struct instruction {
    const struct elf_file *file;
    uint64_t address;
    ZydisDecodedInstruction decoded;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

static void add_point(struct probe_points *points, struct probe_point point)
{
    for (size_t i = 0; i < points->list.count; i++) {
        const struct probe_point *known = &points->list.items[i];
        if (known->role == point.role && known->file == point.file &&
            known->address == point.address)
            return;
    }
    *array_push(&points->list) = point;
}

static void add_exit(struct exit_search *search, enum probe_role role, const struct instruction *at)
{
    add_point(&search->exits,
              (struct probe_point){.role = role, .file = at->file, .address = at->address});
}

static bool decode(const struct exit_search *search, const uint8_t *bytes, size_t size,
                   struct instruction *out)
{
    return ZYAN_SUCCESS(
        ZydisDecoderDecodeFull(&search->decoder, bytes, size, &out->decoded, out->operands));
}

static bool decode_at(const struct exit_search *search, const struct elf_file *file,
                      uint64_t address, struct instruction *out)
{
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    out->file = file;
    out->address = address;
    return elf_file_read(file, address, bytes, sizeof bytes) &&
           decode(search, bytes, sizeof bytes, out);
}

/* Where a direct jump goes, or the slot from which an indirect one reads that; or 0. */
static uint64_t operand_address(const struct instruction *jump)
{
    ZyanU64 address;
    ZyanStatus status =
        ZydisCalcAbsoluteAddress(&jump->decoded, &jump->operands[0], jump->address, &address);
    return ZYAN_SUCCESS(status) ? address : 0;
}

/* The function of another file to which this jump goes, directly or through the PLT; or NULL. */
static const char *imported_target(const struct exit_search *search, const struct instruction *jump)
{
    struct instruction stub;
    if (jump->operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
        if (!decode_at(search, jump->file, operand_address(jump), &stub))
            return NULL;
        if (stub.decoded.mnemonic == ZYDIS_MNEMONIC_ENDBR64 &&
            !decode_at(search, jump->file, stub.address + stub.decoded.length, &stub))
            return NULL;
        jump = &stub;
    }
    bool reads_slot = jump->decoded.mnemonic == ZYDIS_MNEMONIC_JMP &&
                      jump->operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY && operand_address(jump);
    return reads_slot ? elf_file_import_at(jump->file, operand_address(jump)) : NULL;
}

/* Has the code at this address decoded too. False if that cannot be done. */
static bool follow(struct exit_search *search, const struct elf_file *file, uint64_t address)
{
    search->jumps_to_entry |=
        search->piece_count > 0 && file == search->pieces[0].file && address == search->entry;
    for (size_t i = 0; i < search->piece_count; i++)
        if (search->pieces[i].file == file &&
            address - search->pieces[i].start < search->pieces[i].size)
            return true;
    struct code_piece piece = {.file = file};
    if (search->piece_count == MOST_PIECES ||
        !elf_file_function_at(file, address, &piece.start, &piece.size) ||
        piece.size > LARGEST_PIECE)
        return false;
    search->pieces[search->piece_count++] = piece;
    return true;
}

/* Sets *definer to the first file that defines the function. */
static const struct elf_symbol *find_definition(const struct elf_program *program, const char *name,
                                                const struct elf_file **definer)
{
    for (size_t i = 0; i < program->files.count; i++) {
        *definer = program->files.items[i];
        const struct elf_symbol *symbol = elf_file_symbol(*definer, name);
        if (symbol && elf_symbol_is_function(symbol))
            return symbol;
    }
    return NULL;
}

/* Whether a function neither calls back, nor jumps away, nor looks at its return address. */
static bool returns_plainly(const struct exit_search *search, const char *name,
                            const struct elf_file *definer)
{
    static const char *const exceptions[] = {
        "*sort*",   "*search*", "*walk*", "*ftw*", "*once*", "*printf*",   "dl*", "*jmp*",
        "*context", "*fork",    "*exit",  "raise", "*kill",  "backtrace*", "sig*"};
    /* _Zd is operator delete. These are no cancellation points either. */
    if (strcmp(name, "free") == 0 || strcmp(name, "memset") == 0 || strcmp(name, "memcpy") == 0 ||
        strcmp(name, "memmove") == 0 || strncmp(name, "_Zd", 3) == 0)
        return true;
    if (!definer || (!strstr(definer->path, "/libc.so") && !strstr(definer->path, "/libm.so")) ||
        program_uses(search->program, (const char *[]){"pthread_cancel", NULL}))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(exceptions); i++)
        if (fnmatch(exceptions[i], name, 0) == 0)
            return false;
    return true;
}

static void leave_to_import(struct exit_search *search, const struct instruction *jump,
                            const char *name)
{
    const struct elf_file *definer = NULL;
    const struct elf_symbol *target = find_definition(search->program, name, &definer);
    bool is_certain = jump->decoded.mnemonic == ZYDIS_MNEMONIC_JMP &&
                      elf_file_is_frameless_at(jump->file, jump->address);
    bool is_plain = is_certain && returns_plainly(search, name, target ? definer : NULL);
    if (!is_plain && target && target->type == STT_FUNC && follow(search, definer, target->address))
        return;
    if (is_certain)
        add_exit(search, is_plain || !search->may_unwind ? PROBE_RETURN : PROBE_ESCAPE, jump);
}

/* A switch adds its table's entry to the table's address, or indexes a table at a fixed address. */
static bool is_switch(const struct instruction *jump, ZydisRegister last_sum)
{
    const ZydisDecodedOperand *target = &jump->operands[0];
    if (jump->decoded.attributes & ZYDIS_ATTRIB_HAS_NOTRACK)
        return true;
    if (target->type == ZYDIS_OPERAND_TYPE_REGISTER)
        return target->reg.value == last_sum;
    return target->mem.base == ZYDIS_REGISTER_NONE && target->mem.index != ZYDIS_REGISTER_NONE;
}

static void examine_jump(struct exit_search *search, const struct code_piece *piece,
                         const struct instruction *jump, ZydisRegister last_sum)
{
    bool is_direct = jump->operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
    uint64_t target = operand_address(jump);
    bool stays = is_direct && target - piece->start < piece->size;
    const char *import = stays ? NULL : imported_target(search, jump);
    if (import)
        leave_to_import(search, jump, import);
    else if (is_direct ? !follow(search, jump->file, target) : !is_switch(jump, last_sum))
        if (jump->decoded.mnemonic == ZYDIS_MNEMONIC_JMP &&
            elf_file_is_frameless_at(jump->file, jump->address))
            add_exit(search, search->may_unwind ? PROBE_ESCAPE : PROBE_RETURN, jump);
}

static bool examine_piece(struct exit_search *search, const struct code_piece *piece)
{
    uint8_t *bytes = xcalloc(1, piece->size);
    struct instruction next = {.file = piece->file};
    ZydisRegister last_sum = ZYDIS_REGISTER_NONE;
    uint64_t at = 0;
    bool has_bytes = elf_file_read(piece->file, piece->start, bytes, piece->size);
    for (; has_bytes && at < piece->size && decode(search, bytes + at, piece->size - at, &next);
         at += next.decoded.length) {
        next.address = piece->start + at;
        ZydisInstructionCategory category = next.decoded.meta.category;
        if (category == ZYDIS_CATEGORY_RET)
            add_exit(search, PROBE_END, &next);
        else if (category == ZYDIS_CATEGORY_COND_BR || category == ZYDIS_CATEGORY_UNCOND_BR)
            examine_jump(search, piece, &next, last_sum);
        if (next.decoded.operand_count == 0 || next.operands[0].type != ZYDIS_OPERAND_TYPE_REGISTER)
            continue;
        if (next.decoded.mnemonic == ZYDIS_MNEMONIC_ADD &&
            next.operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER)
            last_sum = next.operands[0].reg.value;
        else if (next.operands[0].reg.value == last_sum)
            last_sum = ZYDIS_REGISTER_NONE;
    }
    free(bytes);
    return at == piece->size;
}

/* The kernel refuses these, without a word if the file is not mapped yet. */
static bool kernel_can_probe(const ZydisDecodedInstruction *instruction)
{
    const ZydisInstructionAttributes refused =
        ZYDIS_ATTRIB_HAS_LOCK | ZYDIS_ATTRIB_HAS_SEGMENT_CS | ZYDIS_ATTRIB_HAS_SEGMENT_DS |
        ZYDIS_ATTRIB_HAS_SEGMENT_ES | ZYDIS_ATTRIB_HAS_SEGMENT_SS;
    return instruction->encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY &&
           !(instruction->attributes & refused);
}

static const char *search_exits(struct exit_search *search, const struct elf_file *file)
{
    struct instruction first;
    if (!decode_at(search, file, search->entry, &first) || !kernel_can_probe(&first.decoded))
        return "the kernel cannot probe its first instruction; probe its caller";
    bool is_decoded = follow(search, file, search->entry);
    for (size_t i = 0; i < search->piece_count && is_decoded; i++)
        is_decoded = examine_piece(search, &search->pieces[i]);
    if (!is_decoded)
        return "its code cannot be decoded, so its ends are not known; probe its caller";

    if (file->is_executable && !search->may_unwind && !search->jumps_to_entry &&
        search->exits.list.count > 0) {
        search->exits.list.count = 0;
        add_exit(search, PROBE_RETURN, &first);
    }
    size_t escapes = 0;
    for (size_t i = 0; i < search->exits.list.count; i++)
        escapes += search->exits.list.items[i].role == PROBE_ESCAPE;
    if (escapes > 0 && escapes == search->exits.list.count)
        return "it ends in a jump to code that is not known, and a return probe would break this "
               "program's exceptions or coroutines; probe its caller, or the function it jumps to";
    return NULL;
}

const char *exits_find(struct probe_points *points, const struct elf_program *program,
                       const struct elf_file *file, const struct elf_symbol *function,
                       bool may_unwind)
{
    if (elf_file_has_section(file, ".go.buildinfo") || elf_file_has_section(file, ".gopclntab"))
        return "Go moves its stacks and its goroutines, so a return probe would crash the program "
               "and a call's end cannot be told; record it without --span";
    if (function->type == STT_GNU_IFUNC)
        return "the loader chooses among several versions of it; probe its caller";

    struct exit_search search = {
        .program = program, .may_unwind = may_unwind, .entry = function->address};
    ZydisDecoderInit(&search.decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    const char *refusal = search_exits(&search, file);
    /* gcc splits a function into a head, which callers may inline, and a part that it jumps to. */
    bool is_reentered = search.jumps_to_entry || strstr(function->name, ".part.");
    add_point(points, (struct probe_point){.role = is_reentered ? PROBE_REENTRY : PROBE_BEGIN,
                                           .file = file,
                                           .address = function->address});
    for (size_t i = 0; i < search.exits.list.count; i++)
        add_point(points, search.exits.list.items[i]);
    free(search.exits.list.items);
    return refusal;
}
