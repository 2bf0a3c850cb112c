/*
 * A unit's line table is a small program (DWARF 5, section 6.2) that yields one sequence of rows
 * for each stretch of code. The sequence of a function that the linker has discarded starts at
 * address 0, and may overlap live code. libdw sorts the rows of all sequences into one list, where
 * they can no longer be told apart, so the program is run here. The file names are still libdw's.
 */
#include "libsymbols/lines.h"

#include <dwarf.h>

#include "libsymbols/files.h"

struct line_program {
    const uint8_t *at, *end;
    bool overrun;

    uint8_t instruction_size, line_range, opcode_base;
    int8_t line_base;
    const uint8_t *operand_counts; /* of the standard opcodes, from 1 */

    struct line_row row;
    size_t first_row; /* of the sequence that is being read */
};

static const struct line_row initial_row = {.file = 1, .line = 1};

static bool has_room(struct line_program *program, uint64_t size)
{
    program->overrun |= size > (uint64_t)(program->end - program->at);
    return !program->overrun;
}

static uint64_t read_fixed(struct line_program *program, uint64_t size)
{
    uint64_t value = 0;
    if (!has_room(program, size))
        return 0;
    for (uint64_t i = 0; i < size && i < sizeof value; i++)
        value |= (uint64_t)program->at[i] << 8 * i;
    program->at += size;
    return value;
}

static uint64_t read_leb128(struct line_program *program, bool is_signed)
{
    uint64_t value = 0, weight = 1, byte;
    do {
        byte = read_fixed(program, 1);
        value += (byte & 0x7f) * weight;
        weight <<= 7;
    } while (byte & 0x80);
    return is_signed && byte & 0x40 ? value - weight : value;
}

static bool read_header(struct line_program *program)
{
    uint64_t offset_size = 4, size = read_fixed(program, 4);
    if (size == UINT32_MAX) {
        offset_size = 8;
        size = read_fixed(program, 8);
    }
    if (!has_room(program, size))
        return false;
    program->end = program->at + size;
    uint64_t version = read_fixed(program, 2);
    read_fixed(program, version >= 5 ? 2 : 0); /* the sizes of an address and a segment */
    uint64_t header_size = read_fixed(program, offset_size);
    if (!has_room(program, header_size))
        return false;
    const uint8_t *opcodes = program->at + header_size;
    program->instruction_size = (uint8_t)read_fixed(program, 1);
    read_fixed(program, version >= 4 ? 2 : 1); /* operations in an instruction, and is_stmt */
    program->line_base = (int8_t)read_fixed(program, 1);
    program->line_range = (uint8_t)read_fixed(program, 1);
    program->opcode_base = (uint8_t)read_fixed(program, 1);
    program->operand_counts = program->at;
    bool sound = program->line_range > 0 && has_room(program, program->opcode_base - UINT64_C(1));
    program->at = opcodes;
    return sound;
}

static void end_sequence(struct line_table *table, struct line_program *program)
{
    size_t first = program->first_row, count = table->rows.count - first;
    uint64_t start = count > 0 ? table->rows.items[first].address : 0, end = program->row.address;
    if (start > 0 && start < end)
        *array_push(&table->sequences) = (struct range){start, end, .rows = {first, count}};
    else
        table->rows.count = first;
    program->first_row = table->rows.count;
    program->row = initial_row;
}

static void run_extended(struct line_table *table, struct line_program *program)
{
    uint64_t size = read_leb128(program, false);
    uint64_t opcode = read_fixed(program, 1), operand = read_fixed(program, size - 1);
    if (opcode == DW_LNE_end_sequence)
        end_sequence(table, program);
    else if (opcode == DW_LNE_set_address)
        program->row.address = operand;
}

static uint64_t address_step(const struct line_program *program, unsigned special_opcode)
{
    uint64_t instructions = (special_opcode - program->opcode_base) / program->line_range;
    return instructions * program->instruction_size;
}

static void run_opcode(struct line_table *table, struct line_program *program, unsigned opcode)
{
    struct line_row *row = &program->row;
    if (opcode >= program->opcode_base) {
        row->address += address_step(program, opcode);
        row->line += (opcode - program->opcode_base) % program->line_range + program->line_base;
        *array_push(&table->rows) = *row;
        return;
    }
    switch (opcode) {
    case 0:
        run_extended(table, program);
        break;
    case DW_LNS_copy:
        *array_push(&table->rows) = *row;
        break;
    case DW_LNS_advance_pc:
        row->address += read_leb128(program, false) * program->instruction_size;
        break;
    case DW_LNS_advance_line:
        row->line += (uint32_t)read_leb128(program, true);
        break;
    case DW_LNS_set_file:
        row->file = (uint32_t)read_leb128(program, false);
        break;
    case DW_LNS_const_add_pc:
        row->address += address_step(program, UINT8_MAX);
        break;
    case DW_LNS_fixed_advance_pc:
        row->address += read_fixed(program, 2);
        break;
    default:
        for (unsigned i = 0; i < program->operand_counts[opcode - 1]; i++)
            read_leb128(program, false);
    }
}

bool line_table_read(struct line_table *table, Dwarf_Die *unit)
{
    Dwarf_Attribute attribute;
    Dwarf_Word offset;
    if (dwarf_formudata(dwarf_attr(unit, DW_AT_stmt_list, &attribute), &offset) != 0)
        return true;
    /* libdw has decompressed the section in place. */
    Elf *elf = dwarf_getelf(dwarf_cu_getdwarf(unit->cu));
    Elf_Scn *section = find_named_section(elf, ".debug_line");
    const Elf_Data *data =
        elf_getdata(section ? section : find_named_section(elf, ".zdebug_line"), NULL);
    if (!data || offset >= data->d_size)
        return false;

    const uint8_t *bytes = data->d_buf;
    struct line_program program = {
        .at = bytes + offset, .end = bytes + data->d_size, .row = initial_row};
    if (!read_header(&program))
        return false;
    while (program.at < program.end && !program.overrun)
        run_opcode(table, &program, *program.at++);
    ranges_sort(&table->sequences);
    return !program.overrun;
}

const struct line_row *line_table_find(const struct line_table *table, uint64_t address)
{
    const struct range *sequence = ranges_find(&table->sequences, address);
    if (!sequence)
        return NULL;
    const struct line_row *rows = &table->rows.items[sequence->rows.first];
    size_t low = 1;
    for (size_t high = sequence->rows.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (rows[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return &rows[low - 1];
}

void line_table_free(struct line_table *table)
{
    free(table->sequences.items);
    free(table->rows.items);
}
