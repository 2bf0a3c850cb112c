/* What a build's files say about an address. */
#ifndef LIBSYMBOLS_BINARY_H
#define LIBSYMBOLS_BINARY_H

#include "libsymbols/files.h"
#include "libsymbols/frame.h"
#include "libsymbols/symtab.h"

enum {
    MAX_INLINE_DEPTH = 64
};

struct binary {
    struct build_files files;
    struct symtab symtab;
    range_list units;
    struct map read_units; /* by Dwarf_CU: struct compilation_unit */
};

/* Both texts are the caller's to free. */
struct source_frame {
    char *function;
    char *file;    /* NULL if unknown */
    uint32_t line; /* 0 if unknown */
};

void binary_open(struct binary *binary, const struct build *build, struct symbol_folders *folders);

/*
 * Gives the function that holds the address, and then those that were inlined there, from the
 * outside in. Returns their number: at most MAX_INLINE_DEPTH, and 0 if the function is unknown.
 */
size_t binary_look_up(struct binary *binary, uint64_t address, struct source_frame *frames);

void binary_close(struct binary *binary);

#endif
