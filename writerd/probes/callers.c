/*
 * Decoding a whole program would take seconds, so its bytes are searched for the function's address
 * and for distances to it, and only the functions that seem to call it are decoded. Any other match
 * is taken for a jump or a pointer, through which it has callers that cannot be known.
 */
#include "writerd/probes/callers.h"

#include <string.h>

enum {
    MOST_CALLERS = 64,
    CHUNK_SIZE = 1 << 20,
    CALL_OPCODE = 0xe8,
    CALL_LENGTH = 5,
    JUMP_OPCODE = 0xe9,
    SHORT_JUMP_OPCODE = 0xeb,
    SHORT_BRANCH_OPCODES = 0x70, /* and the 15 that follow */
};

struct caller_search {
    const struct elf_file *file;
    uint64_t function;
    unsigned kept;
    struct decoded_code code;
    struct callers found;
};

/* Returns false if there is no call at this address, or no good place after it. */
static bool add_call(struct caller_search *search, uint64_t address)
{
    struct decoded_code *code = &search->code;
    if (search->found.returns.list.count == MOST_CALLERS ||
        !decoded_code_add(code, search->file, address))
        return false;
    const struct instruction *call = decoded_instruction_at(code, search->file, address);
    const struct instruction *next =
        decoded_instruction_at(code, search->file, address + CALL_LENGTH);
    /* Where other paths join, a probe would slow those too. */
    if (call->control != CONTROL_CALL || call->target != search->function || next != call + 1 ||
        next->is_first || next->is_target)
        return false;
    next = next_emulated(code, next, search->kept | REGISTER_STACK);
    if (!next->can_probe || next->control == CONTROL_CALL)
        return false;
    struct probe_point *point = array_push(&search->found.returns.list);
    *point = point_on(next, PROBE_RETURNED);
    point->slot.offset = -(int)sizeof(uint64_t);
    return true;
}

/* Returns whether the bytes at `address` refer to the function, other than by a known call. */
static bool examine_code(struct caller_search *search, uint64_t address, const uint8_t *bytes)
{
    int32_t distance;
    memcpy(&distance, bytes + 1, sizeof distance);
    bool is_padding = distance == 0 && bytes[0] != JUMP_OPCODE; /* a long nop ends in zeros */
    if (!is_padding && address + CALL_LENGTH + (uint64_t)(int64_t)distance == search->function)
        return bytes[0] != CALL_OPCODE || !add_call(search, address);
    return address + 2 + (uint64_t)(int64_t)(int8_t)bytes[1] == search->function &&
           (bytes[0] == SHORT_JUMP_OPCODE || (bytes[0] & 0xf0) == SHORT_BRANCH_OPCODES);
}

static void search_section(struct caller_search *search, const GElf_Shdr *section, uint8_t *bytes)
{
    bool is_code = section->sh_flags & SHF_EXECINSTR, is_named = false;
    for (uint64_t start = 0; start < section->sh_size; start += CHUNK_SIZE) {
        uint64_t address = section->sh_addr + start, left = section->sh_size - start;
        size_t size = left < CHUNK_SIZE + CALL_LENGTH ? left : CHUNK_SIZE + CALL_LENGTH;
        memset(bytes + size, 0, CALL_LENGTH);
        if (!elf_file_read(search->file, address, bytes, size)) {
            search->found.has_others = true;
            return;
        }
        for (size_t i = 0; i < size && i < CHUNK_SIZE; i++) {
            uint32_t word;
            memcpy(&word, bytes + i, sizeof word);
            is_named |= word == (uint32_t)search->function;
            if (is_code && examine_code(search, address + i, bytes + i))
                search->found.has_others = true;
        }
    }
    if (section->sh_type == SHT_DYNSYM)
        search->found.is_exported |= is_named;
    else
        search->found.has_others |= is_named;
}

struct callers callers_find(const struct elf_file *file, uint64_t function, unsigned kept)
{
    struct caller_search search = {.file = file, .function = function, .kept = kept};
    uint8_t *bytes = xcalloc(1, CHUNK_SIZE + 2 * CALL_LENGTH);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
        if (gelf_getshdr(section, &header) && (header.sh_flags & SHF_ALLOC) &&
            header.sh_type != SHT_NOBITS && header.sh_type != SHT_NOTE)
            search_section(&search, &header, bytes);
    free(bytes);
    decoded_code_free(&search.code);
    search.found.has_others |= search.found.returns.list.count == 0;
    return search.found;
}
