#include "libsymbols/binary.h"

#include <dwarf.h>
#include <string.h>

enum {
    MAX_NESTING = 256 /* of DWARF entries */
};

/* Of a function's aliases, people know the public one. */
static uint32_t rank_of(const GElf_Sym *symbol, const char *name)
{
    bool is_public = GELF_ST_BIND(symbol->st_info) != STB_LOCAL;
    size_t underscores = strspn(name, "_"), length = strcspn(name, "@");
    return (uint32_t)(symbol->st_size > 0) << 24 | (uint32_t)is_public << 16 |
           (uint32_t)(underscores < 3 ? 3 - underscores : 0) << 8 |
           (uint32_t)(length < UINT8_MAX ? UINT8_MAX - length : 0);
}

static void read_symbols(struct binary *binary)
{
    Elf *elf = binary->files.symbols;
    Elf_Scn *section = find_section(elf, SHT_SYMTAB);
    section = section ? section : find_section(elf, SHT_DYNSYM);
    GElf_Shdr header;
    Elf_Data *data = gelf_getshdr(section, &header) ? elf_getdata(section, NULL) : NULL;
    GElf_Sym symbol;
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        int type = GELF_ST_TYPE(symbol.st_info);
        const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
        /* An undefined function with a value has its address in this file's PLT. */
        if ((type == STT_FUNC || type == STT_GNU_IFUNC) && symbol.st_value && name && *name)
            *array_push(&binary->symbols) = (struct range){
                symbol.st_value, symbol.st_value + (symbol.st_size ? symbol.st_size : 1),
                rank_of(&symbol, name), .symbol = name};
    }
    ranges_sort(&binary->symbols);
}

static void add_ranges(range_list *ranges, Dwarf_Die *entry, const Dwarf_Die *value)
{
    Dwarf_Addr base, start, end;
    /* The linker leaves functions that it has discarded at address 0. */
    for (ptrdiff_t at = 0; (at = dwarf_ranges(entry, at, &base, &start, &end)) > 0;)
        if (start > 0 && start < end)
            *array_push(ranges) = (struct range){start, end, .entry = *value};
}

/* .debug_aranges would be quicker, but clang writes none. */
static void read_units(struct binary *binary)
{
    Dwarf_Die entry;
    Dwarf *dwarf = binary->files.dwarf;
    for (Dwarf_CU *unit = NULL;
         dwarf && dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &entry, NULL) == 0;)
        add_ranges(&binary->units, &entry, &entry);
    ranges_sort(&binary->units);
}

void binary_open(struct binary *binary, const struct build *build, struct symbol_folders *folders)
{
    *binary = (struct binary){build_files_open(build, folders)};
    read_symbols(binary);
    read_units(binary);
}

static void collect_functions(range_list *functions, Dwarf_Die *parent, int depth)
{
    Dwarf_Die child;
    if (depth == MAX_NESTING || dwarf_child(parent, &child) != 0)
        return;
    do {
        int tag = dwarf_tag(&child);
        if (tag == DW_TAG_subprogram)
            add_ranges(functions, &child, &child);
        if (tag != DW_TAG_inlined_subroutine)
            collect_functions(functions, &child, depth + 1);
    } while (dwarf_siblingof(&child, &child) == 0);
}

static const range_list *functions_of(struct binary *binary, Dwarf_Die *unit)
{
    range_list *functions = map_get(&binary->functions, (uintptr_t)unit->cu, 0);
    if (functions)
        return functions;
    functions = xcalloc(1, sizeof *functions);
    map_put(&binary->functions, (uintptr_t)unit->cu, 0, functions);
    Dwarf_Die split = {0}; /* in a .dwo file */
    dwarf_cu_info(unit->cu, NULL, NULL, NULL, &split, NULL, NULL, NULL);
    collect_functions(functions, split.addr ? &split : unit, 0);
    ranges_sort(functions);
    return functions;
}

/* Moves `scope` to the block or inlined function within it that holds the address. */
static bool descend(Dwarf_Die *scope, uint64_t address)
{
    Dwarf_Die child;
    for (int end = dwarf_child(scope, &child); !end; end = dwarf_siblingof(&child, &child)) {
        if (dwarf_haspc(&child, address) == 1) {
            *scope = child;
            return true;
        }
    }
    return false;
}

static const char *text_of(Dwarf_Die *entry, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(entry, name, &attribute));
}

static uint64_t number_of(Dwarf_Die *entry, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number;
    return dwarf_formudata(dwarf_attr(entry, name, &attribute), &number) == 0 ? number : 0;
}

/* Only a mangled linkage name says more than the plain one. */
static const char *name_of(Dwarf_Die *function)
{
    const char *name = text_of(function, DW_AT_linkage_name);
    return name && strncmp(name, "_Z", 2) == 0 ? name : text_of(function, DW_AT_name);
}

static void set_call_site(struct code_frame *caller, Dwarf_Die *inlined, Dwarf_Die *unit)
{
    Dwarf_Files *files;
    if (dwarf_getsrcfiles(unit, &files, NULL) == 0)
        caller->file = dwarf_filesrc(files, number_of(inlined, DW_AT_call_file), NULL, NULL);
    caller->line = (uint32_t)number_of(inlined, DW_AT_call_line);
}

/* `chain` starts with the host, and grows inwards. Returns its length. */
static size_t add_source_lines(struct binary *binary, Dwarf_Die unit, uint64_t address,
                               struct code_frame *chain)
{
    size_t count = 1;
    const struct range *function = ranges_find(functions_of(binary, &unit), address);
    Dwarf_Die scope = function ? function->entry : unit;
    if (function && !chain->function)
        chain->function = name_of(&scope);
    while (function && descend(&scope, address)) {
        if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
            continue;
        set_call_site(&chain[count - 1], &scope, &unit);
        const char *name = name_of(&scope);
        if (!name || count == MAX_INLINE_DEPTH)
            return count;
        chain[count++] = (struct code_frame){name, .inlined = true};
    }
    int number;
    Dwarf_Line *line = dwarf_getsrc_die(&unit, address);
    if (dwarf_lineno(line, &number) == 0) {
        chain[count - 1].file = dwarf_linesrc(line, NULL, NULL);
        chain[count - 1].line = (uint32_t)number;
    }
    return count;
}

void binary_look_up(struct binary *binary, uint64_t address, frame_list *frames)
{
    const struct range *symbol = ranges_find(&binary->symbols, address);
    const struct range *unit = ranges_find(&binary->units, address);
    struct code_frame chain[MAX_INLINE_DEPTH];
    chain[0] = (struct code_frame){symbol ? symbol->symbol : NULL};
    size_t count = unit ? add_source_lines(binary, unit->entry, address, chain) : 1;
    while (chain->function && count > 0)
        *array_push(frames) = chain[--count];
}

void binary_close(struct binary *binary)
{
    map_for_each (entry, &binary->functions) {
        free(((range_list *)entry->value)->items);
        free(entry->value);
    }
    map_free(&binary->functions);
    free(binary->symbols.items);
    free(binary->units.items);
    build_files_close(&binary->files);
}
