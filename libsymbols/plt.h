/* Tells where a stub in a procedure linkage table leads. No symbol covers those stubs. */
#ifndef LIBSYMBOLS_PLT_H
#define LIBSYMBOLS_PLT_H

#include <gelf.h>

/* Both members are zero if the address is in no stub. */
struct plt_target {
    const char *symbol; /* a function that the loader looks up, or NULL */
    uint64_t resolver;  /* else the address of the code that chooses the function */
};

/* `elf` may be NULL. */
struct plt_target plt_find_target(Elf *elf, uint64_t address);

#endif
