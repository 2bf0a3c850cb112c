/* Finds functions by the names that people write, and suggests names for those it cannot find. */
#ifndef LIBSYMBOLS_PROBES_LOOKUP_H
#define LIBSYMBOLS_PROBES_LOOKUP_H

#include "libsymbols/probes/program.h"

struct found_function {
    const struct elf_file *file;
    const struct elf_symbol *symbol;
};

struct found_functions {
    ARRAY(struct found_function) list; /* free its `items` */
};

/*
 * Finds every overload, instance and compiler's clone of a function, each address once. A full name
 * outranks one that lacks its namespace or class, and then a program's function outranks a
 * library's. Returns NULL, or the names between which it cannot choose, which the caller frees.
 */
char *lookup_function(const struct elf_program *program, const char *name,
                      struct found_functions *found);

/*
 * Up to three names of functions, or of USDT probes, that are most like this one; or NULL. The
 * caller frees them. `is_typo` tells whether the first is only a slip of the hand away.
 */
char *lookup_nearest(const struct elf_program *program, const char *name, bool of_usdt,
                     bool *is_typo);

/* Whether the symbol starts a function that can be called, and not the cold part of one. */
bool lookup_is_entry(const struct elf_symbol *symbol);

#endif
