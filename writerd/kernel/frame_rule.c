#include "writerd/kernel/frame_rule.h"

#include <dwarf.h>

/* DWARF's numbers for the registers. */
#if defined(__x86_64__)
enum {
    DWARF_FP = 6,
    DWARF_SP = 7,
    DWARF_LINK = -1,
};
#else
enum {
    DWARF_FP = 29,
    DWARF_LINK = 30,
    DWARF_SP = 31,
};
#endif

enum {
    MOST_RULES = 1 << 18, /* of one image */
    MOST_ROWS = 64,       /* between an address and its function's prologue */
};

static uint8_t base_of(uint64_t number)
{
    if (number == DWARF_SP)
        return FRAME_SP;
    if (number == DWARF_FP)
        return FRAME_FP;
    return number == (uint64_t)DWARF_LINK ? FRAME_LINK : FRAME_NONE;
}

/* `is_location` says that the expression gives the value's address, unless it says otherwise. */
static struct frame_value translate(const Dwarf_Op *ops, size_t count, bool is_location)
{
    struct frame_value value = {0};
    int loads = is_location;
    for (const Dwarf_Op *op = ops; op < ops + count; op++) {
        if (op->atom == DW_OP_call_frame_cfa) {
            value = (struct frame_value){.base = FRAME_CFA};
        } else if (op->atom == DW_OP_bregx) {
            value =
                (struct frame_value){.base = base_of(op->number), .offset = (int32_t)op->number2};
        } else if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31) {
            value = (struct frame_value){.base = base_of(op->atom - DW_OP_breg0),
                                         .offset = (int32_t)op->number};
        } else if (op->atom == DW_OP_plus_uconst && loads == is_location) {
            value.offset = (int32_t)((uint64_t)value.offset + op->number);
        } else if (op->atom == DW_OP_deref) {
            loads++;
        } else if (op->atom == DW_OP_stack_value) {
            loads--;
        } else {
            return (struct frame_value){0};
        }
    }
    value.loaded = loads == 1;
    return loads > 1 ? (struct frame_value){0} : value;
}

static struct frame_value cfa_of(Dwarf_Frame *frame, uint64_t address)
{
    Dwarf_Op *ops;
    size_t count;
    if (dwarf_frame_cfa(frame, &ops, &count) != 0)
        return (struct frame_value){0};
    /* The linker's one expression for all of the PLT: each entry pushes a word at a fixed place. */
    if (count == 9 && ops[3].atom == DW_OP_and && ops[5].atom == DW_OP_ge) {
        struct frame_value value = translate(ops, 1, false);
        value.offset += address % 16 >= (uint64_t)ops[4].atom - DW_OP_lit0 ? 8 : 0;
        return value;
    }
    return translate(ops, count, false);
}

static struct frame_value register_of(Dwarf_Frame *frame, int number, bool *is_undefined)
{
    Dwarf_Op room[3], *ops;
    size_t count;
    *is_undefined = false;
    if (dwarf_frame_register(frame, number, room, &ops, &count) != 0)
        return (struct frame_value){0};
    *is_undefined = count == 0 && ops;
    if (count == 0 && !ops)
        return (struct frame_value){.base = base_of((uint64_t)number)};
    return translate(ops, count, true);
}

struct frame_rule *frame_rule_at(struct elf_image *image, uint64_t address)
{
    struct frame_rule *rule = map_get(&image->rules, address, 0);
    if (rule)
        return rule;
    if (image->rules.count >= MOST_RULES) {
        map_for_each (entry, &image->rules)
            free(entry->value);
        map_free(&image->rules);
    }
    rule = xcalloc(1, sizeof *rule);
    map_put(&image->rules, address, 0, rule);
    Dwarf_Frame *frame;
    if (!image->cfi || dwarf_cfi_addrframe(image->cfi, address, &frame) != 0)
        return rule;
    bool fp_is_undefined;
    int return_register = dwarf_frame_info(frame, NULL, NULL, &rule->is_signal);
    rule->is_known = true;
    rule->cfa = cfa_of(frame, address);
    rule->return_address = register_of(frame, return_register, &rule->is_outermost);
    rule->fp = register_of(frame, DWARF_FP, &fp_is_undefined);
    if (fp_is_undefined) /* as libdw has it for a register that the function leaves alone */
        rule->fp = (struct frame_value){.base = FRAME_FP};
    free(frame);
    return rule;
}

#if defined(__x86_64__)

/* Returns the address after "push %rbp; mov %rsp, %rbp", or 0. */
static uint64_t find_prologue(struct elf_image *image, uint64_t address)
{
    for (int row = 0; row < MOST_ROWS; row++) {
        Dwarf_Frame *frame;
        Dwarf_Addr start, end;
        if (dwarf_cfi_addrframe(image->cfi, address, &frame) != 0)
            return 0;
        dwarf_frame_info(frame, &start, &end, NULL);
        struct frame_value cfa = cfa_of(frame, address);
        free(frame);
        if (cfa.base == FRAME_SP && cfa.offset == 16)
            return end;
        address = start - 1;
    }
    return 0;
}

/* The bytes that rbx and r12 to r15 take below the frame pointer. */
static int32_t saved_registers(struct elf_image *image, uint64_t address)
{
    Dwarf_Frame *frame;
    if (dwarf_cfi_addrframe(image->cfi, address, &frame) != 0)
        return 0;
    int32_t lowest = -16;
    for (const int *number = (const int[]){3, 12, 13, 14, 15, 0}; *number; number++) {
        bool is_undefined;
        struct frame_value saved = register_of(frame, *number, &is_undefined);
        if (saved.base == FRAME_CFA && saved.offset < lowest && saved.offset >= -56)
            lowest = saved.offset;
    }
    free(frame);
    return -lowest - 16;
}

/* What the first "sub $N, %rsp" takes. Compilers put other instructions before it. */
static int32_t local_variables(const uint8_t *code, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        int32_t wide;
        memcpy(&wide, code + i + 3, sizeof wide);
        if (memcmp(code + i, "\x48\x83\xec", 3) == 0)
            return code[i + 3];
        if (memcmp(code + i, "\x48\x81\xec", 3) == 0)
            return wide > 0 && wide < INT32_MAX / 2 ? wide : 0;
        if (memcmp(code + i, "\x48\x83\xc4\x80", 4) == 0) /* add $-128, %rsp */
            return 128;
    }
    return 0;
}

/* Whether it has "sub %reg, %rsp" or "mov %reg, %rsp", as for alloca(), or aligns the pointer. */
static bool moves_sp(const uint8_t *code, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        bool is_from_register = (code[i + 1] == 0x29 || code[i + 1] == 0x89) &&
                                (code[i + 2] & 0xc7) == 0xc4 && (code[i] & 0xfb) == 0x48;
        bool is_epilogue = memcmp(code + i, "\x48\x89\xec", 3) == 0; /* mov %rbp, %rsp */
        if ((is_from_register && !is_epilogue) || memcmp(code + i, "\x48\x83\xe4", 3) == 0)
            return true;
    }
    return false;
}

void frame_find_extent(struct elf_image *image, uint64_t address, struct frame_rule *rule)
{
    enum {
        PROLOGUE = 64,
        SEARCHED = 4096,
        LONGEST_SUB = 7,
    };
    uint8_t code[SEARCHED + LONGEST_SUB];
    rule->has_extent = true;
    rule->extent = -1;
    rule->function = find_prologue(image, address);
    uint64_t size = address - rule->function < SEARCHED ? address - rule->function : SEARCHED;
    if (!rule->function || !image_read_code(image, rule->function, code, size + LONGEST_SUB))
        return;
    rule->extent =
        saved_registers(image, address) + local_variables(code, size < PROLOGUE ? size : PROLOGUE);
    rule->may_extend = moves_sp(code, size);
}

#else

/* Here nearly every function saves the frame pointer, so the first caller's is known. */
void frame_find_extent(struct elf_image *image, uint64_t address, struct frame_rule *rule)
{
    rule->has_extent = true;
    rule->extent = -1;
}

#endif
