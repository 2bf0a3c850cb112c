/* A stub jumps through a slot of the global offset table, whose relocation names the target. */
#include "libsymbols/plt.h"

#include <string.h>

#include "libsymbols/files.h"

struct stub_table {
    uint64_t address;
    const uint8_t *code;
    size_t size;
};

static bool find_stub_table(Elf *elf, uint64_t address, struct stub_table *table)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; elf && (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || address - header.sh_addr >= header.sh_size)
            continue;
        const char *name = section_name(elf, &header);
        bool has_stubs = strncmp(name, ".plt", 4) == 0 || strcmp(name, ".iplt") == 0;
        const Elf_Data *data = has_stubs ? elf_getdata(section, NULL) : NULL;
        if (data && data->d_buf) {
            *table = (struct stub_table){header.sh_addr, data->d_buf, data->d_size};
            return true;
        }
    }
    return false;
}

/* The four bytes at that address, or 0 outside the table. */
static uint32_t word_at(const struct stub_table *table, uint64_t address)
{
    uint32_t word = 0;
    uint64_t offset = address - table->address;
    if (offset < table->size && table->size - offset >= sizeof word)
        memcpy(&word, table->code + offset, sizeof word);
    return word;
}

/* A stub has 8 or 16 bytes, and starts with [endbr64] [bnd] jmp *slot(%rip). */
static uint64_t slot_on_x86_64(const struct stub_table *table, uint64_t address)
{
    for (uint64_t size = 8; size <= 16; size *= 2) {
        uint64_t at = address & ~(size - 1);
        at += word_at(table, at) == 0xfa1e0ff3 ? 4 : 0;
        at += (word_at(table, at) & 0xff) == 0xf2;
        if ((word_at(table, at) & 0xffff) == 0x25ff)
            return at + 6 + (uint64_t)(int32_t)word_at(table, at + 2);
    }
    return 0;
}

/* A stub is [bti c] adrp x16, page; ldr x17, [x16, offset]; add; br. */
static uint64_t slot_on_aarch64(const struct stub_table *table, uint64_t address)
{
    uint64_t at = address & ~UINT64_C(3);
    at += word_at(table, at) == 0xd503245f ? 4 : 0;
    for (int steps = 0; steps < 4; steps++, at -= 4) {
        uint32_t adrp = word_at(table, at), load = word_at(table, at + 4);
        if ((adrp & 0x9f00001f) != 0x90000010)
            continue;
        uint64_t pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3);
        pages -= (pages & 1 << 20) << 1; /* signed */
        return ((at >> 12) + pages) * 4096 + (uint64_t)(load >> 10 & 0xfff) * 8;
    }
    return 0;
}

static struct plt_target target_of(Elf *elf, const GElf_Shdr *header, const GElf_Rela *relocation)
{
    if (GELF_R_SYM(relocation->r_info) == 0)
        return (struct plt_target){.resolver = (uint64_t)relocation->r_addend};
    Elf_Scn *symbols = elf_getscn(elf, header->sh_link);
    GElf_Shdr symbols_header;
    GElf_Sym symbol;
    if (!gelf_getshdr(symbols, &symbols_header) ||
        !gelf_getsym(elf_getdata(symbols, NULL), (int)GELF_R_SYM(relocation->r_info), &symbol))
        return (struct plt_target){0};
    return (struct plt_target){.symbol = elf_strptr(elf, symbols_header.sh_link, symbol.st_name)};
}

struct plt_target plt_find_target(Elf *elf, uint64_t address)
{
    struct stub_table table;
    GElf_Ehdr file;
    if (!find_stub_table(elf, address, &table) || !gelf_getehdr(elf, &file))
        return (struct plt_target){0};
    uint64_t slot = file.e_machine == EM_AARCH64 ? slot_on_aarch64(&table, address)
                                                 : slot_on_x86_64(&table, address);
    GElf_Shdr header;
    GElf_Rela relocation;
    for (Elf_Scn *section = NULL; slot && (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_RELA)
            continue;
        Elf_Data *data = elf_getdata(section, NULL);
        for (int i = 0; gelf_getrela(data, i, &relocation); i++)
            if (relocation.r_offset == slot)
                return target_of(elf, &header, &relocation);
    }
    return (struct plt_target){0};
}
