/* What probing needs to know of one ELF file: its symbols, its code and its USDT notes. */
#ifndef LIBSYMBOLS_PROBES_ELF_FILE_H
#define LIBSYMBOLS_PROBES_ELF_FILE_H

#include <gelf.h>
#include <sys/stat.h>

#include "common/alloc.h"
#include "libsymbols/files.h"

/* Addresses are the file's own virtual ones throughout. */
struct elf_symbol {
    const char *name;
    uint64_t address; /* 0 if the file only imports it */
    uint64_t size;
    uint8_t type; /* STT_ */
};

/* One place at which a USDT probe fires. */
struct usdt_site {
    char *name;            /* PROVIDER:PROBE */
    const char *arguments; /* such as "8@%rbx -4@16(%rsp)" */
    uint64_t address;
    uint64_t semaphore; /* or 0 */
};

struct elf_file {
    char *path; /* as its process knows it */
    int fd;
    dev_t device;
    ino_t inode;
    bool is_executable; /* a program, and not a library */
    Elf *elf;
    struct build_files debug;
    Dwarf_CFI *frames; /* or NULL */
    ARRAY(struct elf_symbol) symbols;
    ARRAY(struct usdt_site) usdt;
};

/* Takes over `fd`. Returns NULL, and closes it, unless it is an ELF file for x86-64. */
struct elf_file *elf_file_open(int fd, const char *path);
void elf_file_close(struct elf_file *file);

bool elf_file_has_section(const struct elf_file *file, const char *name);

/* The symbol of this exact name, by preference one that the file defines; or NULL. */
const struct elf_symbol *elf_file_symbol(const struct elf_file *file, const char *name);

/* Where in the file an address lies, or 0 if it has no bytes there. */
uint64_t elf_file_offset(const struct elf_file *file, uint64_t address);

/* Copies bytes from an address. False unless all of them are in the file. */
bool elf_file_read(const struct elf_file *file, uint64_t address, void *bytes, size_t size);

/* The bounds of the function, or the cold part of one, that holds an address. */
bool elf_file_function_at(const struct elf_file *file, uint64_t address, uint64_t *start,
                          uint64_t *size);

/* The symbol whose address the loader stores in this slot of the GOT, or NULL. */
const char *elf_file_import_at(const struct elf_file *file, uint64_t slot);

/* Where a call's return address lies. When zeroed, that is on top of the stack. */
struct return_slot {
    bool from_frame_pointer; /* else from the stack pointer */
    int offset;
};

/* False if the unwind tables do not say where it is at this address. */
bool elf_file_return_slot(const struct elf_file *file, uint64_t address, struct return_slot *slot);

/* Whether they say that the return address is on top of the stack there. */
bool elf_file_is_frameless_at(const struct elf_file *file, uint64_t address);

static inline bool elf_symbol_is_function(const struct elf_symbol *symbol)
{
    return symbol->address && (symbol->type == STT_FUNC || symbol->type == STT_GNU_IFUNC);
}

#endif
