/* The functions in an ELF symbol table. Empty when zeroed. */
#ifndef LIBSYMBOLS_SYMTAB_H
#define LIBSYMBOLS_SYMTAB_H

#include "common/map.h"
#include "libsymbols/ranges.h"

struct symtab {
    range_list functions;
    struct map stems; /* by the hash of a name up to its first dot; made at first need */
};

struct symtab_function {
    char *name; /* demangled, and the caller's to free; NULL if no symbol covers the address */
    const char *file; /* of a static function whose name another file has too, or NULL */
    bool folded;      /* several functions share this code, and the name is "erase or save" */
};

/* Reads .symtab, or else .dynsym. `elf` may be NULL, and must outlive the table. */
void symtab_read(struct symtab *symtab, Elf *elf);

struct symtab_function symtab_look_up(struct symtab *symtab, uint64_t address);

void symtab_free(struct symtab *symtab);

#endif
