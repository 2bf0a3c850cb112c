/*
 * .eh_frame_hdr is a sorted index of a module's functions. It leads to a function's record in
 * .eh_frame, which holds a small program, and links to a first part that many records share.
 * Running both up to an address gives the rule that holds there. Of DWARF's rules this follows only
 * those for the CFA, the frame pointer and the return address.
 */
#include "libbus/unwind/cfi.h"

enum {
    INDEX_FORMAT = 0x3b031b01, /* version 1, with the 32-bit encodings that every linker writes */
    ENCODING_SIZE_MASK = 7,
    ENCODING_32_BITS = 3,
    MAX_REMEMBERED = 4,
    NO_REGISTER = UINT16_MAX,

    OP_DEREF = 0x06,
    OP_PLUS_CONSTANT = 0x23,
    OP_REGISTER_PLUS = 0x70, /* plus its number */
};

enum instruction {
    CFA_NOP = 0x00,
    CFA_ADVANCE_1 = 0x02,
    CFA_ADVANCE_2 = 0x03,
    CFA_ADVANCE_4 = 0x04,
    CFA_OFFSET_EXTENDED = 0x05,
    CFA_RESTORE_EXTENDED = 0x06,
    CFA_UNDEFINED = 0x07,
    CFA_SAME_VALUE = 0x08,
    CFA_REGISTER = 0x09,
    CFA_REMEMBER_STATE = 0x0a,
    CFA_RESTORE_STATE = 0x0b,
    CFA_DEFINE = 0x0c,
    CFA_DEFINE_REGISTER = 0x0d,
    CFA_DEFINE_OFFSET = 0x0e,
    CFA_DEFINE_EXPRESSION = 0x0f,
    CFA_EXPRESSION = 0x10,
    CFA_OFFSET_SIGNED = 0x11,
    CFA_NEGATE_SIGNING = 0x2d,
    CFA_ARGUMENTS_SIZE = 0x2e,
    /* These hold an operand in their low six bits. */
    CFA_ADVANCE = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
};

struct index {
    uint32_t format;
    int32_t frames;
    uint32_t count;
    struct {
        int32_t start, description; /* from the index */
    } functions[];
};

struct interpreter {
    const uint8_t *at;
    int64_t distance; /* to the instruction whose rule is wanted */
    int32_t code_unit, data_unit;
    uint32_t depth;
    struct tbus_frame_rule rule, initial, remembered[MAX_REMEMBERED];
};

static uint32_t read_fixed(struct interpreter *in, unsigned size)
{
    uint32_t value = 0;
    for (unsigned i = 0; i < size && i < sizeof value; i++)
        value |= (uint32_t)in->at[i] << 8 * i;
    in->at += size;
    return value;
}

static int32_t read_number(struct interpreter *in, bool is_signed)
{
    uint64_t value = 0, weight = 1;
    uint8_t byte;
    do {
        byte = *in->at++;
        value += (byte & 0x7fU) * weight;
        weight <<= 7;
    } while (byte & 0x80);
    return (int32_t)(is_signed && byte & 0x40 ? value - weight : value);
}

static int32_t read_unsigned(struct interpreter *in)
{
    return read_number(in, false);
}

/* Understands `register + offset` and `*(register + offset) + addend`, and skips anything else. */
static struct tbus_address read_expression(struct interpreter *in)
{
    int32_t size = read_unsigned(in);
    const uint8_t *end = in->at + size;
    struct tbus_address address = {(uint8_t)(*in->at++ - OP_REGISTER_PLUS)};
    if (size > 1)
        address.offset = read_number(in, true);
    address.in_memory = in->at < end && *in->at == OP_DEREF;
    in->at += address.in_memory;
    if (address.in_memory && in->at + 1 < end && *in->at == OP_PLUS_CONSTANT) {
        in->at++;
        address.addend = read_unsigned(in);
    }
    address.base = in->at == end ? address.base : NO_REGISTER;
    in->at = end;
    return address;
}

static struct tbus_saved_register saved_at(struct tbus_address address)
{
    bool plain = address.base == TBUS_DWARF_FP && !address.in_memory;
    return (struct tbus_saved_register){plain ? TBUS_SAVED_AT_FP : TBUS_SAVED_OBSCURELY,
                                        address.offset};
}

/* Returns false for an instruction that is not one of those about a saved register. */
static bool describe_register(struct interpreter *in, uint8_t code)
{
    int32_t number = code >= CFA_OFFSET ? code & 0x3f : read_unsigned(in);
    bool is_fp = number == TBUS_DWARF_FP;
    struct tbus_saved_register saved = {TBUS_SAVED_OBSCURELY};
    if (code >= CFA_RESTORE || code == CFA_RESTORE_EXTENDED)
        saved = is_fp ? in->initial.fp : in->initial.return_address;
    else if (code >= CFA_OFFSET || code == CFA_OFFSET_EXTENDED || code == CFA_OFFSET_SIGNED)
        saved = (struct tbus_saved_register){
            TBUS_SAVED_AT_CFA, read_number(in, code == CFA_OFFSET_SIGNED) * in->data_unit};
    else if (code == CFA_UNDEFINED)
        saved.how = TBUS_SAVED_LOST;
    else if (code == CFA_SAME_VALUE)
        saved.how = TBUS_SAVED_NOT;
    else if (code == CFA_REGISTER)
        read_unsigned(in);
    else if (code == CFA_EXPRESSION)
        saved = saved_at(read_expression(in));
    else
        return false;

    if (is_fp)
        in->rule.fp = saved;
    else if (number == TBUS_DWARF_RETURN)
        in->rule.return_address = saved;
    return true;
}

static bool execute(struct interpreter *in, uint8_t code)
{
    struct tbus_frame_rule *rule = &in->rule;
    if (code >= CFA_ADVANCE && code < CFA_OFFSET) {
        in->distance -= (int64_t)(code - CFA_ADVANCE) * in->code_unit;
    } else if (code >= CFA_ADVANCE_1 && code <= CFA_ADVANCE_4) {
        in->distance -= (int64_t)read_fixed(in, 1U << (code - CFA_ADVANCE_1)) * in->code_unit;
    } else if (code >= CFA_DEFINE && code <= CFA_DEFINE_OFFSET) {
        rule->cfa.in_memory = false;
        if (code != CFA_DEFINE_OFFSET)
            rule->cfa.base = (uint16_t)read_unsigned(in);
        if (code != CFA_DEFINE_REGISTER)
            rule->cfa.offset = read_unsigned(in);
    } else if (code == CFA_DEFINE_EXPRESSION) {
        rule->cfa = read_expression(in);
    } else if (code == CFA_REMEMBER_STATE) {
        if (in->depth == MAX_REMEMBERED)
            return false;
        in->remembered[in->depth++] = *rule;
    } else if (code == CFA_RESTORE_STATE) {
        if (in->depth == 0)
            return false;
        *rule = in->remembered[--in->depth];
    } else if (code == CFA_ARGUMENTS_SIZE) {
        read_unsigned(in);
    } else if (code != CFA_NOP && code != CFA_NEGATE_SIGNING) {
        return describe_register(in, code);
    }
    return true;
}

static const uint8_t *end_of(const uint8_t *record)
{
    uint32_t size;
    __builtin_memcpy(&size, record, sizeof size);
    return record + sizeof size + size;
}

static bool run_to_end(struct interpreter *in, const uint8_t *record)
{
    for (const uint8_t *end = end_of(record); in->at < end && in->distance >= 0;)
        if (!execute(in, *in->at++))
            return false;
    return true;
}

static unsigned pointer_size(uint8_t encoding)
{
    return (encoding & ENCODING_SIZE_MASK) == ENCODING_32_BITS ? 4 : 8;
}

/* Runs the part that functions have in common. Returns the size of their pointers, or 0. */
static unsigned read_common_part(struct interpreter *in, const uint8_t *record)
{
    const uint8_t *letter = in->at = record + 2 * sizeof(uint32_t) + 1;
    if (*letter++ != 'z')
        return 0;
    while (*in->at++)
        continue;
    in->code_unit = read_unsigned(in);
    in->data_unit = read_number(in, true);
    read_unsigned(in); /* the return address's column */
    int32_t extras = read_unsigned(in);
    const uint8_t *extra = in->at;
    for (; *letter == 'P' || *letter == 'L'; letter++)
        extra += *letter == 'P' ? 1 + pointer_size(*extra) : 1;
    in->at += extras;
    return *letter == 'R' && run_to_end(in, record) ? pointer_size(*extra) : 0;
}

bool tbus_cfi_find(const void *index, uintptr_t pc, struct tbus_frame_rule *rule)
{
    const struct index *table = index;
    if (!table || table->format != INDEX_FORMAT)
        return false;
    int64_t wanted = (int64_t)(pc - (uintptr_t)table);
    uint32_t low = 0;
    for (uint32_t high = table->count; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        if (table->functions[middle].start <= wanted)
            low = middle + 1;
        else
            high = middle;
    }
    if (low-- == 0)
        return false;

    const uint8_t *record = (const uint8_t *)table + table->functions[low].description;
    const uint8_t *link = record + sizeof(uint32_t);
    struct interpreter in = {link, wanted - table->functions[low].start};
    unsigned size = read_common_part(&in, link - read_fixed(&in, sizeof(uint32_t)));
    in.initial = in.rule;
    in.at = link + sizeof(uint32_t) + size; /* past the start, which the index gave */
    if (size == 0 || in.distance >= read_fixed(&in, size))
        return false;
    int32_t extras = read_unsigned(&in);
    in.at += extras;
    if (!run_to_end(&in, record))
        in.rule = (struct tbus_frame_rule){{NO_REGISTER}};
    *rule = in.rule;
    return true;
}
