/*
 * A probe in the middle of an instruction would corrupt the program. Decoding therefore starts only
 * where the unwind tables or symbols say that a function does, and must end exactly at its end.
 */
#include "writerd/probes/instructions.h"

#include <Zydis/Zydis.h>

enum {
    LARGEST_FUNCTION = 4 << 20,
    CANARY_OFFSET = 0x28, /* from %fs */
    CANARY_DISTANCE = 2,  /* in instructions, from its load to its branch */
    ONE_BYTE_NOP = 0x90,
};

struct zydis_instruction {
    ZydisDecodedInstruction decoded;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

bool condition_holds(unsigned condition, uint32_t flags)
{
    if (condition == CONDITION_ALWAYS)
        return true;
    bool carry = flags & 1U << 0, parity = flags & 1U << 2, zero = flags & 1U << 6;
    bool sign = flags & 1U << 7, overflow = flags & 1U << 11, less = sign != overflow;
    const bool tests[] = {overflow, carry, zero, carry || zero, sign, parity, less, less || zero};
    return tests[condition / 2 % ARRAY_SIZE(tests)] != (condition & 1);
}

static bool is_brief(const struct zydis_instruction *raw)
{
    /* A nop of one byte may be a USDT probe, whose place among the hits must not change. */
    if (raw->decoded.mnemonic == ZYDIS_MNEMONIC_NOP)
        return raw->decoded.opcode != ONE_BYTE_NOP || raw->decoded.length > 1;
    for (size_t i = 0; i < raw->decoded.operand_count; i++) {
        const ZydisDecodedOperand *operand = &raw->operands[i];
        bool is_access = operand->type == ZYDIS_OPERAND_TYPE_MEMORY &&
                         operand->mem.type != ZYDIS_MEMOP_TYPE_AGEN;
        if (is_access && operand->mem.base != ZYDIS_REGISTER_RSP &&
            raw->decoded.mnemonic != ZYDIS_MNEMONIC_LEAVE)
            return false;
    }
    switch (raw->decoded.meta.category) {
    case ZYDIS_CATEGORY_BINARY:
    case ZYDIS_CATEGORY_CMOV:
    case ZYDIS_CATEGORY_CONVERT:
    case ZYDIS_CATEGORY_DATAXFER:
    case ZYDIS_CATEGORY_LOGICAL:
    case ZYDIS_CATEGORY_POP:
    case ZYDIS_CATEGORY_SETCC:
    case ZYDIS_CATEGORY_SHIFT:
        return true;
    default:
        return raw->decoded.mnemonic == ZYDIS_MNEMONIC_LEA ||
               raw->decoded.mnemonic == ZYDIS_MNEMONIC_LEAVE ||
               raw->decoded.mnemonic == ZYDIS_MNEMONIC_ENDBR64;
    }
}

static unsigned written_registers(const struct zydis_instruction *raw)
{
    unsigned registers = 0;
    for (size_t i = 0; i < raw->decoded.operand_count; i++) {
        const ZydisDecodedOperand *operand = &raw->operands[i];
        if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER ||
            !(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            continue;
        ZydisRegister whole =
            ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value);
        if (ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_GPR64)
            registers |= 1U << ZydisRegisterGetId(whole);
    }
    return registers;
}

static enum control_flow control_of(const ZydisDecodedInstruction *decoded)
{
    switch (decoded->meta.category) {
    case ZYDIS_CATEGORY_CALL:
        return CONTROL_CALL;
    case ZYDIS_CATEGORY_UNCOND_BR:
        return decoded->mnemonic == ZYDIS_MNEMONIC_JMP ? CONTROL_JUMP : CONTROL_NEXT;
    case ZYDIS_CATEGORY_COND_BR:
        return decoded->operand_count_visible > 0 ? CONTROL_BRANCH : CONTROL_NEXT;
    case ZYDIS_CATEGORY_RET:
        return CONTROL_RETURN;
    default:
        return CONTROL_NEXT;
    }
}

/* The kernel refuses the others, without a word if the file is not mapped yet. */
static bool kernel_can_probe(const ZydisDecodedInstruction *decoded)
{
    for (size_t i = 0; i < decoded->raw.prefix_count; i++) {
        uint8_t prefix = decoded->raw.prefixes[i].value;
        if (prefix == 0xf0 || prefix == 0x26 || prefix == 0x2e || prefix == 0x36 || prefix == 0x3e)
            return false; /* lock, es, cs, ss, ds */
    }
    return decoded->encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY;
}

/* Fills in all that does not depend on the instructions round it. */
static void describe(struct instruction *out, const struct zydis_instruction *raw)
{
    const ZydisDecodedInstruction *decoded = &raw->decoded;
    out->length = decoded->length;
    out->control = control_of(decoded);
    out->writes = written_registers(raw);
    out->is_brief = is_brief(raw);
    out->can_probe = kernel_can_probe(decoded);
    ZyanU64 address;
    if (out->control != CONTROL_NEXT && out->control != CONTROL_RETURN &&
        ZYAN_SUCCESS(ZydisCalcAbsoluteAddress(decoded, raw->operands, out->address, &address))) {
        if (raw->operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
            out->target = address;
        else
            out->slot = address;
    }
    unsigned row = decoded->opcode & 0xf0U;
    bool tests_flags = out->control == CONTROL_BRANCH && (row == 0x70 || row == 0x80);
    if (tests_flags)
        out->condition = CONDITION_FIRST + (decoded->opcode & 0x0fU);
    /* The kernel emulates a call too, but not its push on to a shadow stack. */
    bool pushes_register = decoded->mnemonic == ZYDIS_MNEMONIC_PUSH && row == 0x50;
    out->is_emulated = out->can_probe && (tests_flags || pushes_register ||
                                          (out->control == CONTROL_JUMP && out->target));
}

static bool decode(struct zydis_instruction *raw, const uint8_t *bytes, size_t size)
{
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    return ZYAN_SUCCESS(
        ZydisDecoderDecodeFull(&decoder, bytes, size, &raw->decoded, raw->operands));
}

bool instruction_decode(struct instruction *out, const struct elf_file *file, uint64_t address)
{
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    struct zydis_instruction raw;
    if (!elf_file_read(file, address, bytes, sizeof bytes) || !decode(&raw, bytes, sizeof bytes))
        return false;
    *out = (struct instruction){.file = file, .address = address};
    describe(out, &raw);
    return true;
}

/* A switch adds its table's entry to the table's address, or indexes a table at a fixed address. */
static bool is_switch(const struct zydis_instruction *jump, unsigned sums)
{
    const ZydisDecodedOperand *target = &jump->operands[0];
    if (jump->decoded.attributes & ZYDIS_ATTRIB_HAS_NOTRACK)
        return true;
    if (target->type == ZYDIS_OPERAND_TYPE_REGISTER)
        return sums & 1U << ZydisRegisterGetId(target->reg.value);
    return target->type == ZYDIS_OPERAND_TYPE_MEMORY && target->mem.base == ZYDIS_REGISTER_NONE &&
           target->mem.index != ZYDIS_REGISTER_NONE;
}

static bool reads_canary(const struct zydis_instruction *raw)
{
    const ZydisDecodedOperand *source = &raw->operands[1];
    return raw->decoded.operand_count > 1 && source->type == ZYDIS_OPERAND_TYPE_MEMORY &&
           source->mem.segment == ZYDIS_REGISTER_FS && source->mem.disp.value == CANARY_OFFSET;
}

/* Returns whether the last instruction ends with the function. */
static bool decode_function(struct decoded_code *code, const struct decoded_function *function,
                            const uint8_t *bytes)
{
    unsigned sum = 0; /* the register that the last addition of two has left its result in */
    size_t since_canary = SIZE_MAX / 2;
    struct zydis_instruction raw;
    uint64_t at = 0;
    for (; at < function->size && decode(&raw, bytes + at, function->size - at);
         at += raw.decoded.length) {
        struct instruction *next = array_push(&code->instructions);
        *next = (struct instruction){
            .file = function->file, .address = function->start + at, .is_first = at == 0};
        describe(next, &raw);
        next->is_switch = next->control == CONTROL_JUMP && is_switch(&raw, sum);
        since_canary = reads_canary(&raw) ? 0 : since_canary + 1;
        next->checks_canary = next->control == CONTROL_BRANCH && since_canary <= CANARY_DISTANCE;
        bool adds = raw.decoded.mnemonic == ZYDIS_MNEMONIC_ADD &&
                    raw.operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER;
        sum = adds ? next->writes : sum & ~next->writes;
    }
    return at == function->size;
}

bool decoded_code_add(struct decoded_code *code, const struct elf_file *file, uint64_t address)
{
    if (decoded_function_at(code, file, address))
        return true;
    struct decoded_function function = {.file = file, .first = code->instructions.count};
    if (!elf_file_function_at(file, address, &function.start, &function.size) ||
        function.size > LARGEST_FUNCTION)
        return false;
    uint8_t *bytes = xcalloc(1, function.size);
    bool is_decoded = elf_file_read(file, function.start, bytes, function.size) &&
                      decode_function(code, &function, bytes);
    free(bytes);
    if (!is_decoded) {
        code->instructions.count = function.first;
        return false;
    }
    function.count = code->instructions.count - function.first;
    *array_push(&code->functions) = function;
    for (size_t i = function.first; i < code->instructions.count; i++) {
        const struct instruction *jump = &code->instructions.items[i];
        if (jump->control != CONTROL_CALL && jump->target - function.start < function.size)
            decoded_instruction_at(code, file, jump->target)->is_target = true;
    }
    return true;
}

const struct decoded_function *decoded_function_at(const struct decoded_code *code,
                                                   const struct elf_file *file, uint64_t address)
{
    for (size_t i = 0; i < code->functions.count; i++) {
        const struct decoded_function *function = &code->functions.items[i];
        if (function->file == file && address - function->start < function->size)
            return function;
    }
    return NULL;
}

static int compare_address(const void *key, const void *item)
{
    uint64_t address = *(const uint64_t *)key;
    const struct instruction *instruction = item;
    return address < instruction->address ? -1
                                          : address - instruction->address >= instruction->length;
}

struct instruction *decoded_instruction_at(const struct decoded_code *code,
                                           const struct elf_file *file, uint64_t address)
{
    const struct decoded_function *function = decoded_function_at(code, file, address);
    if (!function)
        return NULL;
    return bsearch(&address, code->instructions.items + function->first, function->count,
                   sizeof(struct instruction), compare_address);
}

const struct instruction *next_emulated(const struct decoded_code *code,
                                        const struct instruction *from, unsigned kept)
{
    const struct instruction *end = code->instructions.items + code->instructions.count;
    for (const struct instruction *at = from; at < end; at++) {
        if (at > from && (at->is_target || at->is_first))
            break;
        if (at->is_emulated)
            return at;
        if (!at->is_brief || (at->writes & kept))
            break;
    }
    return from;
}

void decoded_code_free(struct decoded_code *code)
{
    free(code->instructions.items);
    free(code->functions.items);
}
