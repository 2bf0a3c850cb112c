/* Finds the ELF files of one build: the binary, and its separate debug file. Never on a network. */
#ifndef LIBSYMBOLS_FILES_H
#define LIBSYMBOLS_FILES_H

#include <elfutils/libdw.h>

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

struct build_files {
    Elf *symbols; /* the one with the fullest symbol table; NULL if no file was found */
    Elf *lines;   /* may be the same one */
    Dwarf *dwarf;
    struct build_files *shared; /* the file of dwz that `dwarf` refers to, or NULL */
    const char *missing_shared; /* its name if it was not found, and so `dwarf` was dropped */
    bool rebuilt;               /* the path holds another build */
};

struct build_files build_files_open(const struct build *build, struct symbol_folders *folders);
void build_files_close(struct build_files *files);
void symbol_folders_free(struct symbol_folders *folders);

/* The first section of this type, or NULL. */
Elf_Scn *find_section(Elf *elf, uint32_t type);

#endif
