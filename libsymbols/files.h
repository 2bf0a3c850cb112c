/* Finds the ELF files of one build: the binary, and its separate debug file. Never on a network. */
#ifndef LIBSYMBOLS_FILES_H
#define LIBSYMBOLS_FILES_H

#include <elfutils/libdw.h>

#include "common/alloc.h"
#include "common/map.h"

/* The folders of --symbols. The rest is zero at first. */
struct symbol_folders {
    const char *const *paths;
    size_t count;
    struct map index; /* by the hash of a build id: struct indexed_file */
    bool indexed;
};

struct build {
    const char *path; /* where it was when it ran */
    const uint8_t *id;
    size_t id_size;
};

#define DWARF_IS_DAMAGED "is damaged; replace the file that holds it"

struct build_files {
    Elf *symbols; /* the one with the fullest symbol table; NULL if no file was found */
    Elf *code;    /* the binary itself, and not its debug file; or NULL */
    Dwarf *dwarf;
    struct build_files *shared; /* the file of dwz that `dwarf` refers to, or NULL */
    char *dwarf_problem;        /* why debug information cannot be read, and what to do; or NULL */
    bool rebuilt;               /* the path holds another build */
    ARRAY(Elf *) opened;
};

struct build_files build_files_open(const struct build *build, struct symbol_folders *folders);
void build_files_close(struct build_files *files);
void symbol_folders_free(struct symbol_folders *folders);

/* The first section of this type, or NULL. */
Elf_Scn *find_section(Elf *elf, uint32_t type);

/* The first section of this name that has contents, or NULL. */
Elf_Scn *find_named_section(Elf *elf, const char *name);

/* "" if it has none. */
const char *section_name(Elf *elf, const GElf_Shdr *header);

#endif
