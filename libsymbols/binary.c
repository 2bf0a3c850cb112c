/*
 * The symbol table names the function at an address, and DWARF adds its lines and the functions
 * that were inlined there. Compilation units are indexed by address when the binary is opened, and
 * a unit's functions and lines when an address first falls into it.
 *
 * A linker that discards a function leaves its debug information behind, at address 0 or at a small
 * offset from it. In a position-independent binary that overlaps live code, so it is left out.
 */
#include "libsymbols/binary.h"

#include <dwarf.h>
#include <string.h>

#include "libsymbols/demangle.h"
#include "libsymbols/lines.h"
#include "libsymbols/plt.h"

enum {
    MAX_NESTING = 256 /* of DWARF entries */
};

struct compilation_unit {
    Dwarf_Die entry;
    range_list functions;
    struct line_table lines;
};

static void add_ranges(const struct binary *binary, range_list *ranges, Dwarf_Die *entry)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(entry, at, &base, &start, &end)) > 0;) {
        const struct range *symbol = ranges_find(&binary->symtab.functions, start);
        bool discarded = start == 0 || (symbol && symbol->start != start);
        if (!discarded && start < end)
            *array_push(ranges) = (struct range){start, end, .entry = *entry};
    }
}

static void note_dwarf_problem(struct binary *binary, const char *problem)
{
    if (!binary->files.dwarf_problem)
        binary->files.dwarf_problem = xstrdup(problem);
}

/* .debug_aranges would be quicker, but clang writes none. */
static void read_units(struct binary *binary)
{
    Dwarf_Die entry;
    Dwarf_CU *unit = NULL;
    int status;
    while (!(status = dwarf_get_units(binary->files.dwarf, unit, &unit, NULL, NULL, &entry, NULL)))
        add_ranges(binary, &binary->units, &entry);
    if (status < 0)
        note_dwarf_problem(binary, DWARF_IS_DAMAGED);
    ranges_sort(&binary->units);
}

void binary_open(struct binary *binary, const struct build *build, struct symbol_folders *folders)
{
    *binary = (struct binary){.files = build_files_open(build, folders)};
    symtab_read(&binary->symtab, binary->files.symbols);
    if (binary->files.dwarf)
        read_units(binary);
}

static void collect_functions(const struct binary *binary, range_list *functions, Dwarf_Die *parent,
                              int depth)
{
    Dwarf_Die child;
    if (depth == MAX_NESTING || dwarf_child(parent, &child) != 0)
        return;
    do {
        int tag = dwarf_tag(&child);
        if (tag == DW_TAG_subprogram)
            add_ranges(binary, functions, &child);
        if (tag != DW_TAG_inlined_subroutine)
            collect_functions(binary, functions, &child, depth + 1);
    } while (dwarf_siblingof(&child, &child) == 0);
}

static struct compilation_unit *unit_at(struct binary *binary, uint64_t address)
{
    const struct range *range = ranges_find(&binary->units, address);
    if (!range)
        return NULL;
    struct compilation_unit *unit = map_get(&binary->read_units, (uintptr_t)range->entry.cu, 0);
    if (unit)
        return unit;
    unit = xcalloc(1, sizeof *unit);
    unit->entry = range->entry;
    map_put(&binary->read_units, (uintptr_t)unit->entry.cu, 0, unit);

    uint8_t type = DW_UT_compile;
    Dwarf_Die split = {0};
    dwarf_cu_info(unit->entry.cu, NULL, &type, NULL, &split, NULL, NULL, NULL);
    if (type == DW_UT_skeleton && !split.addr)
        note_dwarf_problem(binary, "was split into .dwo files, which are not where they were "
                                   "built; put them back, or put a .dwp file beside it and use "
                                   "libdw 0.191 or later");
    collect_functions(binary, &unit->functions, split.addr ? &split : &unit->entry, 0);
    ranges_sort(&unit->functions);
    if (!line_table_read(&unit->lines, &unit->entry))
        note_dwarf_problem(binary, DWARF_IS_DAMAGED);
    return unit;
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

/* Only a mangled linkage name says more than the plain one. NULL if it has neither. */
static char *name_of(Dwarf_Die *function)
{
    const char *name = text_of(function, DW_AT_linkage_name);
    if (!name || !is_mangled(name))
        name = text_of(function, DW_AT_name);
    return name ? demangle(name) : NULL;
}

static void set_source(struct source_frame *frame, struct compilation_unit *unit, uint64_t file,
                       uint64_t line)
{
    Dwarf_Files *files;
    if (dwarf_getsrcfiles(&unit->entry, &files, NULL) != 0)
        return;
    const char *path = dwarf_filesrc(files, file, NULL, NULL);
    if (!path)
        return;
    const char *folder = text_of(&unit->entry, DW_AT_comp_dir);
    bool join = *path != '/' && folder && *folder == '/';
    free(frame->file);
    frame->file = join ? xasprintf("%s/%s", folder, path) : xstrdup(path);
    frame->line = (uint32_t)line;
}

/* Adds lines to the first frame and, if `with_inlined`, further frames. Returns their number. */
static size_t add_sources(struct binary *binary, struct compilation_unit *unit, uint64_t address,
                          bool with_inlined, struct source_frame *frames)
{
    size_t count = 1;
    const struct range *function = ranges_find(&unit->functions, address);
    Dwarf_Die scope = function ? function->entry : unit->entry;
    if (function && !frames->function)
        frames->function = name_of(&scope);
    if (!frames->function)
        return 0;
    while (function && descend(&scope, address)) {
        if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
            continue;
        set_source(&frames[count - 1], unit, number_of(&scope, DW_AT_call_file),
                   number_of(&scope, DW_AT_call_line));
        if (!with_inlined || count == MAX_INLINE_DEPTH)
            return count;
        char *name = name_of(&scope);
        if (!name) {
            note_dwarf_problem(binary, "gives an inlined function no name; with gcc, do not "
                                       "combine -flto and -gsplit-dwarf");
            return count;
        }
        frames[count++] = (struct source_frame){.function = name};
    }
    const struct line_row *row = line_table_find(&unit->lines, address);
    if (row)
        set_source(&frames[count - 1], unit, row->file, row->line);
    return count;
}

/* A function that is chosen when the program starts (an ifunc) has its stub for its address. */
static char *name_of_stub(struct binary *binary, uint64_t address)
{
    struct plt_target target = plt_find_target(binary->files.code, address);
    if (!target.symbol)
        return symtab_look_up(&binary->symtab, target.resolver).name;
    char *name = demangle(target.symbol);
    char *stub = xasprintf("%s@plt", name);
    free(name);
    return stub;
}

size_t binary_look_up(struct binary *binary, uint64_t address, struct source_frame *frames)
{
    struct symtab_function function = symtab_look_up(&binary->symtab, address);
    frames[0] = (struct source_frame){
        .function = function.name ? function.name : name_of_stub(binary, address),
        .file = function.file ? xstrdup(function.file) : NULL,
    };
    struct compilation_unit *unit = unit_at(binary, address);
    /* DWARF describes one of the functions that were folded, and another may have been called. */
    if (unit)
        return add_sources(binary, unit, address, !function.folded, frames);
    return frames->function ? 1 : 0;
}

void binary_close(struct binary *binary)
{
    map_for_each (entry, &binary->read_units) {
        struct compilation_unit *unit = entry->value;
        free(unit->functions.items);
        line_table_free(&unit->lines);
        free(unit);
    }
    map_free(&binary->read_units);
    free(binary->units.items);
    symtab_free(&binary->symtab);
    build_files_close(&binary->files);
}
