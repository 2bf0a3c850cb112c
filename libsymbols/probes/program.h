/* The ELF files in which to look for probes: some programs, and the libraries that they load. */
#ifndef LIBSYMBOLS_PROBES_PROGRAM_H
#define LIBSYMBOLS_PROBES_PROGRAM_H

#include "common/map.h"
#include "libsymbols/probes/elf_file.h"

/* Empty when zeroed. No file is in it twice. */
struct elf_program {
    ARRAY(struct elf_file *) files;
};

/* Each returns 0 or -errno, which is -ENOEXEC for a file that is no ELF file for x86-64. */
int program_add_file(struct elf_program *program, const char *path);

/* Adds the libraries that the system's loader would give that file. It runs none of their code. */
int program_add_libraries(struct elf_program *program, const char *path);

/*
 * These two reach into containers. They add nothing if all that they would add is in `known`, and
 * otherwise note it there. For a whole process, `known` may be NULL.
 */
int program_add_process(struct elf_program *program, pid_t pid, struct map *known);
void program_add_mapped(struct elf_program *program, pid_t pid, const char *path, uint64_t inode,
                        struct map *known);

void program_note_known(const struct elf_program *program, struct map *known);

/* Adds the code of a process and of all its descendants. */
int program_add_family(struct elf_program *program, pid_t pid);

void program_free(struct elf_program *program);

/* Whether any file of it has, or imports, one of the symbols in a list that ends with NULL. */
bool program_uses(const struct elf_program *program, const char *const *symbols);

#endif
