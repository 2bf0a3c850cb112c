#include "libsymbols/probes/elf_file.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <string.h>
#include <unistd.h>

enum {
    NT_STAPSDT = 3,
    DWARF_RBP = 6,
    DWARF_RSP = 7,
};

static Elf_Scn *section_named(Elf *elf, const char *name, GElf_Shdr *header)
{
    Elf_Scn *section = find_named_section(elf, name);
    return gelf_getshdr(section, header) ? section : NULL;
}

bool elf_file_has_section(const struct elf_file *file, const char *name)
{
    return find_named_section(file->elf, name);
}

/* Returns the name of a table's symbol, or NULL past its end. */
static const char *read_symbol(Elf *elf, Elf_Scn *table, size_t index, GElf_Sym *symbol)
{
    GElf_Shdr header;
    if (!table || !gelf_getshdr(table, &header) ||
        !gelf_getsym(elf_getdata(table, NULL), (int)index, symbol))
        return NULL;
    return elf_strptr(elf, header.sh_link, symbol->st_name);
}

static void add_symbols(struct elf_file *file, Elf *elf, uint32_t table_type)
{
    Elf_Scn *table = elf ? find_section(elf, table_type) : NULL;
    GElf_Sym symbol;
    const char *name;
    for (size_t i = 0; (name = read_symbol(elf, table, i, &symbol)); i++)
        if (*name && GELF_ST_TYPE(symbol.st_info) != STT_FILE)
            *array_push(&file->symbols) =
                (struct elf_symbol){.name = name,
                                    .address = symbol.st_shndx == SHN_UNDEF ? 0 : symbol.st_value,
                                    .size = symbol.st_size,
                                    .type = GELF_ST_TYPE(symbol.st_info)};
}

/* A stripped file's other symbols may be in a debug package. */
static void add_debug_symbols(struct elf_file *file)
{
    const void *id;
    ssize_t id_size = dwelf_elf_gnu_build_id(file->elf, &id);
    if (id_size <= 0)
        return;
    struct symbol_folders none = {0};
    const struct build build = {.path = file->path, .id = id, .id_size = (size_t)id_size};
    file->debug = build_files_open(&build, &none);
    symbol_folders_free(&none);
    add_symbols(file, file->debug.symbols, SHT_SYMTAB);
}

/* A note holds three addresses, and then the provider, the name and the arguments as strings. */
static void add_usdt_site(struct elf_file *file, const char *note, size_t size, uint64_t base)
{
    struct {
        uint64_t probe, base, semaphore;
    } linked;
    const char *texts[3];
    size_t at = sizeof linked;
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        if (at >= size || !memchr(note + at, '\0', size - at))
            return;
        texts[i] = note + at;
        at += strlen(texts[i]) + 1;
    }
    memcpy(&linked, note, sizeof linked);
    uint64_t moved = base ? base - linked.base : 0; /* by prelink */
    *array_push(&file->usdt) =
        (struct usdt_site){.name = xasprintf("%s:%s", texts[0], texts[1]),
                           .arguments = texts[2],
                           .address = linked.probe + moved,
                           .semaphore = linked.semaphore ? linked.semaphore + moved : 0};
}

static void add_usdt_sites(struct elf_file *file)
{
    GElf_Shdr header;
    uint64_t base = section_named(file->elf, ".stapsdt.base", &header) ? header.sh_addr : 0;
    Elf_Data *notes = elf_getdata(section_named(file->elf, ".note.stapsdt", &header), NULL);
    GElf_Nhdr note;
    size_t name, body;
    for (size_t at = 0; notes && (at = gelf_getnote(notes, at, &note, &name, &body));)
        if (note.n_type == NT_STAPSDT)
            add_usdt_site(file, (const char *)notes->d_buf + body, note.n_descsz, base);
}

/* A position-independent program has the type of a library, and a flag that tells them apart. */
static bool is_program(Elf *elf, const GElf_Ehdr *header)
{
    Elf_Data *entries = elf_getdata(find_section(elf, SHT_DYNAMIC), NULL);
    GElf_Dyn entry;
    for (int i = 0; gelf_getdyn(entries, i, &entry); i++)
        if (entry.d_tag == DT_FLAGS_1 && (entry.d_un.d_val & DF_1_PIE))
            return true;
    return header->e_type == ET_EXEC;
}

struct elf_file *elf_file_open(int fd, const char *path)
{
    struct stat status;
    GElf_Ehdr header;
    elf_version(EV_CURRENT);
    /* Not mapped, so that a file that is overwritten meanwhile raises no SIGBUS. */
    Elf *elf =
        fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? elf_begin(fd, ELF_C_READ, NULL) : NULL;
    if (!elf || !gelf_getehdr(elf, &header) || header.e_machine != EM_X86_64 ||
        header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_type == ET_REL) {
        elf_end(elf);
        close(fd);
        return NULL;
    }
    struct elf_file *file = xcalloc(1, sizeof *file);
    *file = (struct elf_file){.path = xstrdup(path),
                              .fd = fd,
                              .device = status.st_dev,
                              .inode = status.st_ino,
                              .is_executable = is_program(elf, &header),
                              .elf = elf,
                              .frames = dwarf_getcfi_elf(elf)};
    add_symbols(file, elf, SHT_DYNSYM);
    if (find_section(elf, SHT_SYMTAB))
        add_symbols(file, elf, SHT_SYMTAB);
    else
        add_debug_symbols(file);
    add_usdt_sites(file);
    return file;
}

void elf_file_close(struct elf_file *file)
{
    for (size_t i = 0; i < file->usdt.count; i++)
        free(file->usdt.items[i].name);
    free(file->usdt.items);
    free(file->symbols.items);
    build_files_close(&file->debug);
    dwarf_cfi_end(file->frames);
    elf_end(file->elf);
    close(file->fd);
    free(file->path);
    free(file);
}

const struct elf_symbol *elf_file_symbol(const struct elf_file *file, const char *name)
{
    const struct elf_symbol *found = NULL;
    for (size_t i = 0; i < file->symbols.count && !(found && found->address); i++)
        if (strcmp(file->symbols.items[i].name, name) == 0)
            found = &file->symbols.items[i];
    return found;
}

uint64_t elf_file_offset(const struct elf_file *file, uint64_t address)
{
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
            return address - segment.p_vaddr + segment.p_offset;
    return 0;
}

bool elf_file_read(const struct elf_file *file, uint64_t address, void *bytes, size_t size)
{
    uint64_t offset = elf_file_offset(file, address);
    return offset && pread(file->fd, bytes, size, (off_t)offset) == (ssize_t)size;
}

/*
 * .eh_frame_hdr lists every function's start and unwind entry in order, and the entry has its size.
 * Linkers write both as 32-bit distances; that the two starts agree confirms it.
 */
static bool unwind_entry_at(const struct elf_file *file, uint64_t address, uint64_t *start,
                            uint64_t *size)
{
    GElf_Shdr header;
    Elf_Data *data = elf_getdata(section_named(file->elf, ".eh_frame_hdr", &header), NULL);
    struct {
        int32_t start, entry;
    } row, last = {0};
    for (size_t at = 12; data && data->d_buf && at + sizeof row <= data->d_size; at += sizeof row) {
        memcpy(&row, (const char *)data->d_buf + at, sizeof row);
        if (header.sh_addr + (uint64_t)(int64_t)row.start > address)
            break;
        last = row;
    }
    if (!last.entry)
        return false;
    struct {
        int32_t start;
        uint32_t size;
    } range;
    uint64_t range_at = header.sh_addr + (uint64_t)(int64_t)last.entry + 8;
    *start = header.sh_addr + (uint64_t)(int64_t)last.start;
    if (!elf_file_read(file, range_at, &range, sizeof range) ||
        range_at + (uint64_t)(int64_t)range.start != *start)
        return false;
    *size = range.size;
    return address - *start < *size;
}

bool elf_file_function_at(const struct elf_file *file, uint64_t address, uint64_t *start,
                          uint64_t *size)
{
    if (unwind_entry_at(file, address, start, size))
        return true;
    for (size_t i = 0; i < file->symbols.count; i++) {
        const struct elf_symbol *symbol = &file->symbols.items[i];
        if (elf_symbol_is_function(symbol) && address - symbol->address < symbol->size) {
            *start = symbol->address;
            *size = symbol->size;
            return true;
        }
    }
    return false;
}

const char *elf_file_import_at(const struct elf_file *file, uint64_t slot)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_RELA)
            continue;
        Elf_Data *data = elf_getdata(section, NULL);
        GElf_Rela relocation;
        for (int i = 0; gelf_getrela(data, i, &relocation); i++) {
            uint64_t type = GELF_R_TYPE(relocation.r_info);
            if (relocation.r_offset == slot &&
                (type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT))
                return read_symbol(file->elf, elf_getscn(file->elf, header.sh_link),
                                   GELF_R_SYM(relocation.r_info), &(GElf_Sym){0});
        }
    }
    return NULL;
}

bool elf_file_return_slot(const struct elf_file *file, uint64_t address, struct return_slot *slot)
{
    Dwarf_Frame *frame;
    if (!file->frames || dwarf_cfi_addrframe(file->frames, address, &frame) != 0)
        return false;
    Dwarf_Op *rule;
    size_t count;
    bool is_known = dwarf_frame_cfa(frame, &rule, &count) == 0 && count == 1 &&
                    rule->atom == DW_OP_bregx &&
                    (rule->number == DWARF_RSP || rule->number == DWARF_RBP);
    if (is_known)
        *slot = (struct return_slot){.from_frame_pointer = rule->number == DWARF_RBP,
                                     .offset = (int)(rule->number2 - sizeof(uint64_t))};
    free(frame);
    return is_known;
}

bool elf_file_is_frameless_at(const struct elf_file *file, uint64_t address)
{
    struct return_slot slot;
    return elf_file_return_slot(file, address, &slot) && !slot.from_frame_pointer && !slot.offset;
}
